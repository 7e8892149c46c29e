/* Integer arithmetic that C leaves out, for the host and the device. */
#ifndef MLPC_BASE_INTEGERS_H
#define MLPC_BASE_INTEGERS_H

#include <stddef.h>
#include <stdint.h>

#include "base/portable.h"

FORMULA int min_int(int a, int b) { return a < b ? a : b; }
FORMULA int max_int(int a, int b) { return a > b ? a : b; }
FORMULA int64_t min_int64(int64_t a, int64_t b) { return a < b ? a : b; }
FORMULA int64_t max_int64(int64_t a, int64_t b) { return a > b ? a : b; }
FORMULA size_t min_size(size_t a, size_t b) { return a < b ? a : b; }

FORMULA int ceil_div(int64_t count, int64_t unit) { return (int)((count + unit - 1) / unit); }
FORMULA int round_up(int count, int unit) { return (count + unit - 1) / unit * unit; }

/* Division by a number that is known ahead, as a multiplication. A GPU takes some 200 cycles to
 * divide. Dividends go from 0 to 2^31 - 1. */
typedef struct {
    uint32_t multiplier, shift;
} Divisor;

FORMULA Divisor divisor_of(int value) {
    Divisor divisor = {0, 31};
    while (1ULL << divisor.shift < (uint64_t)value << 31) divisor.shift++;
    divisor.multiplier = (uint32_t)(((1ULL << divisor.shift) + value - 1) / value);
    return divisor;
}

FORMULA int divide(int dividend, Divisor by) {
    return (int)((uint64_t)(uint32_t)dividend * by.multiplier >> by.shift);
}

#endif
