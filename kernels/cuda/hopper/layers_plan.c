#include "kernels/cuda/hopper/layers_plan.h"

enum { SMS = 132, KERNEL_CYCLES = 2900, JOIN_CYCLES = 12000, SHARE_CYCLES = 200 };
enum { MOST_TASKS = 1 << 28 }; /* their results would take terabytes, so such a plan never runs */

static void add_product(Products *p, Product product) {
    const int down = BLOCK_DOWN(p->shape) * BLOCK_CLUSTER(p->shape) * TILE;
    product.first_task = p->tasks;
    product.tasks_across = ceil_div(product.columns, (int64_t)BLOCK_ACROSS(p->shape) * TILE);
    const int64_t tasks = (int64_t)ceil_div(product.rows, down) * product.tasks_across;
    p->tasks += tasks < MOST_TASKS ? (int)tasks : MOST_TASKS;
    p->product[p->count++] = product;
}

/* Small blocks wait for L2, large ones for the tensor cores. One with a short ring, or that
 * gathers, waits for memory unless another shares its SM. */
static int64_t product_cycles(const Products *p) {
    static const int64_t per_stage[] = {360, 720, 1080};
    static const int64_t per_task[] = {700, 2000, 8000};
    const int rounds = ceil_div((int64_t)p->tasks * p->splits * BLOCK_CLUSTER(p->shape), SMS);
    const int stages = ceil_div(ceil_div(p->product[0].depth, TILE), p->splits);
    const bool waits = p->shape == BLOCK_MEDIUM || p->product[0].gathers;
    const int64_t lonely = waits && rounds == 1 ? 400 : 0;
    const int64_t join =
        JOB_JOINS(p->job) && p->splits > 1 ? JOIN_CYCLES + p->splits * SHARE_CYCLES : 0;
    return rounds * (stages * (per_stage[p->shape] + lonely) + per_task[p->shape]) + join;
}

static BlockShape largest_block(bool gathers) { return gathers ? BLOCK_MEDIUM : BLOCK_LARGE; }

static int64_t result_tiles(const Products *p) {
    return (int64_t)p->product[0].rows / TILE * ceil_div(p->product[0].columns, TILE);
}

/* A whole kernel, with its results' way through memory. */
static int64_t kernel_cycles(const Products *p) {
    enum { PER_TILE = 800 };
    if (!p->count) return 0;
    return KERNEL_CYCLES + product_cycles(p) + result_tiles(p) * p->splits * PER_TILE / SMS;
}

/* Picks the block shape, and any splits that join. Has no `count` if no shape fits. */
static Products single_product(const LayersPlan *plan, Products launch, Product product) {
    const bool whole_rows = launch.job == JOB_LOSS && plan->loss == LOSS_CROSS_ENTROPY;
    Products best = {0};
    for (BlockShape shape = 0; shape <= largest_block(product.gathers); shape++) {
        Products p = launch;
        p.shape = shape;
        add_product(&p, product);
        if (whole_rows && p.product[0].tasks_across > 1) continue;
        const bool may_join = JOB_JOINS(p.job) && shape == BLOCK_SMALL;
        const int most = may_join ? min_int(SMS / p.tasks, ceil_div(product.depth, TILE)) : 0;
        do {
            if (!best.count || product_cycles(&p) < product_cycles(&best)) best = p;
        } while (++p.splits <= most);
    }
    return best;
}

/* The last layer's product and the loss, which takes a kernel of its own after JOB_OUTPUTS. */
static int64_t top_cycles(const Products *p) {
    enum { PER_TILE = 2000 };
    return kernel_cycles(p) +
           (p->job == JOB_OUTPUTS ? KERNEL_CYCLES + result_tiles(p) * PER_TILE / SMS : 0);
}

static Products top_product(const LayersPlan *plan, Product product) {
    Products launch = {.job = JOB_OUTPUTS, .layer = plan->net->layers - 1, .splits = 1};
    const Products apart = single_product(plan, launch, product);
    launch.job = JOB_LOSS;
    const Products fused = single_product(plan, launch, product);
    return fused.count && top_cycles(&fused) <= top_cycles(&apart) ? fused : apart;
}

Products forward_product(const LayersPlan *plan, int l) {
    const Layer *layer = &plan->net->layer[l];
    const Product product = {.rows = plan->rows,
                             .columns = layer->out_pad,
                             .depth = layer->in_pad,
                             .gathers = l == 0 && plan->gathers};
    if (l == plan->strips.lowest && plan->strips.splits)
        return single_product(
            plan, (Products){.job = JOB_OUTPUTS, .layer = l, .splits = plan->strips.splits},
            product);
    if (l >= plan->strips.lowest) return (Products){0};
    if (l == plan->net->layers - 1) return top_product(plan, product);
    return single_product(plan, (Products){.job = JOB_FORWARD, .layer = l, .splits = 1}, product);
}

