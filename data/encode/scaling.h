/* Centring and scaling numbers: how the factors are chosen, and how many are applied at once. */
#ifndef MLPC_DATA_ENCODE_SCALING_H
#define MLPC_DATA_ENCODE_SCALING_H

#include "data/encode/encoding.h"

/* 1 / spread; or 0, which silences the column, when it has no spread. */
double scale_for(double spread);

/* The slowest wave makes half a turn over the range, and each next one twice as many. */
Status set_octaves(Code *code, int octaves, double range);

static inline bool only_scales(const Code *code) {
    return code_width(code) == 1 && !code->categories && !code->clip;
}

/* The centers and scales of many columns, each in an array of its own so that loops vectorise. */
typedef struct {
    double *center, *scale;
} Scaling;

/* Free the scaling after a failure too. */
Status scaling_gather(Scaling *scaling, const Column *columns, int count);
void scaling_free(Scaling *scaling);

/* What code_apply gives for the `count` columns from `first` on, if each only scales and no value
 * is missing. A macro, since `values` may be floats or doubles. */
#define SCALE_VALUES(x, values, scaling, first, count)                                             \
    do {                                                                                           \
        const double *center_ = (scaling)->center + (first), *scale_ = (scaling)->scale + (first); \
        _Pragma("omp simd") for (int i_ = 0; i_ < (count); i_++)(x)[i_] =                          \
            (float)code_scaled((values)[i_], center_[i_], scale_[i_]);                             \
    } while (0)

#endif
