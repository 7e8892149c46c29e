/* RowsPath nets live in shared memory, where a block is a team of warpgroups. A runner takes a tile
 * of rows through the layers and back, with the values in its registers. A keeper keeps the weight
 * gradient in its registers from tile to tile. A fetcher brings the rows. At width 64 a team is two
 * runners, a keeper and a fetcher. At width 128 it is a runner and two keepers, of which the first
 * also fetches: they have time to spare, and there are no registers for a fourth warpgroup.
 *
 * With so few warps on an SM, every instruction's latency shows. So all hidden layers are padded
 * to one of those widths, and the host works out each address ahead. */
#ifndef MLPC_KERNELS_CUDA_ROWS_ROWS_H
#define MLPC_KERNELS_CUDA_ROWS_ROWS_H

#include "kernels/cuda/common/launch.h"

enum {
    ROWS_MAX_LAYERS = 10,
    MAX_WGRAD_TILES = 5, /* of the weight gradient, by one keeper; the first is a quarter tile */
    CELL = 16,           /* bytes; places in shared memory count cells, as the tensor cores do */
    TILE_CELLS = TILE_BYTES / CELL,
    SELECTOR_CELLS = 8,
};

/* One move of the backward pass: each keeper adds to one of its tiles of the gradient. Two keepers
 * split a hidden layer by units and the last layer by inputs. WgradTile 0 is only for a last layer
 * of up to PAD units, of which each warp takes PAD inputs. */
typedef struct {
    int layer;
    int across;  /* the tile's first input */
    int columns; /* that a warp holds; 0 if the move is left out */
    int deltas, inputs;
} WgradTile;

/* A gradient too large for the registers is cut into stages of whole layers, one launch each, from
 * the top down. A stage repeats the forward pass below its top layer, and takes that layer's delta
 * from the stage above, through memory. */
typedef struct {
    int lowest, top;
    int wgrad_tiles; /* 0 when validating */
    WgradTile wgrad[MAX_WGRAD_TILES];
    /* The first runner's buffers. There are two each of x and y, so that the next tile's arrive
     * meanwhile. Below the first stage, y is what the stage above handed down. */
    int x, x_cells, y, y_cells;
    int last_delta;
    int saved; /* see saved_input; from the slope below the lowest layer to the top layer's input */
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

/* These two are linear in l, since looking an address up would take longer than a product. */
FORMULA int weights_at(const RowsNet *net, int l) {
    return l == 0 ? 0 : net->second_weights + (l - 1) * (net->width * net->width / 8);
}
/* Layer l's input. Its delta follows, and holds the slope until the backward pass. */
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
C_API const char *plan_rows(RowsPlan *, const Plan *, int row_consumers);

typedef struct {
    RowsNet net;
    Segment segment;
    int row_consumers;
    Batch batch;
    UnitOptions units;
    Objective objective;
    const void *bf16_params;
    const float *params;
    void *boundary_delta; /* FORMAT_BF16_TILES [rows, width], when there are several stages */
} RowsArgs;

/* Each team writes its stage's layers of one flat array in `partials`. In the first stage each
 * runner also leaves four loss parts. */
C_API cudaError_t launch_rows(Queue, const RowsArgs *, int blocks, float *partials, LossPart *);

#endif
