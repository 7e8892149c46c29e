/* At small batches a layer's product takes less time than starting its kernel. So one kernel does
 * the top of the net: each block takes a strip of a few rows up through those layers, the loss and
 * back, and never waits for another block. */
#ifndef MLPC_KERNELS_CUDA_STRIPS_STRIPS_H
#define MLPC_KERNELS_CUDA_STRIPS_STRIPS_H

#include <cuda.h>
#include <stdalign.h>

#include "kernels/cuda/common/launch.h"

enum {
    STRIP_MAX_LAYERS = 8,
    STRIP_MIN_ROWS = 8,
    STRIP_MAX_SPLITS = 4,
    STRIP_CONSUMERS = 4, /* the warpgroups that multiply */
    STRIP_SKEW = 4, /* floats added to each row of outputs, which spreads the rows over the banks */
};

typedef enum { FORWARD, BACKWARD } Direction;

/* With so few warps on an SM, every instruction's latency shows, so the host works out each place
 * ahead. Places are bytes into shared memory. */
typedef struct {
    alignas(16) int units;
    int down, across; /* its weights, in tiles; `across` is 0 if its sums come from memory */
    int first_tile, first_slot;
    int bias, input;
    int output;            /* the next layer's input; the last layer's is in fp32 */
    int delta, below;      /* its deltas and those below; both hold slopes on the way up */
    int first_consumer[2]; /* the group that takes the first tile of results, in each Direction */
} StripLayer;

/* The layers' tiles of weights are numbered from the bottom, and tile t takes slot t % slots.
 * Only those that a later one displaced are fetched again on the way back. */
typedef struct {
    int rows;           /* a power of two, from STRIP_MIN_ROWS to TILE */
    int lowest, layers; /* layer[i] is the net's lowest + i; without strips there are no layers */
    int splits; /* unless 0, GEMM_OUTPUTS does the lowest product, and leaves it in so many parts */
    StripLayer layer[STRIP_MAX_LAYERS];
    int tiles, slots;
    int targets, target_bytes; /* the second is a row's */
    int shared_bytes;
} StripPlan;

/* How many threads share a row of outputs, and how many warps that makes. */
#define STRIP_LANES(rows) ((rows) == STRIP_MIN_ROWS ? 16 : 256 / (rows))
#define STRIP_LOSS_PARTS(rows) ((rows)*STRIP_LANES(rows) / 32)

/* Shared memory starts with this, and goes on with the slots. */
typedef struct {
    alignas(1024) StripLayer layer[STRIP_MAX_LAYERS];
    uint64_t full[STRIP_MAX_LAYERS][2]; /* barriers for a layer's weights, in each Direction */
} StripHeader;

/* Returns whether the layers from `lowest` up, from 2 to STRIP_MAX_LAYERS, fit in a block. */
C_API bool plan_strips(StripPlan *, const Plan *, int lowest, int rows, int splits);

typedef struct {
    CUtensorMap weights[STRIP_MAX_LAYERS];
    StripPlan plan;
    int count;
    void *input[STRIP_MAX_LAYERS], *delta[STRIP_MAX_LAYERS]; /* FORMAT_BF16_TILES */
    const float *sums;                                       /* [splits, all rows, units] */
    size_t split_stride;
    const float *biases; /* the lowest layer's and on */
    LossPart *losses;    /* [count x STRIP_LOSS_PARTS] */
    bool training;
    Batch batch;
    UnitOptions units;
    Objective objective;
    int *stalled;
} StripArgs;

C_API cudaError_t launch_strips(Queue, const StripArgs *);

#endif
