/* The CUDA back end's entry: picks a path, allocates the flat arrays, and fills in Ops. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/runtime/caller_rows.h"
#include "kernels/cuda/runtime/feed.h"
#include "kernels/cuda/runtime/graphs.h"
#include "kernels/cuda/runtime/memory.h"
#include "kernels/cuda/runtime/seats.h"
#include "kernels/cuda/runtime/slots.h"
#include "kernels/cuda/runtime/steps.h"

#ifdef WITH_sm90a
#define ON_HOPPER(path) &(path)
#else
#define ON_HOPPER(path) NULL
#endif

/* Fastest first. The choice rests on the shape and the card, never on timing. */
static const Path *const paths[] = {ON_HOPPER(cluster_path), &rows_path, ON_HOPPER(tiles_path),
                                    &layers_path, &general_path};
const char *const cuda_paths[] = {"cluster", "rows", "tiles", "layers", "general", NULL};
_Static_assert(sizeof cuda_paths == sizeof paths + sizeof(void *),
               "a name for each path, in order");

static Status copy(Cuda *cuda, void *to, const void *from, size_t floats) {
    cuda_check(cuda, cudaSetDevice(cuda->backend.plan.gpu));
    cuda_check(cuda, cudaMemcpyAsync(to, from, floats * sizeof(float), cudaMemcpyDefault,
                                     cuda->queue.stream));
    return cuda_check(cuda, cudaStreamSynchronize(cuda->queue.stream));
}

static bool is_moment(State state) { return state == STATE_MEAN || state == STATE_SQUARE; }

/* The device holds a moment's ranges back to back. One of the host's arrays is NULL. */
static Status copy_moment(Cuda *cuda, float *held, const float *from, float *to) {
    const Shard *shard = &cuda->backend.plan.shard;
    for (const Range *r = shard->range; r < shard->range + shard->count; held += r++->count)
        TRY(to ? copy(cuda, to + r->first, held, r->count)
               : copy(cuda, held, from + r->first, r->count));
    return STATUS_OK;
}

static Status write_state(Backend *backend, int seat, State state, const float *from) {
    Cuda *cuda = cuda_of(backend);
    const size_t size = backend->plan.net.size;
    if (state == STATE_KEPT) TRY(cuda_allocate_kept(cuda));
    float *to = cuda_in_seat(cuda, seat, cuda->state[state]);
    TRY(is_moment(state) ? copy_moment(cuda, to, from, NULL) : copy(cuda, to, from, size));
    if (state != STATE_PARAMS || !cuda->bf16_params) return STATUS_OK;
    return cuda_check(cuda, launch_round((Queue){.stream = cuda->queue.stream},
                                         cuda_in_seat(cuda, seat, cuda->bf16_params), to, size));
}

static Status read_state(Backend *backend, int seat, State state, float *to) {
    Cuda *cuda = cuda_of(backend);
    if (state == STATE_KEPT) TRY(cuda_allocate_kept(cuda));
    float *from = cuda_in_seat(cuda, seat, cuda->state[state]);
    TRY(is_moment(state) ? copy_moment(cuda, from, NULL, to)
                         : copy(cuda, to, from, backend->plan.net.size));
    if (is_moment(state) && backend->gather_moments)
        TRY(backend->gather_moments(backend->waiter, to));
    return cuda_check_guards(cuda, seat);
}

static void close_backend(Backend *backend) {
    Cuda *cuda = cuda_of(backend);
    if (cuda->queue.stream) {
        (void)cudaSetDevice(backend->plan.gpu);
        (void)cudaStreamSynchronize(cuda->queue.stream);
        cuda_close_caller_steps(cuda);
        cuda_forget_graphs(cuda);
        if (cuda->own && cuda->path->close) cuda->path->close(cuda);
        cuda_close_staging(cuda);
        cuda_free_all(cuda);
        (void)cudaFreeHost(cuda->pinned);
        for (int i = 0; i < MOST_BRANCHES - 1 && cuda->side_streams[i]; i++)
            (void)cudaStreamDestroy(cuda->side_streams[i]);
        if (cuda->branch_event) (void)cudaEventDestroy(cuda->branch_event);
        (void)cudaStreamDestroy(cuda->queue.stream);
    }
    free(cuda->own);
    free(cuda);
}

