#ifndef MLPC_BASE_FLOATS_H
#define MLPC_BASE_FLOATS_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* IEEE 754 binary16: a sign, five exponent bits and ten fraction bits. */
static inline float half_value(uint16_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                       : exponent     ? ldexpf((float)(1024 + fraction), exponent - 25)
                                      : ldexpf((float)fraction, -24);
    return bits >> 15 ? -size : size;
}

static inline bool all_finite(const float *values, size_t count) {
    int strays = 0;
#pragma omp simd reduction(| : strays)
    for (size_t i = 0; i < count; i++) strays |= !(fabsf(values[i]) <= FLT_MAX);
    return !strays;
}

#endif
