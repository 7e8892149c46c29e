/* The layers path, for middle-sized and wide nets: a short chain of our own matrix products, each
 * finishing its layer's element-wise work in registers and starting while the last one ends. */
#include "kernels/cuda/context.h"
#include "kernels/cuda/hopper/product.h"

#include <string.h>

typedef struct {
    void *input[MAX_LAYERS]; /* in tiles, like the deltas */
    void *delta[MAX_LAYERS]; /* holds a hidden layer's slope until the backward pass */
    char weights[MAX_LAYERS][sizeof(CUtensorMap)]; /* as bytes: calloc does not align a map */
    float *outputs;                                /* when there are more than TILE */
    float *partials;                               /* [splits, net.size] when splits > 1 */
    BlockShape gradient_shape;
    int splits;
    bool loss_goes_below; /* the loss's kernel also finds the last hidden layer's delta */
    LossParts losses;
    SquareParts squares;
} Layers;

static void add_product(Products *p, Product product) {
    const int down = block_down(p->shape) * block_cluster(p->shape) * TILE;
    product.first_task = p->tasks;
    product.tasks_across = ceil_div(product.columns, (int64_t)block_across(p->shape) * TILE);
    p->tasks += ceil_div(product.rows, down) * product.tasks_across;
    p->product[p->count++] = product;
}

/* An H100's. No figure comes from the card in hand, so the order of sums follows from the shape. */
enum { SMS = 132 };

/* A model of an SM, in cycles. Small blocks wait for L2, large ones for the tensor cores. */
static int64_t estimate(BlockShape shape, int tasks, int depth, int splits) {
    static const int64_t per_stage[] = {360, 720, 1080};
    static const int64_t per_task[] = {700, 2000, 8000};
    const int rounds = ceil_div((int64_t)tasks * splits * block_cluster(shape), SMS);
    return rounds * (ceil_div(ceil_div(depth, TILE), splits) * per_stage[shape] + per_task[shape]);
}

static Products single_product(Job job, Product product) {
    Products best = {0};
    for (BlockShape shape = 0; shape < (job == JOB_LOSS ? 1 : BLOCK_SHAPES); shape++) {
        Products p = {.job = job, .shape = shape, .splits = 1};
        add_product(&p, product);
        if (!best.count || estimate(shape, p.tasks, product.depth, 1) <
                               estimate(best.shape, best.tasks, product.depth, 1))
            best = p;
    }
    return best;
}

/* The weight gradients of up to `most` layers from `first` on. The kernel before them writes the
 * first layer's delta, and the second's too if it is the loss's. The other layers run beside it. */
static Products gradient_products(const Cuda *cuda, BlockShape shape, int first, int most) {
    const Layers *own = cuda->own;
    const Plan *plan = &cuda->backend.plan;
    Products p = {.job = JOB_GRADIENT, .shape = shape, .layer = first, .splits = own->splits};
    for (int l = first; l < plan->net.layers && p.count < most; l++) {
        const Layer *layer = &plan->net.layer[l];
        const bool settled = l > first && (l > 1 || plan->net.layers > 2);
        add_product(&p, (Product){.a = own->delta[l],
                                  .b = own->input[l],
                                  .rows = layer->out_pad,
                                  .columns = layer->in_pad,
                                  .depth = plan->micro_batch,
                                  .floats_at = layer->weight,
                                  .bias_at = layer->bias,
                                  .settled = settled});
    }
    return p;
}

/* Splitting the batch fills the card when the gradient has few tiles, for one more kernel. */
static void plan_gradient(Cuda *cuda) {
    enum { MAX_SPLITS = 264, SUM_KERNEL_CYCLES = 3500, FLOATS_PER_CYCLE = 400 };
    Layers *own = cuda->own;
    const Plan *plan = &cuda->backend.plan;
    const int most = min_int(MAX_SPLITS, ceil_div(plan->micro_batch, TILE));
    int64_t best = INT64_MAX;
    for (BlockShape shape = 0; shape < BLOCK_SHAPES; shape++) {
        for (int splits = 1; splits <= most; splits++) {
            int64_t cycles = splits == 1 ? 0
                                         : SUM_KERNEL_CYCLES +
                                               (int64_t)plan->net.size * splits / FLOATS_PER_CYCLE;
            for (int l = 0; l < plan->net.layers; l += MAX_PRODUCTS)
                cycles += estimate(shape, gradient_products(cuda, shape, l, MAX_PRODUCTS).tasks,
                                   plan->micro_batch, splits);
            if (cycles >= best) continue;
            best = cycles;
            own->gradient_shape = shape;
            own->splits = splits;
        }
    }
}

