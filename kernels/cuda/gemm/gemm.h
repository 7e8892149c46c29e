/* The layers path's main kernel: a matrix product that ends in its layer's element-wise work. */
#ifndef MLPC_KERNELS_CUDA_GEMM_GEMM_H
#define MLPC_KERNELS_CUDA_GEMM_GEMM_H

#include <cuda.h>

#include "kernels/cuda/common/launch.h"

typedef enum {
    GEMM_FORWARD, /* out, delta = the value and slope of activate(a weights' + bias) */
    GEMM_LOSS, /* delta = that of (a weights' + bias); cross-entropy needs whole rows in a block */
    GEMM_OUTPUTS,  /* floats = a weights' */
    GEMM_BACKWARD, /* out = (a weights) x slope, where `out` held the slope */
    GEMM_GRADIENT, /* floats = a' b, and the bias gets a's column sums */
} GemmOp;

/* These need whole sums, so the kernel joins their splits, which only small blocks may have. */
#define GEMM_REDUCES_SPLITS(op) ((op) != GEMM_OUTPUTS && (op) != GEMM_GRADIENT)

/* A block's share of the result, in tiles. Large blocks work in pairs, one above the other. */
typedef enum { BLOCK_SMALL, BLOCK_MEDIUM, BLOCK_LARGE } BlockShape;
#define BLOCK_DOWN(shape) ((shape) == BLOCK_SMALL ? 1 : 2)
#define BLOCK_ACROSS(shape) (1 << (shape))
#define BLOCK_CLUSTER(shape) ((shape) == BLOCK_LARGE ? 2 : 1)

/* Two smaller blocks share an SM, so that one's epilogue runs beside the other's main loop. */
#define BLOCKS_IN_SM(shape) ((shape) == BLOCK_LARGE ? 1 : 2)
/* The pipeline has as many stages as fit in the block's share of shared memory. */
#define BLOCK_STAGES(shape)                                                                        \
    (224 * 1024 / BLOCKS_IN_SM(shape) / ((BLOCK_DOWN(shape) + BLOCK_ACROSS(shape)) * TILE_BYTES))

/* One result of `rows` x `columns`, each a sum of `depth` terms, a multiple of 16. */
typedef struct {
    const void *a, *b; /* FORMAT_BF16_TILES; `b` only for GEMM_GRADIENT */
    int rows, columns, depth;
    int first_work_tile, work_tiles_across; /* a task is one cluster's share */
    size_t floats_at, bias_at;
    bool gathers;     /* the layer's input comes from the data itself; not with large blocks */
    bool independent; /* `a` is older than the previous kernel; never so in a launch's first product
                       */
} GemmProblem;

enum { MAX_GEMM_PROBLEMS = 8 };

typedef struct {
    GemmOp op;
    BlockShape shape;
    int layer;
    int count; /* more than 1 only for GEMM_GRADIENT */
    GemmProblem problem[MAX_GEMM_PROBLEMS];
    int work_tiles, splits; /* each task is done once for each split of the depth */

    void *out;
    void *delta; /* NULL when validating */
    const float *bias;
    float *floats;
    size_t split_stride; /* between the floats of two splits */
    double *squares;     /* [gradient_square_parts], or NULL */
    LossPart *losses;    /* [gemm_loss_parts] */
    float *split_sums;   /* [tasks, splits, TILE x TILE] of splits that join */
    unsigned *arrivals;  /* [tasks, 4] of the same; zeros before and after */

    Batch batch;
    UnitOptions units;
    Objective objective;
    int *stalled;
} GemmArgs;

/* The kernel is persistent: it starts no more blocks than the card holds at once. */
FORMULA int gemm_blocks(const GemmArgs *p, int sms) {
    const int cluster = BLOCK_CLUSTER(p->shape);
    return cluster * min_int(p->work_tiles * p->splits, sms * BLOCKS_IN_SM(p->shape) / cluster);
}

/* Whether all of a block's work tiles take the same weights, and these fit in the pipeline. They
 * are then loaded once, or all SMs would queue for the same few lines of L2. `op` and `shape` are
 * those of `p`, which a kernel knows as constants. */
FORMULA bool gemm_keeps_weights(const GemmArgs *p, GemmOp op, BlockShape shape, unsigned blocks) {
    return op != GEMM_GRADIENT && shape != BLOCK_LARGE && p->splits == 1 &&
           p->problem[0].depth <= BLOCK_STAGES(shape) * TILE &&
           blocks % p->problem[0].work_tiles_across == 0;
}

FORMULA int gradient_square_parts(const GemmArgs *p) {
    return p->work_tiles * BLOCK_CLUSTER(p->shape) * BLOCK_DOWN(p->shape) * 4;
}

FORMULA size_t gemm_loss_parts(const GemmArgs *p) {
    return (size_t)(p->problem[0].rows / TILE) * (size_t)p->problem[0].work_tiles_across * 4;
}

/* Describes a layer's bf16 weights to the copy engine. */
C_API cudaError_t make_tensor_map(CUtensorMap *map, void *weights, const Layer *layer);
C_API cudaError_t launch_gemm(Queue, const GemmArgs *, const CUtensorMap *weights);

#endif
