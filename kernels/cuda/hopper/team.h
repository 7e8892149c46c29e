/* Small nets live in shared memory. A team of one or two warpgroups takes a tile of rows through
 * the layers and back, and keeps the weight gradient in its registers from tile to tile.
 *
 * With so few warps on an SM, every instruction's latency shows. So all hidden layers are padded
 * to one width, 64 or 128, and the host works out each address ahead. */
#ifndef MLPC_KERNELS_CUDA_HOPPER_TEAM_H
#define MLPC_KERNELS_CUDA_HOPPER_TEAM_H

#include "kernels/cuda/launch.h"

enum {
    TEAM_MAX_LAYERS = 10,
    HELD_TILES = 5, /* of the weight gradient, by one warpgroup: 160 registers a thread */
    CELL = 16,      /* bytes; places in shared memory count cells, as the tensor cores do */
    TILE_CELLS = TILE_BYTES / CELL,
    SELECTOR_CELLS = 8,
};

/* One move of the backward pass: each warpgroup adds to one of its tiles of the gradient. Two
 * warpgroups split a hidden layer by units and the last layer by inputs. */
typedef struct {
    int layer;
    int across; /* the tile's first input */
    int deltas, inputs;
    bool goes_below;    /* the layer's last move also works out the delta below */
    int weights, below; /* `below` is 0 when that delta is handed down to the next stage */
} Move;

/* A gradient too large for the registers is cut into stages of whole layers, one launch each, from
 * the top down. A stage repeats the forward pass up to its top layer, and takes the gradient by
 * that layer's outputs from the stage above, through memory. */
typedef struct {
    int lowest, top;
    int moves;
    Move move[HELD_TILES];
    int input[TEAM_MAX_LAYERS + 1]; /* from layer 1 on */
    int delta[TEAM_MAX_LAYERS];     /* holds the slope until the backward pass */
    /* Two buffers each, so that the next tile's arrive meanwhile. Below the first stage, y is what
     * the stage above handed down. */
    int x, x_cells, y, y_cells;
    int shared_bytes;
} Stage;

/* Shared memory starts with the weights in chunks, the biases and the selectors. */
typedef struct {
    int width; /* of every hidden layer, and half the team's threads */
    int layers;
    Layer layer[TEAM_MAX_LAYERS];
    int first_bias, size;
    int weights[TEAM_MAX_LAYERS], biases, selectors, end;
} TeamNet;

typedef struct {
    TeamNet net;
    int stages;
    Stage stage[TEAM_MAX_LAYERS];
    int teams_per_sm;
} TeamPlan;

/* Returns NULL, or why the net does not fit. */
C_API const char *plan_teams(TeamPlan *, const Plan *, int teams_per_sm);

typedef struct {
    TeamNet net;
    Stage stage;
    Batch batch;
    Units units;
    Objective objective;
    const void *bf16_params;
    const float *params;
    void *handed_down; /* bf16 [tiles of rows x TILE, width], when there are several stages */
} TeamWork;

/* Each team writes its stage's layers of one flat array in `partials`, which is NULL when
 * validating. In the first stage it also leaves four loss parts. */
C_API cudaError_t launch_rows(Queue, const TeamWork *, int teams, float *partials, LossPart *);

enum { CLUSTER_OWNERS = 8, CLUSTER_WORKERS = 8, CLUSTER_STEPS = 256 };
/* Runs up to CLUSTER_STEPS whole steps of a one-stage plan, with a team in each worker block. */
C_API cudaError_t launch_cluster(Queue, const TeamWork *, Update, int workers, int steps,
                                 int *stalled);
/* Whether this card can start such a cluster. */
C_API bool cluster_fits(const TeamPlan *, int workers);

#endif
