/* The CUDA back end: picks a path, owns the flat arrays, and does what all paths do alike. */
#include "kernels/cuda/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Fastest first. The choice rests on the shape and the card, never on timing. */
static const Path *const paths[] = {&cluster_path, &rows_path, &layers_path, &general_path};
const char *const cuda_paths[] = {"cluster", "rows", "layers", "general", NULL};
_Static_assert(sizeof cuda_paths == sizeof paths + sizeof(void *),
               "a name for each path, in order");

Status cuda_status(cudaError_t error) {
    if (error == cudaSuccess) return STATUS_OK;
    (void)cudaGetLastError(); /* or a host program would take this failure for its own */
    return fail(error == cudaErrorMemoryAllocation ? STATUS_MEMORY : STATUS_DEVICE,
                "CUDA failed: %s", cudaGetErrorString(error));
}

Status cuda_check(Cuda *cuda, cudaError_t error) {
    if (error == cudaSuccess || cuda->status) return cuda->status;
    cuda->status = cuda_status(error);
    const int stalled = cuda->pinned ? cuda->pinned->stalled : 0;
    if (stalled == STALLED_IN_EXCHANGE)
        error_set("the GPU timed out at a barrier between the blocks of the cluster path");
    else if (stalled)
        error_set("the GPU timed out at a barrier in a product of layer %d", stalled);
    return cuda->status;
}

Format cuda_format(const Cuda *cuda) {
    return cuda->backend.plan.precision == PRECISION_BF16 ? FORMAT_BF16 : FORMAT_FP32;
}

float *cuda_slot(Backend *backend, int slot) {
    return cuda_of(backend)->slots + (size_t)slot * slot_size(&backend->plan.net);
}

Batch cuda_batch(const Cuda *cuda, Pass pass) {
    return (Batch){cuda->step, cuda->feed[pass.split].data, pass.offset,
                   cuda->backend.plan.micro_batch};
}

Units cuda_units(const Cuda *cuda, Split split) {
    const Plan *plan = &cuda->backend.plan;
    return (Units){plan->net.activation, split == SPLIT_TRAIN ? plan->dropout : dropout_of(0)};
}

Objective cuda_objective(const Cuda *cuda, Split split) {
    const Plan *plan = &cuda->backend.plan;
    const Layer *last = &plan->net.layer[plan->net.layers - 1];
    const bool training = split == SPLIT_TRAIN;
    return (Objective){plan->loss, last->out, last->out_pad,
                       smoothing_of(training ? plan->smoothing : 0, last->out),
                       training ? cuda->class_weights : NULL};
}

Update cuda_update(const Cuda *cuda, SquareParts squares, LossParts losses) {
    const Plan *plan = &cuda->backend.plan;
    return (Update){
        .state = {cuda->state[STATE_PARAMS], cuda->state[STATE_MEAN], cuda->state[STATE_SQUARE]},
        .bf16_params = cuda->bf16_params,
        .gradient = cuda->slots,
        .size = plan->net.size,
        .first_bias = plan->net.first_bias,
        .rule = plan->rule,
        .step = cuda->step,
        .squares = squares,
        .losses = losses};
}

void cuda_finish_pass(Cuda *cuda, Pass pass, LossParts losses) {
    float *total = cuda_slot(&cuda->backend, pass.slot) + cuda->backend.plan.net.size;
    cuda_check(cuda, launch_total_loss(cuda->queue, pass.split == SPLIT_TRAIN ? total : NULL,
                                       losses, cuda->step));
}

static void add_slot(Backend *backend, int into, int from) {
    Cuda *cuda = cuda_of(backend);
    cuda_check(cuda, launch_add(cuda->queue, cuda_slot(backend, into), cuda_slot(backend, from),
                                slot_size(&backend->plan.net)));
}

