/* One output's share of its row's loss, and the slope of that loss by the output. */
#ifndef MLPC_KERNELS_LOSS_H
#define MLPC_KERNELS_LOSS_H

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

/* `log_p` is the output's log-softmax: (logit - largest) - log(sum of exp(logit - largest)). */
FORMULA LossTerm cross_entropy(float log_p, bool is_label, float smoothing, int classes) {
    const float wanted = smoothing / (float)classes + (is_label ? 1 - smoothing : 0);
    const LossTerm term = {-wanted * log_p, expf(log_p) - wanted};
    return term;
}

#endif
