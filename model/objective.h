/* One output's share of its row's loss, and the slope of that loss by the output. */
#ifndef MLPC_MODEL_OBJECTIVE_H
#define MLPC_MODEL_OBJECTIVE_H

#include <math.h>
#include <stdbool.h>

#include "base/portable.h"

typedef enum { LOSS_CROSS_ENTROPY, LOSS_MSE } Loss;

typedef struct {
    float loss, slope;
} LossTerm;

/* What a row's terms are multiplied by. `batch_rows` counts the global batch, so that the shares
 * of all micro-batches and ranks add up to PyTorch's mean. */
FORMULA float loss_scale(Loss loss, int batch_rows, int outputs) {
    return 1.0F / ((float)batch_rows * (float)(loss == LOSS_MSE ? outputs : 1));
}

FORMULA LossTerm squared_error(float output, float target) {
    const float error = output - target;
    const LossTerm term = {error * error, 2 * error};
    return term;
}

/* The probability wanted of every class, and what the label gets on top. */
typedef struct {
    float each, label;
} Smoothing;

FORMULA Smoothing smoothing_of(float share, int classes) {
    const Smoothing smoothing = {share / (float)classes, 1 - share};
    return smoothing;
}

/* `log_p` is the output's log-softmax: (logit - largest) - log(sum of exp(logit - largest)). */
FORMULA LossTerm cross_entropy(float log_p, bool is_label, Smoothing smoothing) {
    const float wanted = smoothing.each + (is_label ? smoothing.label : 0);
    const LossTerm term = {-wanted * log_p, expf(log_p) - wanted};
    return term;
}

#endif