static void update(Backend *backend) {
    Cuda *cuda = cuda_of(backend);
    const size_t size = backend->plan.net.size;
    const SquareParts squares = {cuda->squares, square_parts(size)};
    const LossParts loss = {(LossPart *)(cuda->slots + size), 1};
    cuda_check(cuda, launch_squares(cuda->queue, squares.part, cuda->slots, size, FORMAT_FP32));
    cuda_check(cuda, launch_update(cuda->queue, cuda_update(cuda, squares, loss), (Matrix){0},
                                   (Batch){0}));
}

static Status copy(Cuda *cuda, void *to, const void *from, size_t floats) {
    cuda_check(cuda, cudaSetDevice(cuda->backend.plan.gpu));
    cuda_check(cuda, cudaMemcpyAsync(to, from, floats * sizeof(float), cudaMemcpyDefault,
                                     cuda->queue.stream));
    return cuda_check(cuda, cudaStreamSynchronize(cuda->queue.stream));
}

static Status write_state(Backend *backend, State state, const float *from) {
    Cuda *cuda = cuda_of(backend);
    const size_t size = backend->plan.net.size;
    TRY(copy(cuda, cuda->state[state], from, size));
    if (state != STATE_PARAMS || !cuda->bf16_params) return STATUS_OK;
    return cuda_check(cuda, launch_round(cuda->queue, cuda->bf16_params, cuda->state[state], size));
}

static Status read_state(Backend *backend, State state, float *to) {
    Cuda *cuda = cuda_of(backend);
    TRY(copy(cuda, to, cuda->state[state], backend->plan.net.size));
    return cuda_check_guards(cuda);
}

static void close_backend(Backend *backend) {
    Cuda *cuda = cuda_of(backend);
    if (cuda->queue.stream) {
        (void)cudaSetDevice(backend->plan.gpu);
        (void)cudaStreamSynchronize(cuda->queue.stream);
        cuda_close_lending(cuda);
        cuda_forget_graphs(cuda);
        if (cuda->own && cuda->path->close) cuda->path->close(cuda);
        cuda_close_staging(cuda);
        cuda_free_all(cuda);
        (void)cudaFreeHost(cuda->pinned);
        (void)cudaStreamDestroy(cuda->queue.stream);
    }
    free(cuda->own);
    free(cuda);
}

int cuda_device_count(void) {
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaErrorInsufficientDriver)
        error_set("no NVIDIA driver for CUDA %d was found", CUDART_VERSION / 1000);
    else if (error != cudaSuccess)
        error_set("%s", cudaGetErrorString(error));
    return error == cudaSuccess ? count : 0;
}

Status cuda_start(int gpu) {
    const int count = cuda_device_count();
    if (count == 0) return fail(STATUS_DEVICE, "no GPU: %s", error_message());
    if (gpu >= count) return fail(STATUS_DEVICE, "no GPU %d: this machine has %d", gpu, count);
    int major = 0;
    TRY(cuda_status(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu)));
    if (major < 8)
        return fail(STATUS_DEVICE, "GPU %d has compute capability %d.x, and mlpc needs 8.0", gpu,
                    major);
    return cuda_status(cudaSetDevice(gpu));
}

static Status find_device(Cuda *cuda) {
    const int gpu = cuda->backend.plan.gpu;
    TRY(cuda_start(gpu));
    struct cudaDeviceProp card;
    TRY(cuda_check(cuda, cudaGetDeviceProperties(&card, gpu)));
    (void)snprintf(cuda->backend.device, sizeof cuda->backend.device, "%.127s", card.name);
    cuda->hopper = card.major == 9 && card.minor == 0;
    cuda->queue = (Queue){.sms = card.multiProcessorCount, .chained = cuda->hopper};
    return STATUS_OK;
}

