/* At small batches a layer's GEMM takes less time than launching its kernel. So one kernel does the
 * top layers of the net. Each block takes a strip of 8 to 64 rows up through those layers and the
 * loss and back down, and never waits for another block.
 *
 *   global memory             shared memory                    registers
 *
 *   weights --PRODUCER------> slots of 64 x 64 tiles --+ GEMMs
 *   inputs  --CONSUMERS-----> the layer's input -------+-----> CONSUMERS: four warpgroups, which
 *                                                              take its tiles of units in turn
 *   inputs,                   the next layer's input   stmatrix    |
 *   deltas <--PRODUCER------- slopes, then deltas <----------------+
 *
 * The inputs and deltas go to global memory only for the weight gradients, which a GEMM does later.
 * All five warpgroups meet at __syncthreads before each layer and before the loss. */
#ifndef MLPC_KERNELS_CUDA_STRIPS_STRIPS_H
#define MLPC_KERNELS_CUDA_STRIPS_STRIPS_H

#include <stdalign.h>

#include "kernels/cuda/fused/weights_map.h"

enum {
    STRIP_MAX_LAYERS = 8,
    STRIP_MIN_ROWS = 8,
    STRIP_MAX_SPLITS = 4,
    STRIP_CONSUMERS = 4, /* warpgroups */
    STRIP_SKEW = 4, /* floats added to each row of outputs, which spreads the rows over the banks */
};

typedef enum { FORWARD, BACKWARD } Direction;

/* With so few warps on an SM, nothing hides an instruction's latency, so the host works out every
 * address ahead. Addresses are byte offsets into shared memory. */
typedef struct {
    alignas(16) int units;
    int down, across; /* its weights, in tiles; `across` is 0 if another kernel does its GEMM */
    int first_tile, first_slot;
    int bias, input;
    int output;            /* the next layer's input; the last layer's is in fp32 */
    int delta, below;      /* its deltas and the layer below's; both hold slopes going forward */
    int first_consumer[2]; /* which takes the first tile of results, in each Direction */
} StripLayer;

/* The layers' tiles of weights are numbered from the bottom, and tile t takes slot t % slots.
 * Only those that a later one displaced are fetched again on the way back. */
typedef struct {
    int rows;           /* a power of two, from STRIP_MIN_ROWS to TILE */
    int lowest, layers; /* layer[i] is the net's lowest + i; without strips there are no layers */
    int splits; /* unless 0, GEMM_OUTPUTS does the lowest GEMM, with split-K this many ways */
    StripLayer layer[STRIP_MAX_LAYERS];
    int tiles, slots;
    int targets, target_bytes; /* the targets' address, and the size of one row's */
    int shared_bytes;
} StripPlan;

/* How many threads share a row of outputs, and how many warps that makes. */
#define STRIP_LANES(rows) ((rows) == STRIP_MIN_ROWS ? 16 : 256 / (rows))
#define STRIP_LOSS_PARTS(rows) ((rows)*STRIP_LANES(rows) / 32)

/* Shared memory starts with this, and goes on with the slots. */
typedef struct {
    alignas(1024) StripLayer layer[STRIP_MAX_LAYERS];
    uint64_t full[STRIP_MAX_LAYERS][2]; /* mbarriers for a layer's weights, in each Direction */
} StripHeader;

/* Returns whether the layers from `lowest` up, from 2 to STRIP_MAX_LAYERS, fit in a block. */
C_API bool plan_strips(StripPlan *, const Plan *, const Card *, int lowest, int rows, int splits);

typedef struct {
    WeightsMap weights[STRIP_MAX_LAYERS];
    StripPlan plan;
    /* The number of strips, and so of blocks. */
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