static Status find_device(Cuda *cuda) {
    Backend *backend = &cuda->backend;
    Plan *plan = &backend->plan;
    Card *card = &cuda->queue.card;
    TRY(cuda_start(plan->gpu));
    TRY(card_find(card, plan->gpu));
    struct cudaDeviceProp properties;
    TRY(cuda_check(cuda, cudaGetDeviceProperties(&properties, plan->gpu)));
    const int used = snprintf(backend->device, sizeof backend->device, "%.100s", properties.name);
    if (card->imitated)
        (void)snprintf(backend->device + used, sizeof backend->device - used, " imitating sm_%d",
                       card->architecture);
    if (card->instructions > INSTRUCTIONS_SM75 || plan->precision == PRECISION_FP32)
        return STATUS_OK;
    plan->precision = PRECISION_FP32;
    return plan->or_fp32
               ? STATUS_OK
               : fail(STATUS_USAGE, "an sm_75 card has no bf16 or tf32: use --precision fp32");
}

static Status choose_path(Cuda *cuda) {
    Backend *backend = &cuda->backend;
    const char *forced = backend->plan.path;
    const char *for_all = cuda_format(cuda) != FORMAT_BF16 ? "they need bf16"
                          : !fused_kernels_built(&cuda->queue.card)
                              ? "this build's CARDS leave them out"
                              : NULL;
    if (for_all && !forced)
        (void)snprintf(backend->declined, sizeof backend->declined, "fused paths: %s", for_all);
    for (size_t i = 0; cuda_paths[i]; i++) {
        const Path *path = paths[i];
        const char *name = cuda_paths[i];
        if (forced && strcmp(forced, name) != 0) continue;
        if (!path && forced) return fail(STATUS_USAGE, "the path %s needs an H100 or H200", name);
        if (!path) continue;
        backend->seats = path->seats ? path->seats(cuda) : 1;
        const char *why = !path->declines ? NULL : for_all ? for_all : path->declines(cuda, forced);
        if (!why) {
            cuda->path = path;
            backend->path = name;
            return STATUS_OK;
        }
        if (forced) return fail(STATUS_USAGE, "the fused path %s cannot run this: %s", forced, why);
        const size_t used = strlen(backend->declined);
        if (!for_all && *why)
            (void)snprintf(backend->declined + used, sizeof backend->declined - used, "%s%s: %s",
                           used ? "; " : "", name, why);
    }
    return fail(STATUS_USAGE, "a GPU has no path '%s': try cluster, rows, tiles, layers or general",
                forced);
}

/* From here on, the plan's pointer is to the device's copy. */
static Status send_quantiles(Cuda *cuda) {
    Objective *objective = &cuda->backend.plan.objective;
    const float *given = objective->quantiles;
    float *on_device = given ? cuda_scratch(cuda, objective->outputs * sizeof *given) : NULL;
    objective->quantiles = on_device;
    return on_device ? copy(cuda, on_device, given, objective->outputs) : STATUS_OK;
}

static Status open_streams(Cuda *cuda) {
    TRY(cuda_check(cuda, cudaStreamCreateWithFlags(&cuda->queue.stream, cudaStreamNonBlocking)));
    cuda->backend.stream = cuda->queue.stream;
    if (cuda->backend.seats == 1) return STATUS_OK;
    for (int i = 0; i < MOST_BRANCHES - 1; i++)
        cuda_check(cuda, cudaStreamCreateWithFlags(&cuda->side_streams[i], cudaStreamNonBlocking));
    return cuda_check(cuda, cudaEventCreateWithFlags(&cuda->branch_event, cudaEventDisableTiming));
}

