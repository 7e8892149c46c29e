#include "kernels/cuda/layers/plan.h"

enum { SPLIT_K_CYCLES = 12000, CYCLES_PER_SPLIT = 200 };
enum { MOST_WORK_TILES = 1 << 28 }; /* a cap against overflow; such a plan would need terabytes */

/* In cycles, fitted to an H100 with and without wgmma. The arrays go by BlockShape. */
typedef struct {
    int64_t kernel, stage[3], work_tile[3];
    int64_t strip_layer, strip_tile, strip_load, strip_row, strip_row_tile;
} Costs;

static const Costs *costs_of(const LayersPlan *plan) {
    static const Costs with_wgmma = {2900, {360, 720, 1080}, {700, 2000, 8000}, 1450, 210, 145, 23,
                                     0};
    static const Costs with_mma_sync = {4500, {480, 1550}, {900, 3600}, 1600, 350, 145, 25, 4};
    return has_wgmma(&plan->card) ? &with_wgmma : &with_mma_sync;
}

static void add_problem(GemmArgs *p, GemmProblem problem) {
    const int down = BLOCK_DOWN(p->shape) * BLOCK_CLUSTER(p->shape) * TILE;
    problem.first_work_tile = p->work_tiles;
    problem.work_tiles_across = ceil_div(problem.columns, (int64_t)BLOCK_ACROSS(p->shape) * TILE);
    const int64_t work_tiles = (int64_t)ceil_div(problem.rows, down) * problem.work_tiles_across;
    p->work_tiles += work_tiles < MOST_WORK_TILES ? (int)work_tiles : MOST_WORK_TILES;
    p->problem[p->count++] = problem;
}

/* Small blocks are bound by L2, and large ones by the tensor cores. A block with few pipeline
 * stages, or one that gathers, also waits for memory unless another block shares its SM. */
static int64_t gemm_cycles(const LayersPlan *plan, const GemmArgs *p) {
    const Costs *costs = costs_of(plan);
    const int rounds = ceil_div(
        (int64_t)p->work_tiles * p->splits * plan->seats * BLOCK_CLUSTER(p->shape), plan->card.sms);
    const int stages = ceil_div(ceil_div(p->problem[0].depth, TILE), p->splits);
    const bool waits = p->shape == BLOCK_MEDIUM || p->problem[0].gathers;
    const int64_t exposed_latency = waits && rounds == 1 ? 400 : 0;
    const int64_t reduction = GEMM_REDUCES_SPLITS(p->op) && p->splits > 1
                                  ? SPLIT_K_CYCLES + p->splits * CYCLES_PER_SPLIT
                                  : 0;
    return rounds *
               (stages * (costs->stage[p->shape] + exposed_latency) + costs->work_tile[p->shape]) +
           reduction;
}

static BlockShape largest_block(const LayersPlan *plan, bool gathers) {
    return gathers || !plan->card.clusters ? BLOCK_MEDIUM : BLOCK_LARGE;
}

static int64_t result_tiles(const GemmArgs *p) {
    return (int64_t)p->problem[0].rows / TILE * ceil_div(p->problem[0].columns, TILE);
}

/* The cost of a whole kernel: its launch, its GEMM, and writing and reading back its result. */
static int64_t kernel_cycles(const LayersPlan *plan, const GemmArgs *p) {
    enum { PER_TILE = 800 };
    if (!p->splits) return 0; /* there is no such kernel */
    return costs_of(plan)->kernel + gemm_cycles(plan, p) +
           result_tiles(p) * p->splits * plan->seats * PER_TILE / plan->card.sms;
}

/* Picks the block shape, and the split-K that the kernel reduces itself. Cross-entropy needs whole
 * rows in a block, and if no shape holds one the result has a `count` of 0. Only small blocks have
 * registers for the less usual losses. */
