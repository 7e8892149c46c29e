/* Several middle-sized nets at small batches. Their update moves 24 bytes of state a parameter,
 * which costs more than all their GEMMs. So here the state never leaves the chip. Each net gets a
 * few blocks of one cooperative kernel, which runs many steps, and each warpgroup of a block is the
 * OWNER of one 64 x 64 tile of weights.
 *
 *   global memory (L2)               shared memory         registers
 *
 *   inputs, deltas --PRODUCER, TMA-> pipeline stages -+--> LAYER CONSUMER: a tile of each layer's
 *   bf16 weights ---/      ^                          |    result, forward and then back --+
 *        ^                 +------ stores them, and counts itself in <---------------------+
 *        |                                            |
 *        |                           moments <--------+--> 4 OWNERS: the tile's gradient and
 *        +------------------------------------------------ its fp32 weights
 *
 * A step is a chain of phases: one for each hidden layer going forward, one for the loss and the
 * way back through the last layer, and one for each further layer going back. The owners then work
 * out their gradients, exchange sums of squares, and update. A net's blocks wait for each other
 * through counters in global memory, and never for another net. */
#ifndef MLPC_KERNELS_CUDA_TILES_TILES_H
#define MLPC_KERNELS_CUDA_TILES_TILES_H

#include "kernels/cuda/common/launch.h"

enum {
    TILES_MAX_LAYERS = 8,
    TILES_MAX_ROWS = 1024,
    OWNERS = 4,         /* in a block */
    COUNTER_WORDS = 32, /* each counter has a cache line to itself */
};

/* A block's owners take a patch of 4 x 1, 2 x 2 or 1 x 4 tiles, so that they share operands. */
typedef struct {
    Layer shape;
    int down, across; /* its weights, in tiles */
    int patch_down, patches_across, first_block;
    void *input, *delta, *weights; /* all FORMAT_BF16_TILES */
} TiledLayer;

typedef struct {
    int layers, row_tiles;
    int owning_blocks;
    TiledLayer layer[TILES_MAX_LAYERS];
} TiledNet;

FORMULA int tiles_phases(const TiledNet *net) { return 2 * net->layers - 2; }

/* One for each phase and tile of rows, and two for the start of a step. */
FORMULA int tiles_counters(const TiledNet *net) { return tiles_phases(net) * net->row_tiles + 2; }

typedef struct {
    TiledNet net;
    void *spare_input; /* odd steps' rows, since the next step's are gathered meanwhile */
    float *targets;    /* [2, rows, target_stride]: even and odd steps' records, in batch order */
    /* These two must start as zeros. */
    unsigned *counters;
    unsigned long long *squares; /* one for each warp of the owning blocks */
    int steps;
    Batch batch;
    UnitOptions units;
    Objective objective;
    Update update; /* `losses` has 4 parts for each tile of rows */
    int *stalled;
} TilesArgs;

/* `blocks` for each seat, at least net.owning_blocks. All must fit on the card at once. */
C_API cudaError_t launch_tiles(Queue, const TilesArgs *, int blocks);

#endif
