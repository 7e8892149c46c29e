/* Small nets at large batches. Each block keeps all the weights in shared memory and loops over
 * tiles of 64 rows, so only inputs and targets come from global memory. Its warpgroups specialize:
 *
 *   global memory           shared memory             registers
 *
 *   rows --PRODUCER, -----> x, y, double-buffered --> ROW CONSUMER: takes a tile forward, through
 *          cp.async         weights, biases --------> the loss and back
 *                                                        | stmatrix
 *                           each layer's input, delta <--+
 *                               |
 *   partial gradient <----------+-------------------- WGRAD CONSUMER: adds delta x input to the
 *                     once, at the end                weight gradient (wgrad) in its registers
 *
 * At width 64 a block has a producer, a wgrad consumer and up to two row consumers. At width 128 it
 * has one row consumer and two wgrad consumers. The first of these is also the producer: it has
 * time to spare, and there are no registers for a fourth warpgroup. Cards without wgmma lack the
 * shared memory for either. There a block has width 64, one row consumer, and one wgrad consumer
 * that is also the producer.
 *
 * With so few warps on an SM, nothing hides an instruction's latency. So all hidden layers are
 * padded to one of those two widths, and the host works out every address ahead. */
#ifndef MLPC_KERNELS_CUDA_ROWS_ROWS_H
#define MLPC_KERNELS_CUDA_ROWS_ROWS_H

#include "kernels/cuda/common/launch.h"

enum {
    ROWS_MAX_LAYERS = 10,
    MAX_WGRAD_TILES = 5, /* that one wgrad consumer holds; the first is a quarter tile */
    CELL = 16,           /* bytes; addresses in shared memory count cells, as wgmma's do */
    TILE_CELLS = TILE_BYTES / CELL,
    /* An 8 x 8 block with one column of ones; see mma_start_wgrad. */
    SELECTOR_CELLS = 8,
};

/* One tile of the weight gradient in each wgrad consumer's registers, and where its operands are.
 * Tiles are listed from the top layer down. Two wgrad consumers divide a hidden layer by units and
 * the last layer by inputs. Tile 0 is only for a last layer of up to PAD units, of which each warp
 * takes PAD inputs. */
typedef struct {
    int layer;
    int across;  /* the tile's first input */
    int columns; /* that a warp holds; 0 if the tile is not used */
    int deltas, inputs;
    /* Copied from the layer, as finding it first would hold up the end of the kernel. */
    int in_pad, out_pad, first_weight, first_bias;
} WgradTile;

/* A gradient too large for the registers is cut into segments of whole layers, one launch each,
 * from the top down. As in activation checkpointing, a segment recomputes the forward pass below
 * its top layer. It takes that layer's delta from the segment above, through global memory. */
typedef struct {
    int lowest, top;
    int wgrad_tiles; /* 0 when validating */
    WgradTile wgrad[MAX_WGRAD_TILES];
    /* The first row consumer's buffers; the second's are `consumer_cells` further on. There are two
     * each of x and y, so that the next tile can arrive meanwhile. In the top segment y holds
     * targets, and in the others the delta from the segment above. */
    int x, x_cells, y, y_cells;
    int last_delta;
    /* What the forward pass saves, from the slope below the lowest layer to the top layer's input;
     * see saved_input. */
    int saved;
    int consumer_cells;
    int shared_bytes;
} Segment;

/* Shared memory starts with the weights in chunks, the biases and the selectors. */
typedef struct {
    int width;      /* of every hidden layer */
    int last_units; /* PAD or TILE */
    int layers;
    Layer layer[ROWS_MAX_LAYERS];
    int first_bias, size;
    int second_weights, biases, selectors, end;
} RowsNet;

/* Addresses are linear in the layer l, since looking one up would take longer than a wgmma. */
FORMULA int weights_at(const RowsNet *net, int l) {
    return l == 0 ? 0 : net->second_weights + (l - 1) * (net->width * net->width / 8);
}
/* Where layer l's input is saved. Its delta comes next, and holds the slope until the backward
 * pass. */
FORMULA int saved_input(const Segment *segment, int width, int l) {
    return segment->saved + 2 * l * (TILE * width / 8);
}
FORMULA int saved_delta(const Segment *segment, int width, int l) {
    return saved_input(segment, width, l) + TILE * width / 8;
}

typedef struct {
    RowsNet net;
    int row_consumers;
    int segments;
    Segment segment[ROWS_MAX_LAYERS];
} RowsPlan;

/* Returns NULL, or why the net does not fit. */
C_API const char *lay_out_rows(RowsPlan *, const Plan *, const Card *, int row_consumers);

typedef struct {
    RowsNet net;
    Segment segment;
    int row_consumers;
    Batch batch;
    UnitOptions units;
    Objective objective;
    const void *bf16_params;
    const float *params;
    void *boundary_delta; /* FORMAT_BF16_TILES [rows, width], passed between segments */
} RowsArgs;

/* Each block writes its segment's layers of one flat array in `partials`. In the top segment each
 * row consumer also leaves four loss parts. `squares` is NULL unless each of several seats has one
 * block, whose gradient is then whole. It gets a sum of squares from each warp of wgrad consumers.
 */
C_API cudaError_t launch_rows(Queue, const RowsArgs *, int blocks, float *partials, double *squares,
                              LossPart *);

#endif
