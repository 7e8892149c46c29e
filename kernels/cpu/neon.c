/* The kernels for 32 registers of 4 floats, which every 64-bit ARM processor has. */
#include "kernels/cpu/kernels.h"

#ifdef __aarch64__
#include <arm_neon.h>

#define KERNELS neon_kernels
#define NAME "NEON"
#define TARGET
#define FMA fmaf
#define VECTOR_FMA(a, b, c) vfmaq_n_f32(c, b, a)
enum { LANES = 4, PANEL = 16, PANEL_ROWS = 6, BLOCK_DEPTH = 256 };

#include "kernels/cpu/kernels.inc"
#endif
