/* The CPU's inner loops. They are written once, in product.inc and elementwise.inc, and compiled
 * for each kind of vector by avx512.c, avx2.c, neon.c and portable.c. */
#ifndef MLPC_KERNELS_CPU_KERNELS_H
#define MLPC_KERNELS_CPU_KERNELS_H

#include "base/integers.h"
#include "kernels/backend.h"
#include "kernels/cpu/memory.h"

typedef struct {
    float *at;
    size_t stride; /* from one row to the next */
} Matrix;

/* A factor of a product. `outer` is the stride between A's rows, or between B's columns. */
typedef struct {
    const float *at;
    size_t outer, depth;
} Operand;

/* C = start + A B. Our kernel adds an element's terms one by one in order of depth, so its bits do
 * not depend on how a product is cut up. It reads a B whose `outer` is not 1 as `pack` left it. */
typedef struct {
    int rows, columns, depth; /* columns is a multiple of PAD */
    Matrix c;
    Matrix start; /* NULL for zeros, a stride of 0 for one row of biases, or C itself */
    Operand a, b;
} Product;

/* A block of a hidden layer's units. */
typedef struct {
    int rows, columns;
    Matrix value; /* the sums, replaced by the outputs */
    Matrix slope; /* written unless NULL */
    Activation activation;
    Dropout dropout;           /* needs the slopes */
    uint32_t dropout_key;      /* the step's */
    int layer, position, unit; /* where the block starts, for dropout */
} Units;

typedef struct {
    const char *name;
    void (*multiply)(const Product *);
    /* Copies PAD units' parameters from one flat array to another, the weights transposed into the
     * order in which the forward pass reads them. */
    void (*pack)(float *packed, const float *params, const Layer *, int unit);

    void (*activate)(const Units *);
    void (*scale)(Matrix values, Matrix factors, int rows, int columns);
    /* These two return one row's loss, and write its slopes times `scale`, padding included. */
    float (*cross_entropy)(float *slopes, const float *logits, int classes, int label, Smoothing,
                           float scale);
    float (*elementwise_loss)(float *slopes, const float *outputs, const float *targets,
                              const Objective *, float scale);

    /* Each n is a multiple of PAD. */
    void (*add)(float *into, const float *from, size_t n);
    double (*sum_of_squares)(const float *values, size_t n);
    void (*update)(float *const state[STATES], const float *gradients, size_t first, size_t n,
                   float clip, Rule, Coefs, float decay);
} Kernels;

extern const Kernels avx512_kernels, avx2_kernels, neon_kernels, portable_kernels;

/* The widest that this processor runs, unless MLPC_VECTORS is "avx2" or "portable". */
const Kernels *choose_kernels(void);

/* An x86 core takes a hundred cycles over a number below 1e-38, and decaying moments get there.
 * This makes the calling thread treat them as zeros, and returns the mode to restore. */
unsigned denormals_off(void);
void denormals_restore(unsigned mode);

/* An odd number of cache lines, so that a column's elements spread over all of a cache's sets. */
FORMULA size_t stride_for(int columns) { return (size_t)(columns | PAD); }

FORMULA Matrix matrix_from(Matrix matrix, int row, int column) {
    return (Matrix){matrix.at + (size_t)row * matrix.stride + (size_t)column, matrix.stride};
}

/* The same for a matrix that may be NULL. */
FORMULA Matrix optional_from(Matrix matrix, int row, int column) {
    return matrix.at ? matrix_from(matrix, row, column) : matrix;
}

#endif
