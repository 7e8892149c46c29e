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

#endif
