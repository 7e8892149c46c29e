/* How far an average of scaled terms, added in a narrow type, may be from the true one:
 * 1 + coef * ranks^power units in the last place. dev/reduce_error.cu fits the constants, and
 * fails if its samples break them.
 *
 * The samples are not negative. Where terms cancel, count in last places of the sum of their
 * magnitudes. */
#ifndef MLPC_DEV_REDUCE_ERROR_H
#define MLPC_DEV_REDUCE_ERROR_H

#include <math.h>

#include "base/portable.h"

typedef enum { ERROR_FP32, ERROR_FP16, ERROR_BF16, ERROR_TYPES } ErrorType;

/* One term after another, or the trainer's binary tree over neighbours. */
typedef enum { ERROR_SEQUENTIAL, ERROR_TREE, ERROR_ORDERS } ErrorOrder;

typedef struct {
    double coef, power;
} ErrorModel;

FORMULA ErrorModel reduce_error_model(ErrorType type, ErrorOrder order) {
    const ErrorModel fitted[ERROR_TYPES][ERROR_ORDERS] = {
        {{0.81, 0.52}, {0.84, 0.16}},
        {{0.45, 0.93}, {0.82, 0.19}},
        {{0.39, 0.92}, {0.72, 0.31}},
    };
    return fitted[type][order];
}

FORMULA double reduce_error_ulps(ErrorType type, ErrorOrder order, int ranks) {
    const ErrorModel model = reduce_error_model(type, order);
    return 1 + model.coef * pow((double)ranks, model.power);
}

/* The same as a distance, for a sum whose terms' magnitudes add up to `magnitude`. */
FORMULA double reduce_error_bound(ErrorType type, ErrorOrder order, int ranks, double magnitude) {
    const double last_place = type == ERROR_FP32 ? 0x1p-23 : type == ERROR_FP16 ? 0x1p-10 : 0x1p-7;
    return reduce_error_ulps(type, order, ranks) * last_place * magnitude;
}

#endif