static void queue_products(Cuda *cuda, Products *p, Pass pass) {
    const Layers *own = cuda->own;
    p->batch = cuda_batch(cuda, pass);
    p->units = cuda_units(cuda, pass.split);
    p->objective = cuda_objective(cuda, pass.split);
    p->stalled = &cuda->pinned->stalled;
    CUtensorMap weights;
    memcpy(&weights, own->weights[p->layer], sizeof weights);
    cuda_check(cuda, launch_products(cuda->queue, p, &weights));
}

static Matrix tiles(const Cuda *cuda, void *data, int width) {
    return (Matrix){data, ceil_div(cuda->backend.plan.micro_batch, TILE) * TILE, width,
                    FORMAT_BF16_TILES};
}

static Matrix first_input(const Cuda *cuda) {
    const Layers *own = cuda->own;
    return tiles(cuda, own->input[0], cuda->backend.plan.net.layer[0].in_pad);
}

static void gather(Backend *backend, Pass pass) {
    Cuda *cuda = cuda_of(backend);
    cuda_check(cuda, launch_gather(cuda->queue, first_input(cuda), cuda_batch(cuda, pass)));
}

/* The last layer's ends in the loss. */
static void forward(Backend *backend, Pass pass, int l) {
    Cuda *cuda = cuda_of(backend);
    const Layers *own = cuda->own;
    const Net *net = &cuda->backend.plan.net;
    const Layer *layer = &net->layer[l];
    const Matrix delta = tiles(cuda, own->delta[l], layer->out_pad);
    const Job job = l < net->layers - 1 ? JOB_FORWARD : own->outputs ? JOB_OUTPUTS : JOB_LOSS;
    const bool training = pass.split == SPLIT_TRAIN;
    const bool goes_below = job == JOB_LOSS && training && own->loss_goes_below;
    Products p =
        single_product(job, (Product){.a = own->input[l],
                                      .rows = delta.rows,
                                      .columns = goes_below ? layer->in_pad : layer->out_pad,
                                      .depth = layer->in_pad});
    p.layer = l;
    p.bias = cuda->state[STATE_PARAMS] + layer->bias;
    p.out = job == JOB_FORWARD ? own->input[l + 1] : goes_below ? own->delta[l - 1] : NULL;
    p.delta = training ? delta.data : NULL;
    p.floats = own->outputs;
    p.losses = own->losses.part;
    queue_products(cuda, &p, pass);
    if (job == JOB_OUTPUTS)
        cuda_check(cuda, launch_loss(cuda->queue, delta, p.losses, p.floats, p.bias, p.objective,
                                     p.batch));
}

static void loss(Backend *backend, Pass pass) {
    Cuda *cuda = cuda_of(backend);
    cuda_finish_pass(cuda, pass, ((const Layers *)cuda->own)->losses);
}

static void delta_below(Cuda *cuda, Pass pass, int l) {
    const Layers *own = cuda->own;
    const Layer *layer = &cuda->backend.plan.net.layer[l];
    if (own->loss_goes_below && l == cuda->backend.plan.net.layers - 1) return;
    Products p = single_product(JOB_BACKWARD, (Product){.a = own->delta[l],
                                                        .rows = first_input(cuda).rows,
                                                        .columns = layer->in_pad,
                                                        .depth = layer->out_pad});
    p.layer = l;
    p.out = own->delta[l - 1];
    queue_products(cuda, &p, pass);
}

/* Leaves the whole gradient in the pass's slot and its squares in `squares`. */
static void all_gradients(Cuda *cuda, Pass pass) {
    const Layers *own = cuda->own;
    const Net *net = &cuda->backend.plan.net;
    float *slot = cuda_slot(&cuda->backend, pass.slot);
    double *squares = own->squares.part;
    for (int l = 0; l < net->layers; l += MAX_PRODUCTS) {
        Products p = gradient_products(cuda, own->gradient_shape, l, MAX_PRODUCTS);
        p.floats = own->partials ? own->partials : slot;
        p.split_stride = net->size;
        if (!own->partials) {
            p.squares = squares;
            squares += gradient_square_parts(&p);
        }
        queue_products(cuda, &p, pass);
    }
    if (own->partials)
        cuda_check(cuda,
                   launch_sum(cuda->queue, slot, squares, own->partials, net->size, own->splits));
}