static Status choose_path(Cuda *cuda) {
    Backend *backend = &cuda->backend;
    const char *forced = backend->plan.path;
    const char *for_all = !cuda->hopper                      ? "they need an H100 or H200"
                          : cuda_format(cuda) != FORMAT_BF16 ? "they need bf16"
                                                             : NULL;
    if (for_all && !forced)
        (void)snprintf(backend->declined, sizeof backend->declined, "fused paths: %s", for_all);
    for (size_t i = 0; cuda_paths[i]; i++) {
        const Path *path = paths[i];
        const char *name = cuda_paths[i];
        if (forced && strcmp(forced, name) != 0) continue;
        const char *why = !path->declines ? NULL : for_all ? for_all : path->declines(cuda, forced);
        if (!why) {
            cuda->path = path;
            backend->path = name;
            return STATUS_OK;
        }
        if (forced) return fail(STATUS_USAGE, "the fused path %s cannot run this: %s", forced, why);
        const size_t used = strlen(backend->declined);
        if (!for_all)
            (void)snprintf(backend->declined + used, sizeof backend->declined - used, "%s%s: %s",
                           used ? "; " : "", name, why);
    }
    return fail(STATUS_USAGE, "a GPU has no path '%s': try cluster, rows, layers or general",
                forced);
}

static Status open_buffers(Cuda *cuda) {
    const Plan *plan = &cuda->backend.plan;
    const size_t size = plan->net.size;
    const size_t classes = (size_t)cuda_objective(cuda, SPLIT_TRAIN).outputs;
    TRY(cuda_check(cuda, cudaStreamCreateWithFlags(&cuda->queue.stream, cudaStreamNonBlocking)));
    TRY(cuda_check(cuda, cudaMallocHost((void **)&cuda->pinned, sizeof *cuda->pinned)));
    cuda->pinned->stalled = 0;
    cuda->backend.stream = cuda->queue.stream;

    for (int state = 0; state < STATES; state++)
        cuda->state[state] = cuda_zeros(cuda, size * sizeof(float));
    if (cuda_format(cuda) == FORMAT_BF16) cuda->bf16_params = cuda_zeros(cuda, size * 2);
    cuda->slots = cuda_zeros(cuda, (size_t)plan->slots * slot_size(&plan->net) * sizeof(float));
    cuda->squares = cuda_scratch(cuda, MAX_SQUARE_PARTS * sizeof(double));
    cuda->cursor = cuda_scratch(cuda, sizeof(int));
    cuda->step = (StepRef){.steps = cuda_scratch(cuda, sizeof cuda->pinned->steps),
                           .results = cuda_scratch(cuda, sizeof cuda->pinned->results),
                           .cursor = cuda->cursor};
    if (plan->class_weights) cuda->class_weights = cuda_scratch(cuda, classes * sizeof(float));
    if (cuda->class_weights) TRY(copy(cuda, cuda->class_weights, plan->class_weights, classes));

    cuda->own = calloc(1, cuda->path->own_bytes);
    if (!cuda->own) return fail(STATUS_MEMORY, "out of memory");
    return cuda->path->open(cuda);
}

Status cuda_open(Backend **backend, const Plan *plan) {
    *backend = NULL;
    Cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda) return fail(STATUS_MEMORY, "out of memory");
    const char *checked = getenv("MLPC_CHECK_MEMORY");
    cuda->memory.checked = checked && strcmp(checked, "1") == 0;
    cuda->backend.plan = *plan;
    cuda->backend.ops = (Ops){.close = close_backend,
                              .write = write_state,
                              .read = read_state,
                              .attach = cuda_attach,
                              .run = cuda_run,
                              .slot = cuda_slot,
                              .add_slot = add_slot,
                              .update = update,
                              .lend = cuda_lend,
                              .settle = cuda_settle};
    Status status = find_device(cuda);
    if (!status) status = choose_path(cuda);
    if (!status) status = open_buffers(cuda);
    if (status) {
        close_backend(&cuda->backend);
        return status;
    }
    if (cuda->whole_step && plan->micro_batch == plan->batch && !cuda->backend.ops.fused_steps)
        cuda->backend.ops.fused_steps = cuda_whole_steps;
    cuda->backend.plan.class_weights = NULL; /* the caller's, and now on the device */
    *backend = &cuda->backend;
    return STATUS_OK;
}
