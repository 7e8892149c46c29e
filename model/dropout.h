/* Dropout's masks. Each is a hash of the step, layer, row and unit, so none is stored.
 * A stored checkpoint goes on with these same masks, so the hash must stay as it is. */
#ifndef MLPC_MODEL_DROPOUT_H
#define MLPC_MODEL_DROPOUT_H

#include "base/random.h"

/* A unit is dropped when its 16 random bits fall below `threshold`; 0 turns dropout off. */
typedef struct {
    uint32_t threshold; /* below 65536 */
    float gain;         /* for the units that stay */
} Dropout;

FORMULA Dropout dropout_of(double rate) {
    const uint32_t threshold = (uint32_t)(rate * 65536);
    const Dropout dropout = {threshold, 65536.0F / (float)(65536 - threshold)};
    return dropout;
}

/* `position` counts within the global batch, so masks do not depend on how it is split. */
FORMULA uint32_t dropout_row_key(uint32_t step_key, int layer, int position) {
    return random_bits(random_bits(step_key, (uint32_t)layer), (uint32_t)position);
}

/* The row key under which unit `first`, which is even, counts as unit 0. */
FORMULA uint32_t dropout_key_from(uint32_t row_key, int first) {
    return random_skip(row_key, (uint32_t)first >> 1);
}

/* 0 or the gain. Units 2k and 2k + 1 take the two halves of one draw. */
FORMULA float dropout_factor(Dropout dropout, uint32_t row_key, int unit) {
    const uint32_t bits = random_bits(row_key, (uint32_t)unit >> 1);
    return ((unit & 1) ? bits : bits << 16) < dropout.threshold << 16 ? 0 : dropout.gain;
}

#endif
