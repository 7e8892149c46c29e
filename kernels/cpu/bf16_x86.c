/* The bf16 kernels for AVX512-BF16, and for AMX, which changes only the product. */
#include "kernels/cpu/bf16.h"

#ifdef WITH_X86_BF16
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512bf16,amx-tile,amx-bf16")))
#include "kernels/cpu/bf16.inc"

static const Words LANE = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

INLINE void round_pairs(Words *pairs, const Floats *low, const Floats *high) {
    const __m512i lows_then_highs = (__m512i)_mm512_cvtne2ps_pbh(*high, *low);
    *pairs = (Words)_mm512_permutexvar_epi16((__m512i)(LANE | (LANE + PAD) << 16), lows_then_highs);
}

INLINE void interleave(Words to[2], const Words *a, const Words *b) {
    const Words first = LANE / 2 + LANE % 2 * PAD, second = first + PAD / 2;
    to[0] = (Words)_mm512_permutex2var_epi32((__m512i)*a, (__m512i)first, (__m512i)*b);
    to[1] = (Words)_mm512_permutex2var_epi32((__m512i)*a, (__m512i)second, (__m512i)*b);
}

INLINE void add_pair_products(Floats *sums, uint32_t a, const Words *b) {
    *sums = _mm512_dpbf16_ps(*sums, (__m512bh)*b, (__m512bh)_mm512_set1_epi32((int)a));
}

/* All eight tile registers are 16 rows of 64 bytes. */
static const struct {
    _Alignas(CACHE_LINE) uint8_t palette;
    uint8_t start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} TILE_CONFIG = {.palette = 1,
                 .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                 .rows = {16, 16, 16, 16, 16, 16, 16, 16}};

/* An instruction's tile registers must be literal numbers. 0 to 3 are a square of C. */
#define EACH_C_TILE(DO)                                                                            \
    DO(0, 0, 0);                                                                                   \
    if (wide) DO(1, 0, PAD);                                                                       \
    if (tall) DO(2, PAD, 0);                                                                       \
    if (tall && wide) DO(3, PAD, PAD)
#define ZERO_C(tile, row, column) _tile_zero(tile)
#define LOAD_C(tile, row, column)                                                                  \
    _tile_loadd(tile, matrix_from(start, row, column).at, start.stride * sizeof(float))
#define STORE_C(tile, row, column)                                                                 \
    _tile_stored(tile, matrix_from(c, row, column).at, c.stride * sizeof(float))

enum { SQUARE = 2 * PAD, BLOCK_DEPTH = 512, LINES_AHEAD = 4 };

/* Up to 32 x 32 of C. A is loaded as a stream, which leaves B in the first-level cache. On the way
 * it fetches a few lines from `ahead` on, and returns where it got to. */
INLINE const char *multiply_square(Bf16Product square, bool tall, bool wide, const char *ahead) {
    const Matrix c = square.c, start = square.start;
    const Bf16Tile *a = square.a.at, *b = square.b.at;
    if (start.at) {
        EACH_C_TILE(LOAD_C);
    } else {
        EACH_C_TILE(ZERO_C);
    }
    for (int k = 0; k < square.depth; k += TILE_DEPTH, a++, b++) {
        _tile_loadd(6, b, CACHE_LINE);
        _tile_stream_loadd(4, a, CACHE_LINE);
        _tile_dpbf16ps(0, 4, 6);
        if (wide) _tile_loadd(7, b + square.b.stride, CACHE_LINE);
        if (wide) _tile_dpbf16ps(1, 4, 7);
        if (tall) _tile_stream_loadd(5, a + square.a.stride, CACHE_LINE);
        if (tall) _tile_dpbf16ps(2, 5, 6);
        if (tall && wide) _tile_dpbf16ps(3, 5, 7);
        for (int i = 0; i < LINES_AHEAD; i++, ahead += CACHE_LINE) __builtin_prefetch(ahead, 0, 2);
    }
    EACH_C_TILE(STORE_C);
    return ahead;
}

/* The tile registers belong to the thread, and other libraries use them too. So each call sets them
 * up and releases them, and nothing need survive a fork. */
TARGET static void multiply_by_tiles(const Bf16Product *product) {
    _tile_loadconfig(&TILE_CONFIG);
    Bf16Product block = *product;
    for (int k = 0; k < product->depth; k += BLOCK_DEPTH, block.start = block.c) {
        block.depth = min_int(BLOCK_DEPTH, product->depth - k);
        block.a = factor_from(product->a, 0, k);
        block.b = factor_from(product->b, 0, k);
        for (int column = 0; column < block.columns; column += SQUARE) {
            const char *ahead = (const char *)factor_from(block.b, column + SQUARE, 0).at;
            for (int row = 0; row < block.rows; row += SQUARE)
                ahead = multiply_square(product_from(block, row, column), block.rows - row > PAD,
                                        block.columns - column > PAD, ahead);
        }
    }
    _tile_release();
}

const Bf16Kernels amx_kernels = {"AMX", multiply_by_tiles, round_block, scale_block};
const Bf16Kernels avx512_bf16_kernels = {"AVX512-BF16", multiply_by_vectors, round_block,
                                         scale_block};
#endif