static GemmArgs single_gemm(const LayersPlan *plan, GemmArgs launch, GemmProblem problem) {
    const bool whole_rows = launch.op == GEMM_LOSS && plan->loss == LOSS_CROSS_ENTROPY;
    const bool small_only = launch.op == GEMM_LOSS && !is_usual_loss(plan->loss);
    const BlockShape largest = small_only ? BLOCK_SMALL : largest_block(plan, problem.gathers);
    GemmArgs best = {0};
    for (BlockShape shape = 0; shape <= largest; shape++) {
        GemmArgs p = launch;
        p.shape = shape;
        add_problem(&p, problem);
        if (whole_rows && p.problem[0].work_tiles_across > 1) continue;
        const bool may_split = GEMM_REDUCES_SPLITS(p.op) && shape == BLOCK_SMALL;
        const int most = may_split ? min_int(plan->card.sms / plan->seats / p.work_tiles,
                                             ceil_div(problem.depth, TILE))
                                   : 0;
        do {
            if (!best.count || gemm_cycles(plan, &p) < gemm_cycles(plan, &best)) best = p;
        } while (++p.splits <= most);
    }
    return best;
}

/* The cost of the last layer's GEMM and the loss, which after GEMM_OUTPUTS is a kernel of its
 * own. */
static int64_t top_cycles(const LayersPlan *plan, const GemmArgs *p) {
    enum { PER_TILE = 2000 };
    return kernel_cycles(plan, p) +
           (p->op == GEMM_OUTPUTS
                ? costs_of(plan)->kernel + result_tiles(p) * plan->seats * PER_TILE / plan->card.sms
                : 0);
}

static GemmArgs top_gemm(const LayersPlan *plan, GemmProblem problem) {
    GemmArgs launch = {.op = GEMM_OUTPUTS, .layer = plan->net->layers - 1, .splits = 1};
    const GemmArgs apart = single_gemm(plan, launch, problem);
    launch.op = GEMM_LOSS;
    const GemmArgs fused = single_gemm(plan, launch, problem);
    return fused.count && top_cycles(plan, &fused) <= top_cycles(plan, &apart) ? fused : apart;
}

GemmArgs forward_gemm(const LayersPlan *plan, int l) {
    const Layer *layer = &plan->net->layer[l];
    const GemmProblem problem = {.rows = plan->rows,
                                 .columns = layer->out_pad,
                                 .depth = layer->in_pad,
                                 .gathers = l == 0 && plan->gathers};
    if (l == plan->strips.lowest && plan->strips.splits)
        return single_gemm(
            plan, (GemmArgs){.op = GEMM_OUTPUTS, .layer = l, .splits = plan->strips.splits},
            problem);
    if (l >= plan->strips.lowest) return (GemmArgs){0};
    if (l == plan->net->layers - 1) return top_gemm(plan, problem);
    return single_gemm(plan, (GemmArgs){.op = GEMM_FORWARD, .layer = l, .splits = 1}, problem);
}

GemmArgs round_trip_gemm(const LayersPlan *plan) {
    GemmArgs p = {.op = GEMM_ROUND_TRIP, .layer = plan->net->layers - 1, .splits = 1};
    const int inputs = plan->net->layer[p.layer].in_pad;
    add_problem(&p, (GemmProblem){.rows = plan->rows, .columns = inputs, .depth = inputs});
    return p;
}

/* The highest layer whose backward pass is a GEMM of its own. */
static int top_backward_gemm(const LayersPlan *plan) {
    return plan->round_trip ? plan->net->layers - 2 : plan->strips.lowest;
}

GemmArgs backward_gemm(const LayersPlan *plan, int l) {
    const Layer *layer = &plan->net->layer[l];
    const GemmProblem problem = {
        .rows = plan->rows, .columns = layer->in_pad, .depth = layer->out_pad};
    if (l == 0 || l > top_backward_gemm(plan)) return (GemmArgs){0};
    return single_gemm(plan, (GemmArgs){.op = GEMM_BACKWARD, .layer = l, .splits = 1}, problem);
}

/* Only a launch's first problem needs the previous kernel, which writes just the first layer's
 * delta. Strips or a round trip that reach the first layer write every delta, though. */
