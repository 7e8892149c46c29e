/* The kernels for 32 registers of 16 floats. */
#include "kernels/cpu/kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define KERNELS avx512_kernels
#define NAME "AVX-512"
#define TARGET __attribute__((target("avx512f,avx512dq,fma,prfchw")))
#define FMA fmaf
#define VECTOR_FMA(a, b, c) _mm512_fmadd_ps(_mm512_set1_ps(a), b, c)
enum { LANES = 16, PANEL = 64, PANEL_ROWS = 6, BLOCK_DEPTH = 128 };

#include "kernels/cpu/kernels.inc"
#endif
