/* Lays a small net out in a block's shared memory and registers. */
#include "kernels/cuda/hopper/team.h"

static int buffer_bytes(int width) { return TILE * width * 2; }

/* Deals out the gradient's tiles from the last layer down, filling one share after another. */
static bool deal_tiles(TeamPlan *plan) {
    const int warpgroups = TEAM_WARPGROUPS / plan->teams;
    const int per_share = warpgroups * HELD_TILES;
    for (int s = 0; s < MAX_SHARES; s++)
        for (int w = 0; w < TEAM_WARPGROUPS; w++)
            for (int i = 0; i < HELD_TILES; i++) plan->share[s].held[w][i].layer = -1;
    int dealt = 0;
    for (int l = plan->layers - 1; l >= 0; l--)
        for (int down = 0; down < plan->layer[l].out_pad; down += TILE)
            for (int across = 0; across < plan->layer[l].in_pad; across += TILE, dealt++) {
                if (dealt == MAX_SHARES * per_share) return false;
                Share *share = &plan->share[dealt / per_share];
                const int i = dealt % per_share;
                /* The last warpgroup first: it has no columns of its own in a narrow layer. */
                share->held[warpgroups - 1 - i % warpgroups][i / warpgroups] =
                    (HeldTile){l, down, across};
                share->lowest = l;
            }
    plan->shares = ceil_div(dealt, per_share);
    return true;
}

static bool holds_layer(const Share *share, int layer) {
    for (int w = 0; w < TEAM_WARPGROUPS; w++)
        for (int i = 0; i < HELD_TILES; i++)
            if (share->held[w][i].layer == layer) return true;
    return false;
}

typedef struct {
    int end, reach; /* the tensor cores read whole tiles, so up to `reach` */
} Space;

static int take(Space *space, int width) {
    const int at = space->end;
    space->end += buffer_bytes(width);
    space->reach = max_int(space->reach, at + buffer_bytes(ceil_div(width, TILE) * TILE));
    return at;
}

/* Returns the bytes that a team needs. Inputs that no held tile needs pass through one buffer. */
static int place_buffers(const TeamPlan *plan, Share *share) {
    Space space = {plan->x_at, 0};
    take(&space, plan->layer[0].in_pad);
    take(&space, plan->layer[0].in_pad);
    for (int l = plan->layers - 1; l >= share->lowest; l--)
        share->delta_at[l] = take(&space, plan->layer[l].out_pad);
    int passing_width = 0;
    for (int l = 1; l < plan->layers; l++)
        if (!holds_layer(share, l)) passing_width = max_int(passing_width, plan->layer[l].in_pad);
    const int passing_at = take(&space, passing_width);
    for (int l = 1; l < plan->layers; l++)
        share->input_at[l] =
            holds_layer(share, l) ? take(&space, plan->layer[l].in_pad) : passing_at;
    return space.reach;
}

const char *plan_teams(TeamPlan *plan, const Plan *run, int teams) {
    const Net *net = &run->net;
    const Layer *last = &net->layer[net->layers - 1];
    const char *const too_large = "the net does not fit in shared memory";
    if (net->layers > TEAM_MAX_LAYERS) return "more than 10 layers";
    if (last->out > TILE) return "more than 64 outputs";
    for (int l = 0; l < net->layers; l++)
        if (net->layer[l].out > TEAM_WARPGROUPS / teams * TILE) return "a layer is wider than 128";
    if (2 * net->size > MAX_SHARED_BYTES) return too_large;

    *plan = (TeamPlan){.layers = net->layers,
                       .first_bias = (int)net->first_bias,
                       .size = (int)net->size,
                       .teams = teams};
    for (int l = 0; l < net->layers; l++) plan->layer[l] = net->layer[l];
    if (!deal_tiles(plan)) return "the gradient does not fit in registers";

    plan->bias_at = 2 * plan->first_bias;
    plan->selectors_at = ceil_div(plan->bias_at + 4 * (plan->size - plan->first_bias), 128) * 128;
    plan->teams_at = plan->selectors_at + HELD_TILES * SELECTOR_BYTES;
    plan->y_row_bytes = run->loss == LOSS_MSE ? ceil_div(last->out, 4) * 16 : 4;
    plan->x_at = 2 * TILE * plan->y_row_bytes;
    plan->x_bytes = buffer_bytes(net->layer[0].in_pad);
    for (int s = 0; s < plan->shares; s++)
        plan->team_bytes = max_int(plan->team_bytes, place_buffers(plan, &plan->share[s]));
    plan->shared_bytes = plan->teams_at + teams * plan->team_bytes;
    /* The backward pass reads a whole tile of the last weights too. */
    plan->shared_bytes = max_int(plan->shared_bytes, plan->bias_at + 2 * TILE_BYTES);
    return plan->shared_bytes > MAX_SHARED_BYTES ? too_large : NULL;
}
