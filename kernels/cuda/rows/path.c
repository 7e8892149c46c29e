/* The rows path, for nets that fit in shared memory. A step is the rows kernel for each segment,
 * the sum of the blocks' partial gradients, and the update. */
#include "kernels/cuda/rows/path.h"

#include "kernels/cuda/runtime/memory.h"
#include "kernels/cuda/runtime/seats.h"
#include "kernels/cuda/runtime/slots.h"

/* Two row consumers hide each other's latency, but only pay once every block has a tile. */
const char *rows_plan_for(RowsPlan *plan, const Cuda *cuda, int blocks) {
    const Plan *run = &cuda->backend.plan;
    const Card *card = &cuda->queue.card;
    const char *why = lay_out_rows(plan, run, card, 1);
    RowsPlan doubled;
    if (!why && rows_tiles(cuda) > blocks && !lay_out_rows(&doubled, run, card, 2) &&
        doubled.segments == plan->segments)
        *plan = doubled;
    return why;
}

/* The fewest blocks that finish as soon as `most` would. */
int rows_useful_blocks(const RowsPlan *plan, const Cuda *cuda, int most) {
    const int turns = ceil_div(rows_tiles(cuda), plan->row_consumers);
    return ceil_div(turns, ceil_div(turns, most));
}

/* A long pass takes every SM, though that leaves some a turn short: those blocks then store their
 * gradients while the others work. */
static int count_blocks(const RowsPlan *plan, const Cuda *cuda) {
    enum { MANY_TURNS = 8 };
    const int most = cuda_seat_sms(cuda);
    const bool is_long = rows_tiles(cuda) > (MANY_TURNS - 1) * plan->row_consumers * most;
    return is_long ? most : rows_useful_blocks(plan, cuda, most);
}

RowsArgs rows_args(const Cuda *cuda, const RowsPlan *plan, Pass pass, int segment) {
    RowsArgs args = {.net = plan->net,
                     .segment = plan->segment[segment],
                     .row_consumers = plan->row_consumers,
                     .batch = cuda_batch(cuda, pass),
                     .units = cuda_units(cuda, pass.split),
                     .objective = cuda_objective(cuda, pass.split),
                     .bf16_params = cuda->bf16_params,
                     .params = cuda->state[STATE_PARAMS]};
    if (pass.split != SPLIT_TRAIN) args.segment.wgrad_tiles = 0;
    return args;
}

/* Returns the squares of a training pass's gradient. */
static SquareParts queue_segments(Cuda *cuda, Pass pass) {
    const RowsPath *own = cuda->own;
    const size_t size = cuda->backend.plan.net.size;
    const int blocks = own->blocks;
    const bool training = pass.split == SPLIT_TRAIN;
    /* With one block to a seat, that block's gradient needs no sum. */
    const bool whole = blocks == 1 && cuda->backend.seats > 1;
    const int warps = 4 * own->plan.net.width / TILE;
    float *slot = cuda_slot(&cuda->backend, pass.slot);
    for (int segment = 0; segment < (training ? own->plan.segments : 1); segment++) {
        RowsArgs args = rows_args(cuda, &own->plan, pass, segment);
        args.boundary_delta = own->boundary_delta;
        cuda_check(cuda, launch_rows(cuda->queue, &args, blocks * (1 + pass.beside),
                                     whole ? slot : own->partials,
                                     whole ? cuda->squares + (size_t)segment * warps : NULL,
                                     own->losses.part));
    }
    if (whole) return (SquareParts){cuda->squares, own->plan.segments * warps};
    if (training)
        cuda_check(cuda, launch_sum(cuda->queue, slot, pass.beside ? NULL : cuda->squares,
                                    own->partials, size, blocks, pass.beside));
    return (SquareParts){cuda->squares, sum_parts(size, blocks)};
}

static void fused_pass(Backend *backend, Pass pass) {
    Cuda *cuda = cuda_of(backend);
    queue_segments(cuda, pass);
    cuda_finish_pass(cuda, pass, ((const RowsPath *)cuda->own)->losses);
}

static void whole_step(Cuda *cuda) {
    const RowsPath *own = cuda->own;
    const SquareParts squares = queue_segments(cuda, (Pass){.split = SPLIT_TRAIN});
    cuda_queue_update(cuda, cuda_update(cuda, squares, own->losses), false);
}

Status rows_open(Cuda *cuda) {
    RowsPath *own = cuda->own;
    (void)rows_plan_for(&own->plan, cuda, cuda_seat_sms(cuda));
    own->blocks = count_blocks(&own->plan, cuda);
    /* Blocks that loop over tiles would stray into a neighbour's rows, and fill the card anyway. */
    const bool one_turn = own->blocks * own->plan.row_consumers == rows_tiles(cuda);
    const size_t parts = one_turn ? cuda_side_by_side(cuda, own->blocks) : 1;
    const size_t rows = (parts * rows_tiles(cuda) + own->plan.row_consumers - 1) * TILE;
    if (own->plan.segments > 1)
        own->boundary_delta = cuda_scratch(cuda, rows * (size_t)own->plan.net.width * 2);
    own->partials =
        cuda_scratch(cuda, parts * own->blocks * cuda->backend.plan.net.size * sizeof(float));
    own->losses.count = 4 * own->blocks * own->plan.row_consumers;
    own->losses.part = cuda_scratch(cuda, parts * own->losses.count * sizeof(LossPart));
    cuda->backend.ops.fused_pass = fused_pass;
    cuda->whole_step = whole_step;
    return cuda_allocated(cuda);
}

static const char *rows_declines(const Cuda *cuda, bool forced) {
    RowsPlan plan;
    const char *why = rows_plan_for(&plan, cuda, cuda_seat_sms(cuda));
    if (why || forced) return why;
    /* The layers path is faster until each SM gets this many tiles. */
    const int tiles_each = plan.segments - 1 + (plan.net.width > TILE) + (cuda->backend.seats > 1);
    const bool few = rows_tiles(cuda) <= tiles_each * cuda_seat_sms(cuda);
    return few ? "the batch is too small for a net of this size" : NULL;
}

const Path rows_path = {rows_declines, rows_open, NULL, sizeof(RowsPath), cuda_seats};
