/* How far a row's predictions are from its targets: by the loss, and in terms that people read. */
#ifndef MLPC_DATA_ENCODE_MEASURE_H
#define MLPC_DATA_ENCODE_MEASURE_H

#include "data/encode/encoding.h"

/* A robust loss has the same slope however far away a target is, so a scaled target is brought in
 * to this distance. It then leaves a float's digits to the other rows' losses. Targets that reach
 * the net as they are have no limit. */
static inline double target_limit(Loss loss, const Code *target) {
    const bool scaled = target->center != 0 || target->scale != 1;
    return scaled && loss_scaling(loss) == SCALING_ROBUST ? 1e4 : INFINITY;
}

/* The cross-entropy of logits that are multiplied by `factor`. */
double class_loss(const float *logits, int classes, int label, double factor);

/* In what follows, `truth` is a class, or [targets] in their own units. */

/* A row's loss, as validation takes it, from the net's outputs. */
double row_loss(const Encoding *encoding, const float *outputs, const double *truth);

/* The last three are in the targets' own units. */
typedef enum { MEASURE_ACCURACY, MEASURE_RMSE, MEASURE_MAE, MEASURE_PINBALL, MEASURES } Measure;
extern const char *const MEASURE_NAMES[MEASURES];

/* The one that suits the encoding's loss. */
Measure encoding_measure(const Encoding *encoding);

/* Of a target's outputs, the one that stands for it alone: the quantile nearest to the median. */
int central_output(const Encoding *encoding);

/* One row's term, from decoded predictions. measure_of turns the terms' mean into the measure. */
double measure_term(Measure measure, const Encoding *encoding, const double *decoded,
                    const double *truth);

static inline double measure_of(Measure measure, double mean) {
    return measure == MEASURE_RMSE ? sqrt(mean) : mean;
}

/* Sums over one target's rows, each term times its row's weight. The mean and the spread about it
 * follow Welford's method. */
typedef struct {
    double squared, absolute, mean, spread;
} TargetErrors;

/* `share` is the row's part of the weight so far, its own included. */
static inline void errors_add(TargetErrors *errors, double predicted, double truth, double weight,
                              double share) {
    const double error = predicted - truth, off = truth - errors->mean;
    errors->squared += weight * error * error;
    errors->absolute += weight * fabs(error);
    errors->mean += off * share;
    errors->spread += weight * off * (truth - errors->mean);
}

/* The mean over the targets that vary; NaN if none does. */
double errors_r2(const TargetErrors *errors, int targets);

#endif
