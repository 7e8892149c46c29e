/* A member's outputs on its own rows, beside their target records, worked out on the host. */
#ifndef MLPC_TRAIN_OUTPUTS_H
#define MLPC_TRAIN_OUTPUTS_H

#include "train/member.h"

typedef struct {
    Objective objective;
    int32_t rows, all; /* evenly spaced among all of the split's */
    float *outputs;    /* [rows, objective.outputs] */
    float *records;    /* [rows, target_stride] */
} Outputs;

/* Of the net with these `params`, on up to `most` rows, and only as many as take little time beside
 * a GPU's whole run. Free the outputs after a failure too. */
Status outputs_find(Outputs *outputs, const Member *member, const float *params, Split split,
                    int32_t most);
void outputs_free(Outputs *outputs);

static inline float *outputs_row(const Outputs *outputs, int32_t row) {
    return outputs->outputs + (size_t)row * outputs->objective.outputs;
}

static inline float *outputs_record(const Outputs *outputs, int32_t row) {
    return outputs->records + (size_t)row * target_stride(&outputs->objective);
}

double outputs_weight(const Outputs *outputs, int32_t row);
/* What the row's output should predict: its scaled target, or 1 for its class and 0 for others. */
double outputs_target(const Outputs *outputs, int32_t row, int output);
/* The row's loss with its outputs multiplied by `factor`, times its weight. */
double outputs_loss(const Outputs *outputs, int32_t row, double factor);

#endif
