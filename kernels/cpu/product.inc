/* Matrix products. B is cut into panels of PANEL columns and those into blocks of BLOCK_DEPTH rows.
 * A block stays in the first-level cache while every row of A passes it, a few rows at a time. */

enum { PANEL_VECTORS = PANEL / LANES, MOST_ROWS = 8 };

#define UNROLLED _Pragma("GCC unroll 8")

/* Adds to rows [row, row + rows) of a block's C. With `rows` and `vectors` constant, the sums are
 * registers. On the way it writes B to `copy`, unless that is NULL, and fetches `ahead`. It asks
 * for C's lines first, as another core may hold them from the last step. */
INLINE void multiply_tile(const Product *block, int row, int rows, int vectors, Vector *copy,
                          Matrix ahead) {
    const Matrix start = optional_from(block->start, row, 0);
    const Matrix c = matrix_from(block->c, row, 0);
    Vector sum[MOST_ROWS][PANEL_VECTORS];
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            sum[r][v] = start.at ? ((const Vector *)(start.at + r * start.stride))[v] : (Vector){0};
            if (v * LANES % PAD == 0) __builtin_prefetch((Vector *)(c.at + r * c.stride) + v, 1);
        }
    }
    const Operand a = block->a;
    const Operand b = block->b;
    const float *a_column = a.at + row * a.outer;
    const float *b_row = b.at;
    for (int k = block->depth; k > 0; k--) {
        __builtin_prefetch(ahead.at, 0, 2);
        Vector terms[PANEL_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) {
            terms[v] = ((const Vector *)b_row)[v];
            if (copy) *copy++ = terms[v];
        }
        UNROLLED for (int r = 0; r < rows; r++) {
            const float factor = a_column[r * a.outer];
            UNROLLED for (int v = 0; v < vectors; v++) {
                sum[r][v] = VECTOR_FMA(factor, terms[v], sum[r][v]);
            }
        }
        a_column += a.depth;
        b_row += b.depth;
        ahead.at += ahead.stride;
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            ((Vector *)(c.at + r * c.stride))[v] = sum[r][v];
        }
    }
}

/* Rows of B with gaps between them would crowd a few of the cache's sets, so the first tile copies
 * them together. The first few also each fetch one column of cache lines of the `next` block. */
INLINE void multiply_block(Product block, int vectors, const float *next) {
    _Alignas(CACHE_LINE) Vector copy[BLOCK_DEPTH * PANEL_VECTORS];
    const int tall = vectors == PANEL_VECTORS ? PANEL_ROWS : MOST_ROWS;
    const size_t width = (size_t)vectors * LANES;
    const size_t stride = block.b.depth;
    const Matrix nothing = {(float *)copy, 0};
    int row = 0;
    if (stride != width && block.rows >= 2 * tall) {
        multiply_tile(&block, 0, tall, vectors, copy, nothing);
        block.b = (Operand){(float *)copy, 1, width};
        row = tall;
    }
    /* Two rows alone have too few sums to hide an addition's latency, so 6 + 2 goes as 4 + 4. */
    const int end = tall == 6 && block.rows % tall == 2 ? block.rows - tall : block.rows;
    for (int line = 0; end - row >= tall; row += tall, line += PAD)
        multiply_tile(&block, row, tall, vectors, NULL,
                      line < PANEL ? (Matrix){(float *)next + line, stride} : nothing);
    UNROLLED for (int rows = 4; rows > 0; rows /= 2) {
        for (; rows < tall && block.rows - row >= rows; row += rows)
            multiply_tile(&block, row, rows, vectors, NULL, nothing);
    }
}

/* Each width is a function of its own. Inlined together, their loops spill addresses. */
#define BLOCK_OF_WIDTH(width)                                                                      \
    TARGET static void multiply_##width(const Product *block, const float *next) {                 \
        if ((width) <= PANEL) multiply_block(*block, (width) / LANES, next);                       \
    }
BLOCK_OF_WIDTH(16)
BLOCK_OF_WIDTH(32)
BLOCK_OF_WIDTH(48)
BLOCK_OF_WIDTH(64)

INLINE Operand block_of_b(const Product *product, int k, int column) {
    const Operand b = product->b;
    const size_t depth = b.outer == 1 ? b.depth : (size_t)min_int(PANEL, product->columns - column);
    return (Operand){b.at + column * b.outer + k * depth, 1, depth};
}

/* Depth is the outer loop, so that a block's columns of A stay in the second-level cache. */
TARGET static void multiply(const Product *product) {
    static void (*const by_width[])(const Product *, const float *) = {multiply_16, multiply_32,
                                                                       multiply_48, multiply_64};
    _Static_assert(PAD == 16 && PANEL <= 64, "every width has a function");
    const int block_depth = ceil_div(product->depth, ceil_div(product->depth, BLOCK_DEPTH));
    Product block = *product;
    for (int k = 0; k < product->depth; k += block_depth) {
        block.depth = min_int(block_depth, product->depth - k);
        block.a.at = product->a.at + k * block.a.depth;
        const int next_k = k + block_depth < product->depth ? k + block_depth : 0;
        for (int column = 0; column < product->columns; column += PANEL) {
            const int columns = min_int(PANEL, product->columns - column);
            block.c = matrix_from(product->c, 0, column);
            block.start = k ? block.c : optional_from(product->start, 0, column);
            block.b = block_of_b(product, k, column);
            const Operand next = column + PANEL < product->columns
                                     ? block_of_b(product, k, column + PANEL)
                                     : block_of_b(product, next_k, 0);
            by_width[columns / PAD - 1](&block, next.at);
        }
    }
}

/* Interleaving the two halves of a square twice transposes it. Wider shuffles would be slower. */
INLINE void transpose_four(Matrix to, const float *from, size_t from_stride) {
    Four rows[4];
    UNROLLED for (int r = 0; r < 4; r++) rows[r] = *(const Four *)(from + r * from_stride);
    UNROLLED for (int twice = 0; twice < 2; twice++) {
        const Four a = rows[0], b = rows[1], c = rows[2], d = rows[3];
        rows[0] = (Four){a[0], c[0], a[1], c[1]};
        rows[1] = (Four){a[2], c[2], a[3], c[3]};
        rows[2] = (Four){b[0], d[0], b[1], d[1]};
        rows[3] = (Four){b[2], d[2], b[3], d[3]};
    }
    UNROLLED for (int r = 0; r < 4; r++) { *(Four *)(to.at + r * to.stride) = rows[r]; }
}

INLINE void transpose_square(Matrix to, const float *from, size_t from_stride) {
    for (int column = 0; column < PAD; column += 4) {
        UNROLLED for (int row = 0; row < PAD; row += 4) {
            transpose_four(matrix_from(to, column, row), from + row * from_stride + column,
                           from_stride);
        }
    }
}

/* A packed B is its panels one after another, each stored by rows. */
TARGET static void pack(float *packed, const float *params, const Layer *layer, int unit) {
    const size_t in = (size_t)layer->in_pad;
    const int first = unit / PANEL * PANEL;
    const Matrix panel = {packed + layer->weight + first * in,
                          min_int(PANEL, layer->out_pad - first)};
    for (int input = 0; input < layer->in_pad; input += PAD) {
        const Matrix square = matrix_from(panel, input, unit - first);
        for (int r = 2 * PAD; r < 3 * PAD && input + r < layer->in_pad; r++)
            __builtin_prefetch(matrix_from(square, r, 0).at, 1);
        transpose_square(square, params + layer->weight + unit * in + input, in);
    }
    memcpy(packed + layer->bias + unit, params + layer->bias + unit, PAD * sizeof *params);
}
