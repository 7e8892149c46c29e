/* The inner loops of bf16 training. Every factor of a product is rounded once, into tiles that AMX
 * loads whole. The loops are written in bf16.inc, and compiled by bf16_x86.c and bf16_emulated.c.
 */
#ifndef MLPC_KERNELS_CPU_BF16_H
#define MLPC_KERNELS_CPU_BF16_H

#include "kernels/cpu/layer.h"

/* Older compilers do not know the instructions. */
#if defined(__x86_64__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define WITH_X86_BF16
#endif

enum { TILE_DEPTH = 2 * PAD };

/* 16 rows of A or 16 columns of B, over 32 of depth. A word holds the bf16 at depth k in its low
 * half and that at depth k + 16 in its high half. A's are word[row][k], B's word[k][column]. */
typedef struct {
    _Alignas(CACHE_LINE) uint32_t word[PAD][PAD];
} Bf16Tile;

/* A whole factor, padded with zeros. Tiles that follow each other in depth are neighbours. */
typedef struct {
    Bf16Tile *at;
    size_t stride; /* from 16 rows or columns to the next 16 */
    bool is_b;
} Factor;

/* C = start + A B, as in Product, but C is written in whole tiles. An element's sum depends on
 * where the tiles start in depth, and on nothing else about how the product is cut up. */
typedef struct {
    int rows, columns, depth;
    Matrix c, start;
    Factor a, b;
} Bf16Product;

typedef struct {
    const char *name;
    void (*multiply)(const Bf16Product *);
    /* Rounds a block of a matrix, which starts at multiples of 32 and lies in the corner of `from`.
     * `along` gets it with the columns as depth, and `down` with the rows. Either may be NULL. */
    void (*round)(Factor along, Factor down, Matrix from, Block);
    /* Multiplies such a block by the one that `round` wrote to a B as `down`. */
    void (*scale)(Matrix values, Factor down, Block);
} Bf16Kernels;

extern const Bf16Kernels amx_kernels, avx512_bf16_kernels, emulated_bf16_kernels;

/* The fastest that this processor runs and MLPC_VECTORS allows, or NULL. */
const Bf16Kernels *choose_bf16_kernels(void);
/* Whether those beat fp32 on this kind of processor, or stand in for kernels that do. */
bool bf16_beats_fp32(void);

FORMULA Factor factor_from(Factor factor, int outer, int depth) {
    factor.at += (size_t)(outer / PAD) * factor.stride + (size_t)(depth / TILE_DEPTH);
    return factor;
}

#endif
