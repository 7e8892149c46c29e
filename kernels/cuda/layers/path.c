/* The layers path, for middle-sized and wide nets. A step is a short chain of our own GEMMs, each
 * of which does its layer's element-wise work in its epilogue and, through PDL, starts while the
 * last one ends. Where it pays, the strips kernel replaces the top of the chain. Each arrow is a
 * kernel, and each name is in global memory.
 *
 *   input[0] --GEMM--> input[1] --GEMM--> input[2] --+
 *                                                    | strips, or the loss GEMM
 *            delta[0] <--GEMM-- delta[1] <--GEMM-- delta[2]
 *
 *   all inputs and deltas --grouped GEMM--> gradient --update--> weights, and the next input[0]
 */
#include "kernels/cuda/layers/path.h"
#include "kernels/cuda/runtime/memory.h"
#include "kernels/cuda/runtime/seats.h"
#include "kernels/cuda/runtime/slots.h"

#include <string.h>

static void queue_gemm(Cuda *cuda, GemmArgs *p, Pass pass) {
    const LayersPath *own = cuda->own;
    p->batch = cuda_batch(cuda, pass);
    p->units = cuda_units(cuda, pass.split);
    p->objective = cuda_objective(cuda, pass.split);
    p->split_sums = own->split_sums;
    p->arrivals = own->arrivals;
    p->stalled = &cuda->pinned->stalled;
    WeightsMap weights;
    memcpy(&weights, own->weights[p->layer], sizeof weights);
    const GemmArgs all = side_by_side(*p, 1 + pass.beside);
    cuda_check(cuda, launch_gemm(cuda->queue, &all, &weights));
}

static DeviceMatrix last_delta(const LayersPath *own) {
    const int last = own->plan.net->layers - 1;
    return (DeviceMatrix){own->delta[last], own->plan.rows, own->plan.net->layer[last].out_pad,
                          FORMAT_BF16_TILES};
}

static size_t sums_in(const LayersPath *own, int l) {
    return (size_t)own->parts * (size_t)own->plan.rows * (size_t)own->plan.net->layer[l].out_pad;
}

static float *biases(const Cuda *cuda, int l) {
    return cuda->state[STATE_PARAMS] + cuda->backend.plan.net.layer[l].bias;
}

static size_t tile_bytes(const LayersPath *own, int width) {
    return (size_t)(own->plan.rows / TILE) * (size_t)ceil_div(width, TILE) * TILE_BYTES;
}

static void gather(Backend *backend, Pass pass) {
    const LayersPath *own = cuda_of(backend)->own;
    const DeviceMatrix x = {own->input[0], own->plan.rows * (1 + pass.beside),
                            own->plan.net->layer[0].in_pad, FORMAT_BF16_TILES};
    if (!own->plan.gathers) cuda_gather(cuda_of(backend), pass, x);
}

/* One launch for each micro-batch, since the kernel's order of sums follows from its rows. */
static void separate_loss(Cuda *cuda, Pass pass, const GemmArgs *p) {
    const LayersPath *own = cuda->own;
    for (int i = 0; i <= pass.beside; i++) {
        DeviceMatrix delta = last_delta(own);
        delta.data = (char *)delta.data + i * tile_bytes(own, delta.width);
        const Pass one = {.split = pass.split, .offset = pass.offset + i * delta.rows};
        cuda_check(cuda, launch_loss(cuda->queue, delta, p->losses + (size_t)i * own->losses.count,
                                     p->floats + (size_t)i * delta.rows * delta.width, p->bias,
                                     p->objective, cuda_batch(cuda, one)));
    }
}

static void through_strips(Cuda *cuda, Pass pass) {
    const LayersPath *own = cuda->own;
    const StripPlan *plan = &own->plan.strips;
    StripArgs strips = {.plan = *plan,
                        .count = own->plan.rows / plan->rows * (1 + pass.beside),
                        .sums = own->outputs,
                        .split_stride = sums_in(own, plan->lowest),
                        .biases = biases(cuda, plan->lowest),
                        .losses = own->losses.part,
                        .training = pass.split == SPLIT_TRAIN,
                        .batch = cuda_batch(cuda, pass),
                        .units = cuda_units(cuda, pass.split),
                        .objective = cuda_objective(cuda, pass.split),
                        .stalled = &cuda->pinned->stalled};
    for (int i = 0; i < plan->layers; i++) {
        memcpy(&strips.weights[i], own->weights[plan->lowest + i], sizeof(WeightsMap));
        strips.input[i] = own->input[plan->lowest + i];
        strips.delta[i] = own->delta[plan->lowest + i];
    }
    cuda_check(cuda, launch_strips(cuda->queue, &strips));
}