GemmArgs gradient_gemms(const LayersPlan *plan, int first, int most) {
    GemmArgs p = {.op = GEMM_GRADIENT,
                  .shape = plan->gradient_shape,
                  .layer = first,
                  .splits = plan->gradient_splits};
    for (int l = first; l < plan->net->layers && p.count < most; l++) {
        const Layer *layer = &plan->net->layer[l];
        add_problem(&p, (GemmProblem){.rows = layer->out_pad,
                                      .columns = layer->in_pad,
                                      .depth = plan->rows,
                                      .floats_at = layer->weight,
                                      .bias_at = layer->bias,
                                      .gathers = l == 0 && plan->gathers,
                                      .independent = l > first && top_backward_gemm(plan) > 0});
    }
    return p;
}

GemmArgs side_by_side(GemmArgs p, int parts) {
    if (p.op == GEMM_GRADIENT) {
        for (int i = 0; i < p.count; i++) p.problem[i].depth *= parts;
        p.splits *= parts;
        return p;
    }
    GemmProblem problem = p.problem[0];
    problem.rows *= parts;
    p.count = p.work_tiles = 0;
    add_problem(&p, problem);
    return p;
}

/* Fitted to timings of random shapes. Every block loads all the weights, through the one L2. */
static int64_t strip_cycles(const LayersPlan *plan) {
    enum { PER_SUM = 18 };
    enum { PER_RESTART = 3000 }; /* only an SM's first block starts beside the previous kernel */
    const Costs *costs = costs_of(plan);
    const StripPlan *strips = &plan->strips;
    const int blocks = plan->rows * plan->seats / strips->rows;
    int64_t row = (int64_t)strips->splits * strips->layer[0].down * PER_SUM +
                  strips->tiles * costs->strip_row_tile;
    for (int i = 0; i < strips->layers; i++) row += strips->layer[i].down * costs->strip_row;
    const int64_t block = strips->layers * costs->strip_layer + strips->tiles * costs->strip_tile +
                          strips->rows * row;
    const int64_t loads = (int64_t)blocks * (2 * strips->tiles - strips->slots);
    const int rounds = ceil_div(blocks, plan->card.sms);
    return costs->kernel + rounds * block + (rounds - 1) * (int64_t)PER_RESTART +
           loads * costs->strip_load / plan->card.sms;
}

/* The cost of the forward and backward passes, without the weight gradients. */
static int64_t chain_cycles(const LayersPlan *plan) {
    const int last = plan->net->layers - 1;
    const GemmArgs top = forward_gemm(plan, last);
    int64_t cycles = plan->strips.layers ? strip_cycles(plan) : top_cycles(plan, &top);
    for (int l = 0; l < last; l++) {
        const GemmArgs up = forward_gemm(plan, l), back = backward_gemm(plan, l + 1);
        cycles += kernel_cycles(plan, &up) + kernel_cycles(plan, &back);
    }
    return cycles;
}

static void choose_strips(LayersPlan *best, const Plan *run) {
    const Net *net = best->net;
    int64_t fewest = chain_cycles(best);
    LayersPlan plan = *best;
    for (int lowest = max_int(0, net->layers - STRIP_MAX_LAYERS); lowest < net->layers - 1;
         lowest++) {
        const int most = min_int(STRIP_MAX_SPLITS, ceil_div(net->layer[lowest].in_pad, TILE));
        for (int rows = STRIP_MIN_ROWS; rows <= TILE; rows *= 2) {
            for (int splits = lowest > 0 || plan.gathers; splits <= most; splits++) {
                if (!plan_strips(&plan.strips, run, &plan.card, lowest, rows, splits)) continue;
                const int64_t cycles = chain_cycles(&plan);
                if (cycles >= fewest) continue;
                fewest = cycles;
                *best = plan;
            }
        }
    }
}

/* The gradient's K is the batch. Split-K fills the card when the gradient has few tiles, at the
 * cost of one more kernel. */