/* The steps on their way to the device, and their results on the way back. */
static Status open_records(Cuda *cuda) {
    const size_t records = (size_t)most_run_steps(cuda->backend.seats) * cuda->backend.seats;
    const size_t steps = records * sizeof(Step), results = records * sizeof(StepResult);
    TRY(cuda_check(cuda,
                   cudaMallocHost((void **)&cuda->pinned, sizeof *cuda->pinned + results + steps)));
    cuda->pinned->stalled = 0;
    cuda->pinned_results = (StepResult *)(cuda->pinned + 1);
    cuda->pinned_steps = (Step *)(cuda->pinned_results + records);
    cuda->cursor = cuda_scratch(cuda, sizeof(int));
    cuda->step = (StepRef){.steps = cuda_scratch(cuda, steps),
                           .results = cuda_scratch(cuda, results),
                           .cursor = cuda->cursor};
    return STATUS_OK;
}

static Status open_seat(Cuda *cuda) {
    const Plan *plan = &cuda->backend.plan;
    const size_t size = plan->net.size;
    size_t moments = 0;
    for (int i = 0; i < plan->shard.count; i++) moments += plan->shard.range[i].count;
    for (int state = 0; state < STATES + (cuda->backend.seats > 1); state++)
        cuda->state[state] =
            cuda_zeros(cuda, (is_moment(state) && moments ? moments : size) * sizeof(float));
    if (cuda_format(cuda) == FORMAT_BF16) cuda->bf16_params = cuda_zeros(cuda, size * 2);
    cuda->slots = cuda_zeros(cuda, (size_t)plan->slots * slot_size(&plan->net) * sizeof(float));
    _Static_assert((int)MAX_CHUNKS >= MAX_SQUARE_PARTS, "one buffer serves both");
    cuda->squares = cuda_scratch(cuda, MAX_CHUNKS * sizeof(double));
    cuda->step.seat_plan = cuda_scratch(cuda, sizeof(SeatPlan));
    memset(cuda->own, 0, cuda->path->own_bytes);
    return cuda->path->open(cuda);
}

static Status open_buffers(Cuda *cuda) {
    Backend *backend = &cuda->backend;
    TRY(open_streams(cuda));
    TRY(open_records(cuda));
    TRY(send_quantiles(cuda));
    cuda->own = calloc(1, cuda->path->own_bytes);
    if (!cuda->own) return fail(STATUS_MEMORY, "out of memory");
    TRY(cuda_allocate_seats(cuda, open_seat));
    const SeatPlan alike = {backend->plan.rule, backend->plan.dropout, NULL};
    for (int seat = 0; seat < backend->seats; seat++) TRY(cuda_assign(backend, seat, &alike));
    return STATUS_OK;
}

Status cuda_open(Backend **backend, const Plan *plan) {
    *backend = NULL;
    Cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda) return fail(STATUS_MEMORY, "out of memory");
    const char *checked = getenv("MLPC_CHECK_MEMORY");
    cuda->memory.checked = checked && strcmp(checked, "1") == 0;
    cuda->backend.plan = *plan;
    cuda->backend.sharded = plan->shard.count > 0;
    if (!plan->shard.count) cuda->backend.plan.shard = (Shard){1, {{0, plan->net.size}}};
    cuda->backend.ops = (Ops){.close = close_backend,
                              .write = write_state,
                              .read = read_state,
                              .keep = cuda_keep,
                              .assign = cuda_assign,
                              .attach = cuda_attach,
                              .run = cuda_run,
                              .slot = cuda_slot,
                              .sum_slots = cuda_sum_slots,
                              .update = cuda_update_from_slot,
                              .set_rows = cuda_set_rows,
                              .synchronize = cuda_synchronize};
    Status status = find_device(cuda);
    if (!status) status = choose_path(cuda);
    if (!status) status = open_buffers(cuda);
    if (status) {
        close_backend(&cuda->backend);
        return status;
    }
    if (cuda->whole_step && plan->micro_batch == plan->batch && !cuda->backend.ops.fused_steps)
        cuda->backend.ops.fused_steps = cuda_whole_steps;
    *backend = &cuda->backend;
    return STATUS_OK;
}
