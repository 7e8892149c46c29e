/* The kernels for 16 registers of 8 floats. */
#include "kernels/cpu/kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define KERNELS avx2_kernels
#define NAME "AVX2"
#define TARGET __attribute__((target("avx2,fma,prfchw")))
#define FMA fmaf
#define VECTOR_FMA(a, b, c) _mm256_fmadd_ps(_mm256_set1_ps(a), b, c)
enum { LANES = 8, PANEL = 16, PANEL_ROWS = 6, BLOCK_DEPTH = 256 };

#include "kernels/cpu/kernels.inc"
#endif