/* The last layer's forward pass includes the loss. */
static void forward(Backend *backend, Pass pass, int l) {
    Cuda *cuda = cuda_of(backend);
    const LayersPath *own = cuda->own;
    const bool goes_back =
        own->plan.round_trip && l == own->plan.net->layers - 1 && pass.split == SPLIT_TRAIN;
    GemmArgs p = goes_back ? round_trip_gemm(&own->plan) : forward_gemm(&own->plan, l);
    if (p.count) {
        p.problem[0].a = own->input[l];
        p.bias = biases(cuda, l);
        p.out = p.op == GEMM_FORWARD ? own->input[l + 1] : goes_back ? own->delta[l - 1] : NULL;
        p.delta = pass.split == SPLIT_TRAIN ? own->delta[l] : NULL;
        p.floats = own->outputs;
        p.split_stride = sums_in(own, l);
        p.losses = own->losses.part;
        queue_gemm(cuda, &p, pass);
    }
    if (l == own->plan.strips.lowest)
        through_strips(cuda, pass);
    else if (p.op == GEMM_OUTPUTS)
        separate_loss(cuda, pass, &p);
}

static void loss(Backend *backend, Pass pass) {
    Cuda *cuda = cuda_of(backend);
    cuda_finish_pass(cuda, pass, ((const LayersPath *)cuda->own)->losses);
}

static void delta_below(Cuda *cuda, Pass pass, int l) {
    const LayersPath *own = cuda->own;
    GemmArgs p = backward_gemm(&own->plan, l);
    if (!p.count) return;
    p.problem[0].a = own->delta[l];
    p.out = own->delta[l - 1];
    queue_gemm(cuda, &p, pass);
}

static void queue_gradients(Cuda *cuda, GemmArgs *p, Pass pass) {
    const LayersPath *own = cuda->own;
    for (int i = 0; i < p->count; i++) {
        p->problem[i].a = own->delta[p->layer + i];
        p->problem[i].b = own->input[p->layer + i];
    }
    p->floats = own->partials ? own->partials : cuda_slot(&cuda->backend, pass.slot);
    p->split_stride = own->partials ? own->plan.net->size : slot_size(own->plan.net);
    queue_gemm(cuda, p, pass);
}

/* Leaves each micro-batch's gradient in its slot. `squares` is NULL unless there is just one. */
static void all_gradients(Cuda *cuda, Pass pass, double *squares) {
    const LayersPath *own = cuda->own;
    const Net *net = own->plan.net;
    for (int l = 0; l < net->layers; l += MAX_GEMM_PROBLEMS) {
        GemmArgs p = gradient_gemms(&own->plan, l, MAX_GEMM_PROBLEMS);
        if (squares && !own->partials) {
            p.squares = squares;
            squares += gradient_square_parts(&p);
        }
        queue_gradients(cuda, &p, pass);
    }
    if (own->partials)
        cuda_check(cuda,
                   launch_sum(cuda->queue, cuda_slot(&cuda->backend, pass.slot), squares,
                              own->partials, net->size, own->plan.gradient_splits, pass.beside));
}

/* One launch for all layers fills the card better. So the weight gradients wait for the last delta,
 * unless the plan asks for them layer by layer. */
static void backward(Backend *backend, Pass pass, int l) {
    Cuda *cuda = cuda_of(backend);
    if (backend->layer_by_layer) {
        GemmArgs p = gradient_gemms(&((const LayersPath *)cuda->own)->plan, l, 1);
        queue_gradients(cuda, &p, pass);
    }
    delta_below(cuda, pass, l);
    if (l == 0 && !backend->layer_by_layer) all_gradients(cuda, pass, NULL);
}

static void whole_step(Cuda *cuda) {
    const LayersPath *own = cuda->own;
    const Pass pass = {.split = SPLIT_TRAIN};
    const int layers = own->plan.net->layers;
    gather(&cuda->backend, pass);
    for (int l = 0; l < layers; l++) forward(&cuda->backend, pass, l);
    for (int l = layers - 1; l > 0; l--) delta_below(cuda, pass, l);
    all_gradients(cuda, pass, own->squares.part);
    cuda_queue_update(cuda, cuda_update(cuda, own->squares, own->losses), true);
}