Products backward_product(const LayersPlan *plan, int l) {
    const Layer *layer = &plan->net->layer[l];
    const Product product = {.rows = plan->rows, .columns = layer->in_pad, .depth = layer->out_pad};
    if (l == 0 || l > plan->strips.lowest) return (Products){0};
    return single_product(plan, (Products){.job = JOB_BACKWARD, .layer = l, .splits = 1}, product);
}

/* The kernel before these writes only the first layer's delta, unless it is the strips'. */
Products gradient_products(const LayersPlan *plan, int first, int most) {
    Products p = {.job = JOB_GRADIENT,
                  .shape = plan->gradient_shape,
                  .layer = first,
                  .splits = plan->gradient_splits};
    for (int l = first; l < plan->net->layers && p.count < most; l++) {
        const Layer *layer = &plan->net->layer[l];
        add_product(&p, (Product){.rows = layer->out_pad,
                                  .columns = layer->in_pad,
                                  .depth = plan->rows,
                                  .floats_at = layer->weight,
                                  .bias_at = layer->bias,
                                  .gathers = l == 0 && plan->gathers,
                                  .settled = l > first && plan->strips.lowest > 0});
    }
    return p;
}

/* Fitted to timings of random shapes. Every block loads all the weights, through the one L2. */
static int64_t strip_cycles(const StripPlan *strips, int all_rows) {
    enum { PER_LAYER = 1450, PER_TILE = 210, PER_LOAD = 145, PER_ROW = 23, PER_SUM = 18 };
    enum { PER_RESTART = 3000 }; /* only an SM's first block starts beside the previous kernel */
    const int blocks = all_rows / strips->rows;
    int64_t row = (int64_t)strips->splits * strips->layer[0].down * PER_SUM;
    for (int i = 0; i < strips->layers; i++) row += (int64_t)strips->layer[i].down * PER_ROW;
    const int64_t block =
        strips->layers * PER_LAYER + strips->tiles * PER_TILE + strips->rows * row;
    const int64_t loads = (int64_t)blocks * (2 * strips->tiles - strips->slots);
    const int rounds = ceil_div(blocks, SMS);
    return KERNEL_CYCLES + rounds * block + (rounds - 1) * (int64_t)PER_RESTART +
           loads * PER_LOAD / SMS;
}

/* Forward and back, without the gradients. */
static int64_t chain_cycles(const LayersPlan *plan) {
    const int last = plan->net->layers - 1;
    const Products top = forward_product(plan, last);
    int64_t cycles =
        plan->strips.layers ? strip_cycles(&plan->strips, plan->rows) : top_cycles(&top);
    for (int l = 0; l < last; l++) {
        const Products up = forward_product(plan, l), back = backward_product(plan, l + 1);
        cycles += kernel_cycles(&up) + kernel_cycles(&back);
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
                if (!plan_strips(&plan.strips, run, lowest, rows, splits)) continue;
                const int64_t cycles = chain_cycles(&plan);
                if (cycles >= fewest) continue;
                fewest = cycles;
                *best = plan;
            }
        }
    }
}

/* Splitting the batch fills the card when the gradient has few tiles, for one more kernel. */
static void choose_gradient(LayersPlan *best) {
    enum { MAX_SPLITS = 264, SUM_KERNEL_CYCLES = 4500, FLOATS_PER_CYCLE = 600 };
    const Net *net = best->net;
    int64_t fewest = INT64_MAX;
    LayersPlan plan = *best;
    for (plan.gradient_shape = 0; plan.gradient_shape <= largest_block(plan.gathers);
         plan.gradient_shape++) {
        for (int splits = 1; splits <= min_int(MAX_SPLITS, plan.rows / TILE); splits++) {
            plan.gradient_splits = splits;
            int64_t cycles =
                splits == 1 ? 0
                            : SUM_KERNEL_CYCLES + (int64_t)net->size * splits / FLOATS_PER_CYCLE;
            for (int l = 0; l < net->layers; l += MAX_PRODUCTS) {
                const Products p = gradient_products(&plan, l, MAX_PRODUCTS);
                cycles += product_cycles(&p);
            }
            if (cycles >= fewest) continue;
            fewest = cycles;
            *best = plan;
        }
    }
}

static LayersPlan best_plan(const Plan *run, bool gathers) {
    LayersPlan plan = {.net = &run->net,
                       .loss = run->loss,
                       .rows = ceil_div(run->micro_batch, TILE) * TILE,
                       .gathers = gathers,
                       .strips = {.lowest = run->net.layers}};
    choose_strips(&plan, run);
    choose_gradient(&plan);
    return plan;
}

/* A copy of the inputs that is written once and read twice can be most of a step. Gathering them
 * in each product pays when they are many, and few blocks need each of them. */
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

LayersPlan plan_layers(const Plan *run) {
    const LayersPlan copying = best_plan(run, false);
    return worth_gathering(&copying) ? best_plan(run, true) : copying;
}