static void choose_gradient(LayersPlan *best) {
    enum { SUM_KERNEL_CYCLES = 4500, FLOATS_PER_CYCLE = 600 };
    const Net *net = best->net;
    int64_t fewest = INT64_MAX;
    LayersPlan plan = *best;
    for (plan.gradient_shape = 0; plan.gradient_shape <= largest_block(&plan, plan.gathers);
         plan.gradient_shape++) {
        for (int splits = 1; splits <= min_int(2 * plan.card.sms, plan.rows / TILE); splits++) {
            plan.gradient_splits = splits;
            int64_t cycles = splits == 1 ? 0
                                         : SUM_KERNEL_CYCLES + (int64_t)net->size * splits *
                                                                   plan.seats / FLOATS_PER_CYCLE;
            for (int l = 0; l < net->layers; l += MAX_GEMM_PROBLEMS) {
                const GemmArgs p = gradient_gemms(&plan, l, MAX_GEMM_PROBLEMS);
                cycles += gemm_cycles(&plan, &p);
            }
            if (cycles >= fewest) continue;
            fewest = cycles;
            *best = plan;
        }
    }
}

/* A round trip's repeated loss costs nothing while each block has an SM to itself. It also beats
 * strips that start from the sums of the layer below, with as many kernels. Validation takes the
 * plain loss GEMM, which must leave the same parts of the loss. */
static void choose_round_trip(LayersPlan *best) {
    const int layers = best->net->layers;
    const bool short_strips = best->strips.layers == 2 && best->strips.splits == 1;
    if (layers == 1 || !is_usual_loss(best->loss) || (best->strips.layers && !short_strips)) return;
    LayersPlan plan = *best;
    plan.strips = (StripPlan){.lowest = layers};
    plan.round_trip = true;
    const GemmArgs top = forward_gemm(&plan, layers - 1);
    if (top.op == GEMM_LOSS && top.splits == 1 && top.problem[0].columns <= TILE &&
        round_trip_gemm(&plan).work_tiles <= plan.card.sms / plan.seats)
        *best = plan;
}

static LayersPlan best_plan(const Plan *run, const Card *card, int seats, bool gathers) {
    LayersPlan plan = {.net = &run->net,
                       .card = *card,
                       .loss = run->objective.loss,
                       .seats = seats,
                       .rows = ceil_div(run->micro_batch, TILE) * TILE,
                       .gathers = gathers,
                       .strips = {.lowest = run->net.layers}};
    choose_strips(&plan, run);
    choose_round_trip(&plan);
    choose_gradient(&plan);
    return plan;
}

/* A copy of the batch, written once and read twice, can be most of a step. Gathering the rows in
 * each GEMM instead pays when the inputs are many, and few blocks need each of them. */
static bool worth_gathering(const LayersPlan *copying) {
    enum { MANY_ROWS = 4096, MANY_VALUES = 1 << 22, WIDE = 4 * TILE };
    const Layer *first = &copying->net->layer[0];
    /* All gradients share a block shape, so the other layers' would lose their large blocks. */
    const bool mostly_others =
        2 * (size_t)first->in_pad * (size_t)first->out_pad < copying->net->size;
    if (copying->gradient_shape == BLOCK_LARGE && mostly_others) return false;
    return copying->rows >= MANY_ROWS && (int64_t)copying->rows * first->in_pad >= MANY_VALUES &&
           first->out_pad <= WIDE && first->in_pad >= max_int(WIDE, 2 * first->out_pad);
}

LayersPlan plan_layers(const Plan *run, const Card *card, int seats) {
    const LayersPlan copying = best_plan(run, card, seats, false);
    return worth_gathering(&copying) ? best_plan(run, card, seats, true) : copying;
}

/* cuBLASLt's larger tiles need less of shared memory's bandwidth than our mma.sync does. Against
 * that, the general path launches more kernels, and its activations make more trips to memory. */
bool blas_is_faster(const Plan *run, const Card *card) {
    const double gain_per_weight = 2.5e-3, loss_per_unit = 0.5, loss_per_layer = 14000; /* cycles */
    const double weights = (double)run->net.first_bias;
    const double units = (double)run->net.size - weights + run->net.layer[0].in_pad / 2.0;
    const double gain = (gain_per_weight * weights - loss_per_unit * units) * run->micro_batch;
    return !has_wgmma(card) && gain / card->sms > loss_per_layer * run->net.layers;
}
