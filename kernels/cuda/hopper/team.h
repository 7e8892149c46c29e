/* Small nets live in shared memory, where a block is a team of warpgroups. A runner takes a tile
 * of rows through the layers and back, with the values in its registers. A keeper keeps the weight
 * gradient in its registers from tile to tile. A fetcher brings the rows. At width 64 a team is two
 * runners, a keeper and a fetcher. At width 128 it is a runner and two keepers, of which the first
 * also fetches: they have time to spare, and there are no registers for a fourth warpgroup.
 *
 * With so few warps on an SM, every instruction's latency shows. So all hidden layers are padded
 * to one of those widths, and the host works out each address ahead. */
#ifndef MLPC_KERNELS_CUDA_HOPPER_TEAM_H
#define MLPC_KERNELS_CUDA_HOPPER_TEAM_H

#include "kernels/cuda/launch.h"

enum {
    TEAM_MAX_LAYERS = 10,
    HELD_TILES = 5, /* of the weight gradient, by one keeper; the first is a quarter tile */
    CELL = 16,      /* bytes; places in shared memory count cells, as the tensor cores do */
    TILE_CELLS = TILE_BYTES / CELL,
    SELECTOR_CELLS = 8,
};

/* One move of the backward pass: each keeper adds to one of its tiles of the gradient. Two keepers
 * split a hidden layer by units and the last layer by inputs. Move 0 is only for a last layer of
 * up to PAD units, of which each warp takes PAD inputs. */
typedef struct {
    int layer;
    int across;  /* the tile's first input */
    int columns; /* that a warp holds; 0 if the move is left out */
    int deltas, inputs;
} Move;

/* A gradient too large for the registers is cut into stages of whole layers, one launch each, from
 * the top down. A stage repeats the forward pass below its top layer, and takes that layer's delta
 * from the stage above, through memory. */
typedef struct {
    int lowest, top;
    int moves; /* 0 when validating */
    Move move[HELD_TILES];
    /* The first runner's buffers. There are two each of x and y, so that the next tile's arrive
     * meanwhile. Below the first stage, y is what the stage above handed down. */
    int x, x_cells, y, y_cells;
    int last_delta;
    int kept; /* see kept_input; from the slope below the lowest layer to the top layer's input */
    int runner_cells;
    int shared_bytes;
} Stage;

/* Shared memory starts with the weights in chunks, the biases and the selectors. */
typedef struct {
    int width;      /* of every hidden layer */
    int last_units; /* PAD or TILE */
    int layers;
    Layer layer[TEAM_MAX_LAYERS];
    int first_bias, size;
    int second_weights, biases, selectors, end;
} TeamNet;

/* These two are linear in l, since looking an address up would take longer than a product. */
FORMULA int weights_at(const TeamNet *net, int l) {
    return l == 0 ? 0 : net->second_weights + (l - 1) * (net->width * net->width / 8);
}
/* Layer l's input. Its delta follows, and holds the slope until the backward pass. */
FORMULA int kept_input(const Stage *stage, int width, int l) {
    return stage->kept + 2 * l * (TILE * width / 8);
}
FORMULA int kept_delta(const Stage *stage, int width, int l) {
    return kept_input(stage, width, l) + TILE * width / 8;
}

typedef struct {
    TeamNet net;
    int runners;
    int stages;
    Stage stage[TEAM_MAX_LAYERS];
} TeamPlan;

/* Returns NULL, or why the net does not fit. */
C_API const char *plan_teams(TeamPlan *, const Plan *, int runners);

typedef struct {
    TeamNet net;
    Stage stage;
    int runners;
    Batch batch;
    Units units;
    Objective objective;
    const void *bf16_params;
    const float *params;
    void *handed_down; /* FORMAT_BF16_TILES [rows, width], when there are several stages */
} TeamWork;

/* Each team writes its stage's layers of one flat array in `partials`. In the first stage each
 * runner also leaves four loss parts. */
C_API cudaError_t launch_rows(Queue, const TeamWork *, int teams, float *partials, LossPart *);

enum { CLUSTER_OWNERS = 8, CLUSTER_WORKERS = 8, CLUSTER_STEPS = 256 };
/* Runs up to CLUSTER_STEPS whole steps of a one-stage plan, with a team in each worker block. */
C_API cudaError_t launch_cluster(Queue, const TeamWork *, Update, int workers, int steps,
                                 int *stalled);
/* Whether this card can start such a cluster. */
C_API bool cluster_fits(const TeamPlan *, int workers);

#endif
