/* Lays a small net out in a block's shared memory and registers. */
#include "kernels/cuda/hopper/team.h"

static int take(int *end, int cells) {
    *end += cells;
    return *end - cells;
}

static int bf16_cells(int rows, int columns) { return rows * columns * 2 / CELL; }

static void place_net(TeamNet *net) {
    const int last = net->layers - 1;
    for (int l = 0; l <= last; l++)
        net->weights[l] = take(&net->end, bf16_cells(l == last ? net->layer[l].out_pad : net->width,
                                                     l == 0 ? net->layer[l].in_pad : net->width));
    net->biases = take(&net->end, net->layers * net->width * (int)sizeof(float) / CELL);
    net->selectors = take(&net->end, HELD_TILES * SELECTOR_CELLS);
}

/* The tensor cores read whole tiles, so a narrow buffer is followed by other bf16 values. */
static void place_buffers(Stage *stage, const TeamNet *net, Loss loss) {
    const int last = net->layers - 1;
    const int hidden = bf16_cells(TILE, net->width);
    const int target_bytes = loss == LOSS_MSE ? ceil_div(net->layer[last].out, 4) * CELL : 4;
    int end = net->end;
    stage->y_cells = stage->top == last ? TILE * target_bytes / CELL : hidden;
    stage->y = take(&end, 2 * stage->y_cells);
    stage->x_cells = bf16_cells(TILE, net->layer[0].in_pad);
    stage->x = take(&end, 2 * stage->x_cells);
    for (int l = stage->top; l >= stage->lowest; l--) {
        const bool narrow = l == last && l > stage->lowest;
        stage->delta[l] = take(&end, narrow ? bf16_cells(TILE, net->layer[l].out_pad) : hidden);
        if (l > 0) stage->input[l] = take(&end, hidden);
    }
    /* Values that the backward pass does not need go through buffers that are not yet in use. */
    for (int l = stage->lowest - 1; l > 0; l--)
        stage->input[l] =
            (stage->lowest - l) % 2 ? stage->delta[stage->lowest] : stage->input[stage->lowest];
    stage->input[stage->top + 1] = stage->delta[stage->top];
    stage->shared_bytes = end * CELL;
}

static bool list_moves(Stage *stage, const TeamNet *net) {
    for (int l = stage->top; l >= stage->lowest; l--) {
        const int inputs = l == net->layers - 1 ? TILE : net->layer[l].in_pad;
        for (int across = 0; across < inputs; across += TILE) {
            if (stage->moves == HELD_TILES) return false;
            stage->move[stage->moves++] =
                (Move){.layer = l,
                       .across = across,
                       .deltas = stage->delta[l],
                       .inputs = (l == 0 ? stage->x : stage->input[l]) + bf16_cells(TILE, across),
                       .goes_below = l > 0 && across + TILE >= inputs,
                       .weights = net->weights[l],
                       .below = l > stage->lowest ? stage->delta[l - 1] : 0};
        }
    }
    return true;
}

/* Each stage takes as many layers as fit. */
static bool cut_stages(TeamPlan *plan, Loss loss) {
    const int room = (MAX_SHARED_BYTES + 1024) / plan->teams_per_sm - 1024; /* 1 KiB is CUDA's */
    for (int top = plan->net.layers - 1; top >= 0; top = plan->stage[plan->stages++].lowest - 1) {
        Stage *fitting = &plan->stage[plan->stages];
        for (int lowest = top; lowest >= 0; lowest--) {
            Stage stage = {.lowest = lowest, .top = top};
            place_buffers(&stage, &plan->net, loss);
            if (stage.shared_bytes <= room && list_moves(&stage, &plan->net)) *fitting = stage;
        }
        if (!fitting->moves) return false;
    }
    return true;
}

const char *plan_teams(TeamPlan *plan, const Plan *run, int teams_per_sm) {
    const Net *net = &run->net;
    if (net->layers == 1) return "there is no hidden layer";
    if (net->layers > TEAM_MAX_LAYERS) return "more than 10 layers";
    if (net->layer[net->layers - 1].out > TILE) return "more than 64 outputs";
    if (net->layer[0].in > HELD_TILES * TILE) return "more than 320 inputs";
    int widest = 0;
    for (int l = 1; l < net->layers; l++) widest = max_int(widest, net->layer[l].in);
    if (widest > 2 * TILE / teams_per_sm) return "a layer is wider than 128";

    *plan = (TeamPlan){.net = {.width = ceil_div(widest, TILE) * TILE,
                               .layers = net->layers,
                               .first_bias = (int)net->first_bias,
                               .size = (int)net->size},
                       .teams_per_sm = teams_per_sm};
    for (int l = 0; l < net->layers; l++) plan->net.layer[l] = net->layer[l];
    place_net(&plan->net);
    return cut_stages(plan, run->loss) ? NULL : "the net does not fit in shared memory";
}
