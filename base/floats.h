#ifndef MLPC_BASE_FLOATS_H
#define MLPC_BASE_FLOATS_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* For the loops that every cell passes through. No result depends on the width. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define WIDE __attribute__((flatten, target_clones("avx512f", "avx2", "default")))
#else
#define WIDE
#endif

/* IEEE 754 binary16. Its bits go to a float's places, and the product mends the exponent's bias,
 * for subnormals too. */
static inline float half_value(uint16_t half) {
    const uint32_t special = (half & 0x7c00U) == 0x7c00U ? 0x7f800000U : 0;
    const union {
        uint32_t bits;
        float value;
    } moved = {(half & 0x8000U) << 16 | (half & 0x7fffU) << 13 | special};
    return moved.value * 0x1p112F;
}

static inline bool all_finite(const float *values, size_t count) {
    int strays = 0;
#pragma omp simd reduction(| : strays)
    for (size_t i = 0; i < count; i++) strays |= !(fabsf(values[i]) <= FLT_MAX);
    return !strays;
}

#endif
