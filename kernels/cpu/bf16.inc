/* The loops of bf16.h. The including file defines TARGET, as for kernels.inc, and then the three
 * primitives that are declared here. */

typedef float Floats __attribute__((vector_size(PAD * sizeof(float)), aligned(4), may_alias));
typedef uint32_t Words __attribute__((vector_size(PAD * sizeof(uint32_t)), may_alias));
#define INLINE FORMULA TARGET
#define UNROLLED _Pragma("GCC unroll 16")

/* Rounds to nearest, ties to even, into the two halves of each word. */
INLINE void round_pairs(Words *pairs, const Floats *low, const Floats *high);
/* to[0] and then to[1] get a[0], b[0], a[1], b[1] and so on. */
INLINE void interleave(Words to[2], const Words *a, const Words *b);
/* Adds the product of the high halves to each sum, and then that of the low halves. */
INLINE void add_pair_products(Floats *sums, uint32_t a, const Words *b);

/* Row i of the tile pairs row i of `from` with what lies `apart` from it. Past the first `lows`
 * and `highs` rows, zeros stand in. Interleaving a tile's halves four times transposes it. */
INLINE void round_rows(Bf16Tile *to, Matrix from, size_t apart, int lows, int highs,
                       bool transpose) {
    static const Floats zeros;
    Words rows[2][PAD];
    UNROLLED for (int i = 0; i < PAD; i++) {
        round_pairs(&rows[0][i], i < lows ? (Floats *)matrix_from(from, i, 0).at : &zeros,
                    i < highs ? (Floats *)(matrix_from(from, i, 0).at + apart) : &zeros);
    }
    UNROLLED for (int turn = 0; turn < 4 * transpose; turn++) {
        const Words *last = rows[turn % 2];
        UNROLLED for (size_t i = 0; i < PAD / 2; i++) {
            interleave(&rows[!(turn % 2)][2 * i], &last[i], &last[i + PAD / 2]);
        }
    }
    UNROLLED for (int i = 0; i < PAD; i++) { *(Words *)to->word[i] = rows[0][i]; }
}

/* Each call is a loop of its own, and the commonest tests no row. */
TARGET static void round_tile(Bf16Tile *to, Matrix from, size_t apart, int lows, int highs,
                              bool transpose) {
    if (highs >= PAD && !transpose)
        round_rows(to, from, apart, PAD, PAD, false);
    else if (!transpose)
        round_rows(to, from, apart, lows, highs, false);
    else
        round_rows(to, from, apart, lows, highs, true);
}

/* A square of 32 is read for both factors while it is in the first-level cache. */
TARGET static void round_block(Factor along, Factor down, Matrix from, Block block) {
    for (int row = 0; row < block.rows; row += TILE_DEPTH) {
        for (int column = 0; column < block.columns; column += TILE_DEPTH) {
            const int rows = block.rows - row, columns = block.columns - column;
            const int top = block.row + row, left = block.column + column;
            for (int half = 0; half < TILE_DEPTH; half += PAD) {
                if (along.at && half < rows)
                    round_tile(factor_from(along, top + half, left).at,
                               matrix_from(from, row + half, column), PAD, rows - half,
                               columns > PAD ? rows - half : 0, along.is_b);
                if (down.at && half < columns)
                    round_tile(factor_from(down, left + half, top).at,
                               matrix_from(from, row, column + half), PAD * from.stride, rows,
                               rows - PAD, !down.is_b);
            }
        }
    }
}

TARGET static void scale_block(Matrix values, Factor down, Block block) {
    for (int row = 0; row < block.rows; row += TILE_DEPTH) {
        for (int column = 0; column < block.columns; column += PAD) {
            const Bf16Tile *tile = factor_from(down, block.column + column, block.row + row).at;
            for (int k = 0; k < PAD; k++) {
                const Words pairs = *(const Words *)tile->word[k];
                *(Floats *)matrix_from(values, row + k, column).at *= (Floats)(pairs << 16);
                *(Floats *)matrix_from(values, row + k + PAD, column).at *=
                    (Floats)(pairs & 0xffff0000);
            }
        }
    }
}

/* The part of a product from an element of C on. */
INLINE Bf16Product product_from(Bf16Product product, int row, int column) {
    product.c = matrix_from(product.c, row, column);
    product.start = optional_from(product.start, row, column);
    product.a = factor_from(product.a, row, 0);
    product.b = factor_from(product.b, column, 0);
    return product;
}

/* Keeps 16 vectors of C in registers: a few rows from `row` on, across `tiles` tiles. */
INLINE void multiply_rows(Bf16Product corner, int row, int tiles) {
    const Matrix c = matrix_from(corner.c, row, 0), start = optional_from(corner.start, row, 0);
    Floats sums[PAD];
    UNROLLED for (int i = 0; i < PAD; i++) {
        sums[i] =
            start.at ? ((Floats *)matrix_from(start, i / tiles, 0).at)[i % tiles] : (Floats){0};
    }
    const Bf16Tile *a = corner.a.at, *b = corner.b.at;
    /* Past the depth, both halves of a word are padding. */
    for (int left = corner.depth; left > 0; left -= TILE_DEPTH, a++, b++) {
        for (int k = 0; k < min_int(left, PAD); k++) {
            UNROLLED for (int i = 0; i < PAD; i++) {
                add_pair_products(&sums[i], a->word[row + i / tiles][k],
                                  (const Words *)b[i % tiles * corner.b.stride].word[k]);
            }
        }
    }
    UNROLLED for (int i = 0; i < PAD; i++) {
        ((Floats *)matrix_from(c, i / tiles, 0).at)[i % tiles] = sums[i];
    }
}

/* Across two tiles, 16 products take 10 loads rather than 17, which would set the pace on Zen 5. */
TARGET static void multiply_by_vectors(const Bf16Product *product) {
    for (int column = 0; column < product->columns; column += 2 * PAD) {
        for (int row = 0; row < product->rows; row += PAD) {
            const Bf16Product corner = product_from(*product, row, column);
            if (product->columns - column <= PAD)
                multiply_rows(corner, 0, 1);
            else
                for (int half = 0; half < PAD; half += PAD / 2) multiply_rows(corner, half, 2);
        }
    }
}