static size_t count_loss_parts(const LayersPath *own) {
    const int rows = own->plan.strips.rows;
    if (rows) return (size_t)(own->plan.rows / rows) * STRIP_LOSS_PARTS(rows);
    const GemmArgs top = forward_gemm(&own->plan, own->plan.net->layers - 1);
    return top.op == GEMM_LOSS ? gemm_loss_parts(&top) : (size_t)loss_parts(last_delta(own));
}

static int split_k_tiles(GemmArgs p) {
    return p.splits > 1 && GEMM_REDUCES_SPLITS(p.op) ? p.work_tiles * p.splits : 0;
}

static void allocate_split_k(Cuda *cuda) {
    LayersPath *own = cuda->own;
    int tiles = 0;
    for (int l = 0; l < own->plan.net->layers; l++)
        tiles = max_int(tiles, max_int(split_k_tiles(forward_gemm(&own->plan, l)),
                                       split_k_tiles(backward_gemm(&own->plan, l))));
    if (!tiles) return;
    tiles *= own->parts;
    own->split_sums = cuda_scratch(cuda, (size_t)tiles * TILE * TILE * sizeof(float));
    own->arrivals = cuda_zeros(cuda, (size_t)tiles * 4 * sizeof(unsigned));
}

static void allocate(Cuda *cuda) {
    LayersPath *own = cuda->own;
    const Net *net = own->plan.net;
    const int last = net->layers - 1, splits = own->plan.gradient_splits;
    const bool strips_read_inputs = own->plan.strips.layers && !own->plan.strips.splits;
    /* Nothing writes the columns that fill up a matrix's last tile. Only the strips read any, and
     * only the first input's, when they do the first GEMM themselves. Those must be zeros. */
    for (int l = 0; l <= last; l++) {
        if (l > 0 || !own->plan.gathers)
            own->input[l] = (l == 0 && strips_read_inputs ? cuda_zeros : cuda_scratch)(
                cuda, own->parts * tile_bytes(own, net->layer[l].in_pad));
        own->delta[l] = cuda_scratch(cuda, own->parts * tile_bytes(own, net->layer[l].out_pad));
        const GemmArgs p = forward_gemm(&own->plan, l);
        if (p.op == GEMM_OUTPUTS)
            own->outputs = cuda_scratch(cuda, (size_t)p.splits * sums_in(own, l) * sizeof(float));
    }
    const size_t parts = count_loss_parts(own);
    own->losses =
        (LossParts){cuda_scratch(cuda, own->parts * parts * sizeof(LossPart)), (int)parts};

    if (splits > 1) {
        own->partials = cuda_scratch(cuda, (size_t)own->parts * splits * net->size * sizeof(float));
        own->squares.count = sum_parts(net->size, splits);
    }
    for (int l = 0; splits == 1 && l <= last; l += MAX_GEMM_PROBLEMS) {
        const GemmArgs p = gradient_gemms(&own->plan, l, MAX_GEMM_PROBLEMS);
        own->squares.count += gradient_square_parts(&p);
    }
    own->squares.part = cuda_scratch(cuda, (size_t)own->squares.count * sizeof(double));
}

static Status open_layers(Cuda *cuda) {
    LayersPath *own = cuda->own;
    const Net *net = &cuda->backend.plan.net;
    own->plan = plan_layers(&cuda->backend.plan, &cuda->queue.card,
                            cuda->backend.seats * cuda_pairing(cuda));
    const int splits = own->plan.gradient_splits;
    own->parts = cuda_side_by_side(cuda, splits > 1 ? splits : 0);
    allocate(cuda);
    allocate_split_k(cuda);
    TRY(cuda_allocated(cuda));
    for (int l = 0; l < net->layers; l++) {
        WeightsMap map;
        uint16_t *weights = (uint16_t *)cuda->bf16_params + net->layer[l].weight;
        TRY(make_weights_map(&map, weights, &net->layer[l], cuda->queue));
        memcpy(own->weights[l], &map, sizeof map);
    }
    Backend *backend = &cuda->backend;
    backend->ops.gather = gather;
    backend->ops.forward = forward;
    backend->ops.loss = loss;
    backend->ops.backward = backward;
    backend->layer_by_layer = backend->plan.layer_by_layer && !own->partials;
    cuda->whole_step = whole_step;
    return STATUS_OK;
}

static const char *declines(const Cuda *cuda, bool forced) {
    const Backend *backend = &cuda->backend;
    const bool slower = !forced && blas_is_faster(&backend->plan, &cuda->queue.card);
    return slower ? "cuBLASLt is faster at GEMMs this large" : NULL;
}

const Path layers_path = {declines, open_layers, NULL, sizeof(LayersPath), cuda_seats};
