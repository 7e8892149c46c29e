/* The layers path's main kernel: a matrix product that ends in its layer's element-wise work. */
#ifndef MLPC_KERNELS_CUDA_HOPPER_PRODUCT_H
#define MLPC_KERNELS_CUDA_HOPPER_PRODUCT_H

#include <cuda.h>

#include "kernels/cuda/launch.h"

typedef enum {
    JOB_FORWARD, /* out, delta = the value and slope of activate(a weights' + bias) */
    JOB_LOSS, /* delta = that of (a weights' + bias); cross-entropy needs whole rows in a block */
    JOB_OUTPUTS,  /* floats = a weights' */
    JOB_BACKWARD, /* out = (a weights) x slope, where `out` held the slope */
    JOB_GRADIENT, /* floats = a' b, and the bias gets a's column sums */
} Job;

/* These need whole sums, so the kernel joins their splits, which only small blocks may have. */
#define JOB_JOINS(job) ((job) != JOB_OUTPUTS && (job) != JOB_GRADIENT)

/* A block's share of the result, in tiles. Large blocks work in pairs, one above the other. */
typedef enum { BLOCK_SMALL, BLOCK_MEDIUM, BLOCK_LARGE } BlockShape;
#define BLOCK_DOWN(shape) ((shape) == BLOCK_SMALL ? 1 : 2)
#define BLOCK_ACROSS(shape) (1 << (shape))
#define BLOCK_CLUSTER(shape) ((shape) == BLOCK_LARGE ? 2 : 1)

/* One result of `rows` x `columns`, each a sum of `depth` terms, a multiple of 16. */
typedef struct {
    const void *a, *b; /* FORMAT_BF16_TILES; `b` only for JOB_GRADIENT */
    int rows, columns, depth;
    int first_task, tasks_across; /* a task is one cluster's share */
    size_t floats_at, bias_at;
    bool gathers; /* the layer's input comes from the data itself; not with large blocks */
    bool settled; /* `a` is older than the previous kernel; never so in a launch's first product */
} Product;

enum { MAX_PRODUCTS = 8 };

typedef struct {
    Job job;
    BlockShape shape;
    int layer;
    int count; /* more than 1 only for JOB_GRADIENT */
    Product product[MAX_PRODUCTS];
    int tasks, splits; /* each task is done once for each split of the depth */

    void *out;
    void *delta; /* NULL when validating */
    const float *bias;
    float *floats;
    size_t split_stride; /* between the floats of two splits */
    double *squares;     /* [gradient_square_parts], or NULL */
    LossPart *losses;    /* [product_loss_parts] */
    float *shares;       /* [tasks, splits, TILE x TILE] of splits that join */
    unsigned *arrivals;  /* [tasks, 4] of the same; zeros before and after */

    Batch batch;
    Units units;
    Objective objective;
    int *stalled;
} Products;

FORMULA int gradient_square_parts(const Products *p) {
    return p->tasks * BLOCK_CLUSTER(p->shape) * BLOCK_DOWN(p->shape) * 4;
}

FORMULA size_t product_loss_parts(const Products *p) {
    return (size_t)(p->product[0].rows / TILE) * (size_t)p->product[0].tasks_across * 4;
}

/* Describes a layer's bf16 weights to the copy engine. */
C_API cudaError_t describe_weights(CUtensorMap *map, void *weights, const Layer *layer);
C_API cudaError_t launch_products(Queue, const Products *, const CUtensorMap *weights);

#endif