/* One launch for all layers fills the card better, so the gradients wait unless asked for. */
static void backward(Backend *backend, Pass pass, int l) {
    Cuda *cuda = cuda_of(backend);
    if (backend->layer_by_layer) {
        Products p = gradient_products(cuda, ((const Layers *)cuda->own)->gradient_shape, l, 1);
        p.floats = cuda_slot(backend, pass.slot);
        queue_products(cuda, &p, pass);
    }
    if (l > 0) delta_below(cuda, pass, l);
    if (l == 0 && !backend->layer_by_layer) all_gradients(cuda, pass);
}

/* Within a graph, each step's update also gathers the rows of the next. */
static void whole_step(Cuda *cuda) {
    const Layers *own = cuda->own;
    const Pass pass = {SPLIT_TRAIN, 0, 0};
    Batch batch = cuda_batch(cuda, pass);
    const int layers = cuda->backend.plan.net.layers;
    if (batch.step.ahead == 0) gather(&cuda->backend, pass);
    for (int l = 0; l < layers; l++) forward(&cuda->backend, pass, l);
    for (int l = layers - 1; l > 0; l--) delta_below(cuda, pass, l);
    all_gradients(cuda, pass);
    const Matrix next = ++batch.step.ahead < cuda->graph_steps ? first_input(cuda) : (Matrix){0};
    cuda_check(cuda, launch_update(cuda->queue, cuda_update(cuda, own->squares, own->losses), next,
                                   batch));
}

static size_t tile_bytes(const Cuda *cuda, int width) {
    return (size_t)(first_input(cuda).rows / TILE) * (size_t)ceil_div(width, TILE) * TILE_BYTES;
}

static void allocate(Cuda *cuda) {
    Layers *own = cuda->own;
    const Net *net = &cuda->backend.plan.net;
    const int last = net->layers - 1;
    /* The products write whole tiles. The gather and the loss leave the padding as it is. */
    for (int l = 0; l <= last; l++) {
        own->input[l] =
            (l == 0 ? cuda_zeros : cuda_scratch)(cuda, tile_bytes(cuda, net->layer[l].in_pad));
        own->delta[l] =
            (l == last ? cuda_zeros : cuda_scratch)(cuda, tile_bytes(cuda, net->layer[l].out_pad));
    }
    const Matrix delta = tiles(cuda, NULL, net->layer[last].out_pad);
    if (delta.width > TILE)
        own->outputs = cuda_scratch(cuda, (size_t)delta.rows * (size_t)delta.width * sizeof(float));
    own->losses.count = delta.width > TILE ? loss_parts(delta) : delta.rows / TILE * 4;
    own->losses.part = cuda_scratch(cuda, (size_t)own->losses.count * sizeof(LossPart));

    if (own->splits > 1) {
        own->partials = cuda_scratch(cuda, (size_t)own->splits * net->size * sizeof(float));
        own->squares.count = sum_parts(net->size, own->splits);
    }
    for (int l = 0; own->splits == 1 && l <= last; l += MAX_PRODUCTS) {
        const Products p = gradient_products(cuda, own->gradient_shape, l, MAX_PRODUCTS);
        own->squares.count += gradient_square_parts(&p);
    }
    own->squares.part = cuda_scratch(cuda, (size_t)own->squares.count * sizeof(double));
}

static Status open_layers(Cuda *cuda) {
    Layers *own = cuda->own;
    const Net *net = &cuda->backend.plan.net;
    plan_gradient(cuda);
    allocate(cuda);
    TRY(cuda_allocated(cuda));
    /* Each block of a row then reads the whole row, which pays only while that is little. */
    const int64_t across = ceil_div(net->layer[net->layers - 1].in_pad, TILE);
    const int64_t tiles_read = first_input(cuda).rows / TILE * across * across;
    own->loss_goes_below = net->layers > 1 && !own->outputs && tiles_read <= 2L * SMS;
    for (int l = 0; l < net->layers; l++) {
        CUtensorMap map;
        uint16_t *weights = (uint16_t *)cuda->bf16_params + net->layer[l].weight;
        TRY(cuda_check(cuda, describe_weights(&map, weights, &net->layer[l])));
        memcpy(own->weights[l], &map, sizeof map);
    }
    Backend *backend = &cuda->backend;
    backend->ops.gather = gather;
    backend->ops.forward = forward;
    backend->ops.loss = loss;
    backend->ops.backward = backward;
    backend->layer_by_layer = backend->plan.layer_by_layer && own->splits == 1;
    cuda->whole_step = whole_step;
    return STATUS_OK;
}

static const char *declines(const Cuda *cuda, bool forced) {
    (void)cuda, (void)forced;
    return NULL;
}

const Path layers_path = {"layers", declines, open_layers, NULL, sizeof(Layers)};
