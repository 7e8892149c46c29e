/* The layers path's main kernel: a warp-specialized, persistent GEMM whose epilogue does the
 * layer's element-wise work.
 *
 *   global memory             shared memory               registers          global memory
 *                           +---------------+
 *   a: input or delta --+   | stage 0: a, b |  wgmma                epilogue
 *                       +-> | stage 1: a, b | ------> accumulator ---------> values, slopes,
 *   b: weights ---------+   | ...           |                                deltas or gradient
 *                           +---------------+
 *     PRODUCER: two threads,   full mbarrier -->    CONSUMERS: one or two warpgroups,
 *     through TMA              <-- empty mbarrier   each with 64 rows of the result
 *
 * Large blocks have one producer thread. Without TMA it is three warps, taking stages in turn.
 *
 * A block loops over work tiles, which are pieces of the result. For each it goes along K, which is
 * called the depth here, 64 values to a pipeline stage. Under split-K, several blocks each take a
 * range of the depth. Below, ' transposes. */
#ifndef MLPC_KERNELS_CUDA_GEMM_GEMM_H
#define MLPC_KERNELS_CUDA_GEMM_GEMM_H

#include "kernels/cuda/fused/weights_map.h"

typedef enum {
    GEMM_FORWARD,  /* out = activate(a weights' + bias), and delta = its slope */
    GEMM_LOSS,     /* delta = the loss's gradient by (a weights' + bias) */
    GEMM_OUTPUTS,  /* floats = a weights' */
    GEMM_BACKWARD, /* out = (a weights) x slope, where `out` held the slope */
    /* The last layer's GEMM_LOSS and GEMM_BACKWARD, for up to TILE outputs. The result is `out`,
     * and each of its blocks works out its rows' loss for itself, which spares a kernel. */
    GEMM_ROUND_TRIP,
    GEMM_GRADIENT, /* floats = a' b, and the bias gets a's column sums */
} GemmOp;

/* Under split-K, two ops leave their splits to a later kernel. Three need whole sums, so the kernel
 * adds the splits itself (split_k.cuh), which only small blocks can. A round trip has none. */
#define GEMM_LEAVES_SPLITS(op) ((op) == GEMM_OUTPUTS || (op) == GEMM_GRADIENT)
#define GEMM_REDUCES_SPLITS(op) (!GEMM_LEAVES_SPLITS(op) && (op) != GEMM_ROUND_TRIP)

/* A block's share of a work tile: 64 x 64, 128 x 128 or 128 x 256. The macros give it in tiles.
 * Large blocks work in clusters of two, one above the other, and share `b` by TMA multicast. */
typedef enum { BLOCK_SMALL, BLOCK_MEDIUM, BLOCK_LARGE } BlockShape;
#define BLOCK_DOWN(shape) ((shape) == BLOCK_SMALL ? 1 : 2)
#define BLOCK_ACROSS(shape) (1 << (shape))
#define BLOCK_CLUSTER(shape) ((shape) == BLOCK_LARGE ? 2 : 1)

/* Two smaller blocks share an SM, so that one's epilogue runs beside the other's main loop. The
 * pipeline has as many stages as fit in the block's share of shared memory. The forms without wgmma
 * serve cards with as little as 99 KB, where a medium block needs it all. */
#define BLOCKS_IN_SM(shape, wgmma)                                                                 \
    ((shape) == BLOCK_SMALL || ((shape) == BLOCK_MEDIUM && (wgmma)) ? 2 : 1)
#define BLOCK_STAGES(shape, wgmma)                                                                 \
    (((wgmma) ? 224 : 96) * 1024 / BLOCKS_IN_SM(shape, wgmma) /                                    \
     ((BLOCK_DOWN(shape) + BLOCK_ACROSS(shape)) * TILE_BYTES))

/* One result of `rows` x `columns`, each a sum of `depth` terms, a multiple of 16. */
typedef struct {
    const void *a, *b; /* FORMAT_BF16_TILES; `b` only for GEMM_GRADIENT */
    int rows, columns, depth;
    int first_work_tile, work_tiles_across; /* a work tile is one cluster's share */
    size_t floats_at, bias_at;
    bool gathers; /* the producer gathers the input from the data; not with large blocks */
    /* Set if the previous kernel does not write `a`, so that this problem need not wait for it.
     * Never set in a launch's first problem. */
    bool independent;
} GemmProblem;

enum { MAX_GEMM_PROBLEMS = 8 };

typedef struct {
    GemmOp op;
    BlockShape shape;
    int layer;
    int count; /* more than 1, a grouped GEMM, only for GEMM_GRADIENT */
    GemmProblem problem[MAX_GEMM_PROBLEMS];
    int work_tiles, splits; /* each work tile is done once for each split of the depth */

    void *out;
    void *delta; /* NULL when validating */
    const float *bias;
    float *floats;
    size_t split_stride; /* between the floats of two splits */
    double *squares;     /* [gradient_square_parts], or NULL */
    LossPart *losses;    /* [gemm_loss_parts] */
    float *split_sums;   /* [work_tiles, splits, TILE x TILE], for reduce_split_k */
    unsigned *arrivals;  /* [work_tiles, 4], its counters; zero between launches */

    Batch batch;
    UnitOptions units;
    Objective objective;
    int *stalled;

    /* launch_gemm works these out, since a small GEMM takes hardly longer than its start. */
    bool keeps_weights;
    Divisor by_work_tiles, by_splits, by_across[MAX_GEMM_PROBLEMS];
} GemmArgs;

/* The kernel is persistent: it starts no more blocks than the card holds at once. */
FORMULA int gemm_blocks(const GemmArgs *p, const Card *card) {
    const int cluster = BLOCK_CLUSTER(p->shape);
    return cluster * min_int(p->work_tiles * p->splits,
                             card->sms * BLOCKS_IN_SM(p->shape, has_wgmma(card)) / cluster);
}

/* Whether all of a block's work tiles take the same weights, and these fit in the pipeline. They
 * are then loaded once, or all SMs would queue for the same few lines of L2. */
FORMULA bool gemm_keeps_weights(const GemmArgs *p, const Card *card) {
    return p->op <= GEMM_BACKWARD && p->shape != BLOCK_LARGE && p->splits == 1 &&
           p->problem[0].depth <= BLOCK_STAGES(p->shape, has_wgmma(card)) * TILE &&
           gemm_blocks(p, card) % p->problem[0].work_tiles_across == 0;
}

FORMULA int gradient_square_parts(const GemmArgs *p) {
    return p->work_tiles * BLOCK_CLUSTER(p->shape) * BLOCK_DOWN(p->shape) * 4;
}

FORMULA size_t gemm_loss_parts(const GemmArgs *p) {
    return (size_t)(p->problem[0].rows / TILE) * (size_t)p->problem[0].work_tiles_across * 4;
}

C_API cudaError_t launch_gemm(Queue, const GemmArgs *, const WeightsMap *weights);

#endif
