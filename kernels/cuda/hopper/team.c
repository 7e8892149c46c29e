/* Lays a small net out in a block's shared memory and registers. */
#include "kernels/cuda/hopper/team.h"

#include "kernels/cuda/hopper/place.h"

static int bf16_cells(int rows, int columns) { return rows * columns * 2 / CELL; }

static void place_net(TeamNet *net) {
    net->second_weights = bf16_cells(net->width, net->layer[0].in_pad);
    net->end = weights_at(net, net->layers - 1) + bf16_cells(net->last_units, net->width);
    net->biases = take(&net->end, net->layers * net->width * (int)sizeof(float) / CELL);
    net->selectors = take(&net->end, HELD_TILES * SELECTOR_CELLS);
}

static void place_buffers(Stage *stage, const TeamPlan *plan, Loss loss) {
    const TeamNet *net = &plan->net;
    const int last = net->layers - 1;
    const int hidden = bf16_cells(TILE, net->width);
    int end = net->end;
    /* x comes first: a move reads a whole tile of it, and drops what lies past its edge. */
    stage->x_cells = bf16_cells(TILE, net->layer[0].in_pad);
    stage->x = take(&end, 2 * stage->x_cells);
    stage->y_cells =
        stage->top == last ? TILE * target_bytes(&net->layer[last], loss) / CELL : hidden;
    stage->y = take(&end, 2 * stage->y_cells);
    stage->last_delta = take(&end, stage->top == last ? bf16_cells(TILE, net->last_units) : 0);
    stage->kept = end - (2 * max_int(stage->lowest, 1) - 1) * hidden;
    end = kept_delta(stage, net->width, stage->top);
    stage->runner_cells = end - net->end;
    stage->shared_bytes = (net->end + plan->runners * stage->runner_cells) * CELL;
}

static bool list_moves(Stage *stage, const TeamNet *net) {
    const bool narrow = stage->top == net->layers - 1 && net->last_units == PAD;
    stage->moves = narrow ? 0 : 1;
    for (int l = stage->top; l >= stage->lowest; l--) {
        const bool last = l == net->layers - 1;
        const int top_deltas = last ? stage->last_delta : stage->y;
        const int deltas = l == stage->top ? top_deltas : kept_delta(stage, net->width, l);
        const int inputs = l == 0 ? stage->x : kept_input(stage, net->width, l);
        for (int across = 0; across < (last ? TILE : net->layer[l].in_pad); across += TILE) {
            if (stage->moves == HELD_TILES) return false;
            stage->move[stage->moves++] = (Move){l, across, last ? net->last_units : TILE, deltas,
                                                 inputs + bf16_cells(TILE, across)};
        }
    }
    return true;
}

/* Each stage takes as many layers as fit. */
static bool cut_stages(TeamPlan *plan, Loss loss) {
    for (int top = plan->net.layers - 1; top >= 0; top = plan->stage[plan->stages++].lowest - 1) {
        Stage *fitting = &plan->stage[plan->stages];
        for (int lowest = top; lowest >= 0; lowest--) {
            Stage stage = {.lowest = lowest, .top = top};
            place_buffers(&stage, plan, loss);
            if (stage.shared_bytes <= MAX_SHARED_BYTES && list_moves(&stage, &plan->net))
                *fitting = stage;
        }
        if (!fitting->moves) return false;
    }
    return true;
}

const char *plan_teams(TeamPlan *plan, const Plan *run, int runners) {
    const Net *net = &run->net;
    if (net->layers == 1) return "there is no hidden layer";
    if (net->layers > TEAM_MAX_LAYERS) return "more than 10 layers";
    const int outputs = net->layer[net->layers - 1].out;
    if (outputs > TILE) return "more than 64 outputs";
    if (net->layer[0].in > (HELD_TILES - 1) * TILE) return "more than 256 inputs";
    int widest = 0;
    for (int l = 1; l < net->layers; l++) widest = max_int(widest, net->layer[l].in);
    if (widest > 2 * TILE / runners) return "a layer is wider than 128";

    *plan = (TeamPlan){.net = {.width = ceil_div(widest, TILE) * TILE,
                               .last_units = outputs > PAD ? TILE : PAD,
                               .layers = net->layers,
                               .first_bias = (int)net->first_bias,
                               .size = (int)net->size},
                       .runners = runners};
    for (int l = 0; l < net->layers; l++) plan->net.layer[l] = net->layer[l];
    place_net(&plan->net);
    return cut_stages(plan, run->loss) ? NULL : "the net does not fit in shared memory";
}
