/* The kernels for any processor, in vectors of 4 floats where it has them. */
#include "kernels/cpu/kernels.h"

#define KERNELS portable_kernels
#define NAME "portable"
#define TARGET
#define FMA(a, b, c) ((a) * (b) + (c))
#define VECTOR_FMA FMA
enum { LANES = 4, PANEL = 16, PANEL_ROWS = 2, BLOCK_DEPTH = 256 };

#include "kernels/cpu/kernels.inc"
