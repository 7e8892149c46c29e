/* The tiles path, which trains with one persistent kernel and validates as the layers path does. */
#include "kernels/cuda/layers/path.h"
#include "kernels/cuda/runtime/memory.h"
#include "kernels/cuda/runtime/seats.h"
#include "kernels/cuda/runtime/steps.h"
#include "kernels/cuda/tiles/tiles.h"

typedef struct {
    LayersPath layers;
    TilesArgs args;
    size_t signal_bytes; /* the counters, and the squares after them */
} TilesPath;

static int patches_of(const TiledLayer *layer, int patch_down) {
    return ceil_div(layer->down, patch_down) * ceil_div(layer->across, OWNERS / patch_down);
}

/* Each layer takes the patch that needs the fewest blocks; in a tie the square, which loads least.
 */
static TiledNet tile_net(const Plan *plan) {
    TiledNet net = {min_int(plan->net.layers, TILES_MAX_LAYERS), ceil_div(plan->batch, TILE),
                    .owning_blocks = 0};
    for (int l = 0; l < net.layers; l++) {
        const Layer *shape = &plan->net.layer[l];
        TiledLayer *layer = &net.layer[l];
        *layer = (TiledLayer){*shape, ceil_div(shape->out_pad, TILE), ceil_div(shape->in_pad, TILE),
                              .patch_down = 2, .first_block = net.owning_blocks};
        for (int down = 1; down <= OWNERS; down *= 2)
            if (patches_of(layer, down) < patches_of(layer, layer->patch_down))
                layer->patch_down = down;
        layer->patches_across = ceil_div(layer->across, OWNERS / layer->patch_down);
        net.owning_blocks += patches_of(layer, layer->patch_down);
    }
    return net;
}

static int tiles_seats(const Cuda *cuda) {
    const Plan *plan = &cuda->backend.plan;
    return even_seats(plan->members, cuda->queue.card.sms / tile_net(plan).owning_blocks);
}

/* Blocks beyond the owners' still share out the phases. The bits do not depend on their number. */
static int blocks_for(const Cuda *cuda, const TiledNet *net) {
    int widest = 0;
    for (int l = 0; l < net->layers - 1; l++) widest = max_int(widest, net->layer[l].down);
    const int useful = min_int(cuda->queue.card.sms / cuda->backend.seats, widest * net->row_tiles);
    return max_int(net->owning_blocks, max_int(useful, 1));
}

static void queue_tiles(Cuda *cuda, int n, const void *context) {
    (void)context;
    const TilesPath *own = cuda->own;
    const int seats = cuda->backend.seats;
    TilesArgs args = own->args;
    args.steps = n;
    args.batch = cuda_batch(cuda, (Pass){.split = SPLIT_TRAIN});
    args.units = cuda_units(cuda, SPLIT_TRAIN);
    args.objective = cuda_objective(cuda, SPLIT_TRAIN);
    args.update = cuda_update(cuda, (SquareParts){0}, own->args.update.losses);
    args.stalled = &cuda->pinned->stalled;
    cuda_fill_seats(cuda, args.counters, 0, own->signal_bytes);
    cuda_check(cuda, launch_tiles(cuda->queue, &args, blocks_for(cuda, &args.net)));
    cuda_check(cuda,
               launch_advance((Queue){.stream = cuda->queue.stream}, cuda->cursor, n * seats));
}

static Status tiles_steps(Backend *backend, const Step *steps, StepResult *results, int n) {
    return cuda_run_queued(cuda_of(backend), SPLIT_TRAIN, steps, results, n, queue_tiles, NULL);
}

static Status open_tiles(Cuda *cuda) {
    TilesPath *own = cuda->own;
    TRY(layers_path.open(cuda));
    TilesArgs *args = &own->args;
    TiledNet *net = &args->net;
    *net = tile_net(&cuda->backend.plan);
    for (int l = 0; l < net->layers; l++) {
        TiledLayer *layer = &net->layer[l];
        layer->input = own->layers.input[l];
        layer->delta = own->layers.delta[l];
        layer->weights = cuda_zeros(cuda, (size_t)layer->down * layer->across * TILE_BYTES);
    }
    args->spare_input =
        cuda_scratch(cuda, (size_t)net->row_tiles * net->layer[0].across * TILE_BYTES);
    const size_t records = 2 * (size_t)net->row_tiles * TILE;
    args->targets =
        cuda_scratch(cuda, records * target_stride(&cuda->backend.plan.objective) * sizeof(float));
    args->update.losses.part = cuda_scratch(cuda, 4 * (size_t)net->row_tiles * sizeof(LossPart));
    const size_t words = (size_t)tiles_counters(net) * COUNTER_WORDS;
    own->signal_bytes = words * sizeof *args->counters +
                        (size_t)net->owning_blocks * OWNERS * 4 * sizeof *args->squares;
    args->counters = cuda_scratch(cuda, own->signal_bytes);
    TRY(cuda_allocated(cuda));
    args->squares = (void *)(args->counters + words);
    cuda->backend.ops.fused_steps = tiles_steps;
    return STATUS_OK;
}

/* These two estimate a step of all the members. They are fitted to an H100's timings. A turn of
 * this path is bound by latency, and so costs the same for any number of seats. */
static double tiles_microseconds(const Cuda *cuda, const TiledNet *net) {
    const int blocks = blocks_for(cuda, net);
    double turn = 5 + 0.7 * net->row_tiles;
    for (int l = 0; l < net->layers - 1; l++) {
        const TiledLayer *layer = &net->layer[l], *above = layer + 1;
        const int stages = layer->across + (l + 2 < net->layers ? above->down : above->across);
        turn += 2.6 + ceil_div((int64_t)net->row_tiles * layer->down, blocks) * (2 + 0.2 * stages);
    }
    return turn * ceil_div(cuda->backend.plan.members, cuda->backend.seats);
}

/* The layers path is bound by the state's traffic, which is cheaper while it all fits in L2. */
static double layers_microseconds(const Plan *plan, const TiledNet *net) {
    enum { CACHED_PARAMS = 1300000 };
    const double params = (double)plan->members * (double)plan->net.size;
    double each = 13e-6 * (double)plan->net.size;
    for (int l = 0; l < net->layers; l++)
        each += 5.5e-3 * net->row_tiles * net->layer[l].down * net->layer[l].across;
    return 7 + 1.5 * net->layers + plan->members * each * (params < CACHED_PARAMS ? 0.75 : 1);
}

static const char *tiles_declines(const Cuda *cuda, bool forced) {
    const Plan *plan = &cuda->backend.plan;
    const Net *net = &plan->net;
    if (!has_wgmma(&cuda->queue.card)) return forced ? "it needs an H100 or H200" : "";
    if (!forced && plan->members < 2) return ""; /* a lone net has the whole card to spread over */
    if (plan->micro_batch < plan->batch) return "it takes no micro-batches";
    if (plan->batch > TILES_MAX_ROWS) return "the batch is over 1024";
    if (net->layers < 2 || net->layers > TILES_MAX_LAYERS) return "it takes 2 to 8 layers";
    if (net->layer[net->layers - 1].out > TILE) return "more than 64 outputs";
    const TiledNet tiled = tile_net(plan);
    if (tiled.owning_blocks > cuda->queue.card.sms) return "the state does not fit on the chip";
    const bool pays = tiles_microseconds(cuda, &tiled) < layers_microseconds(plan, &tiled);
    return forced || pays ? NULL : "too little state to pay for the exchanges";
}

const Path tiles_path = {tiles_declines, open_tiles, NULL, sizeof(TilesPath), tiles_seats};
