#include "data/encode/weighted.h"

#include <stdlib.h>

#include "data/encode/lookup.h"

static double total_weight(const Weighted *values, int32_t count) {
    double total = 0;
    for (int32_t i = 0; i < count; i++) total += values[i].weight;
    return total;
}

/* Measured from the first value, so that a large offset costs no precision. */
double weighted_mean(const Weighted *values, int32_t count) {
    const double total = total_weight(values, count);
    double offset = 0;
    for (int32_t i = 0; i < count; i++)
        offset += (values[i].value - values[0].value) / (total / values[i].weight);
    return values[0].value + offset;
}

void weighted_sort(Weighted *values, int32_t count) {
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
}

double weighted_quantile(const Weighted *sorted, int32_t count, double level) {
    double left = level * total_weight(sorted, count);
    int32_t at = 0;
    while (at < count - 1 && (left -= sorted[at].weight) >= 0) at++;
    return sorted[at].value;
}
