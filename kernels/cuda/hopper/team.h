/* Small nets live in shared memory. A team of one or two warpgroups takes a tile of rows through
 * every layer and back, and keeps the weight gradient in its registers from tile to tile. */
#ifndef MLPC_KERNELS_CUDA_HOPPER_TEAM_H
#define MLPC_KERNELS_CUDA_HOPPER_TEAM_H

#include "kernels/cuda/launch.h"

enum {
    TEAM_MAX_LAYERS = 10,
    TEAM_WARPGROUPS = 2, /* in a block */
    HELD_TILES = 5,      /* of the weight gradient, by one warpgroup: 160 registers a thread */
    MAX_SHARES = 4,
    SELECTOR_BYTES = 128,
};

/* TILE x TILE weights of one layer, from unit `down` and input `across` on. */
typedef struct {
    int layer; /* -1 if unused */
    int down, across;
} HeldTile;

/* A gradient too large for one block's registers is cut into shares. Each share has blocks of its
 * own, which repeat the forward pass and go back only as far as their lowest layer. */
typedef struct {
    int lowest;
    HeldTile held[TEAM_WARPGROUPS][HELD_TILES];
    /* Offsets in the team's part of shared memory. The first layer's input is in `x_at`. */
    int input_at[TEAM_MAX_LAYERS];
    int delta_at[TEAM_MAX_LAYERS]; /* holds the slope until the backward pass */
} Share;

/* Shared memory: [weights][biases][selectors], then for each team [y, y][x, x][inputs, deltas].
 * Rows are double-buffered, so that the next tile's arrive meanwhile. */
typedef struct {
    int layers;
    Layer layer[TEAM_MAX_LAYERS]; /* weights are at 2 x `weight`, in chunks */
    int first_bias, size;
    int teams; /* in a block */
    int shares;
    Share share[MAX_SHARES];
    int bias_at, selectors_at, teams_at, team_bytes;
    int y_row_bytes, x_at, x_bytes;
    int shared_bytes;
} TeamPlan;

/* Returns NULL, or why the net does not fit. */
C_API const char *plan_teams(TeamPlan *, const Plan *, int teams);

typedef struct {
    TeamPlan plan;
    Batch batch;
    Units units;
    Objective objective;
    const void *bf16_params;
    const float *params;
} TeamWork;

/* Each of the blocks x teams teams leaves four loss parts and, unless `partials` is NULL, one
 * flat array. */
C_API cudaError_t launch_rows(Queue, const TeamWork *, int blocks, float *partials, LossPart *);

enum { CLUSTER_OWNERS = 8, CLUSTER_WORKERS = 8, CLUSTER_STEPS = 256 };
/* Runs up to CLUSTER_STEPS whole steps with one team in each of `workers` blocks. */
C_API cudaError_t launch_cluster(Queue, const TeamWork *, Update, int workers, int steps);
/* Whether this card can start such a cluster. */
C_API bool cluster_fits(const TeamPlan *, int workers);

#endif
