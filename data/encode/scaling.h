/* Centring and scaling numbers: how the factors are chosen, and how many are applied at once. */
#ifndef MLPC_DATA_ENCODE_SCALING_H
#define MLPC_DATA_ENCODE_SCALING_H

#include "data/encode/lookup.h"

/* 1 / spread; or 0, which silences the column, when it has no spread. */
double scale_for(double spread);

/* The slowest wave makes half a turn over the range, and each next one twice as many. */
Status set_octaves(Code *code, int octaves, double range);

static inline bool only_scales(const Code *code) {
    return code_width(code) == 1 && !code->categories && !code->clip;
}

enum { MAX_RUN = 512 };

/* The centers and scales of many columns, each in an array of its own so that loops vectorise.
 * Neighbouring numbers that become one input each, and all clip or all do not, form a run. */
typedef struct {
    double *center, *scale;
    int *run; /* the length of the run that starts at a column; 0 if the column is in none */
} Scaling;

/* With `lookups`, a run's columns are neighbours in their table too. Free the scaling after a
 * failure too. */
Status scaling_gather(Scaling *scaling, const Column *columns, int count, const Lookup *lookups);
void scaling_free(Scaling *scaling);

/* What code_apply gives for the run that starts at column `first`. A macro, since `values` may be
 * floats or doubles. */
#define SCALE_RUN(x, values, scaling, first, clip)                                                 \
    do {                                                                                           \
        const double *center_ = (scaling)->center + (first), *scale_ = (scaling)->scale + (first); \
        const int clipped_ = (clip) ? (scaling)->run[first] : 0;                                   \
        const int unclipped_ = (scaling)->run[first] - clipped_;                                   \
        _Pragma("omp simd") for (int i_ = 0; i_ < clipped_; i_++)(x)[i_] =                         \
            (float)code_clipped(scaled_or_zero((values)[i_], center_[i_], scale_[i_]));            \
        _Pragma("omp simd") for (int i_ = 0; i_ < unclipped_; i_++)(x)[i_] =                       \
            (float)scaled_or_zero((values)[i_], center_[i_], scale_[i_]);                          \
    } while (0)

static inline double scaled_or_zero(double value, double center, double scale) {
    return code_scaled(isnan(value) ? center : value, center, scale);
}

#endif
