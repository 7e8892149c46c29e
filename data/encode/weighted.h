/* Averages of values that count unequally. A value of weight 2 counts as two copies of it. */
#ifndef MLPC_DATA_ENCODE_WEIGHTED_H
#define MLPC_DATA_ENCODE_WEIGHTED_H

#include <stdint.h>

/* Enough rows of equal weight for a target's quantiles. */
enum { QUANTILE_SAMPLE = 1 << 14 };

typedef struct {
    double value, weight;
} Weighted;

/* Each takes at least one value, and weights that are not all 0. */
double weighted_mean(const Weighted *values, int32_t count);
void weighted_sort(Weighted *values, int32_t count);
/* The first value that takes the weight so far past `level` of the whole. */
double weighted_quantile(const Weighted *sorted, int32_t count, double level);

#endif
