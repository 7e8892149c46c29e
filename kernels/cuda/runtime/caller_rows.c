/* One kernel converts the caller's rows and writes the Step, and the path's own kernels follow it
 * on the caller's stream. The host never waits in between. */
#include "kernels/cuda/runtime/caller_rows.h"

#include "kernels/cuda/runtime/feed.h"
#include "kernels/cuda/runtime/memory.h"

static size_t x_floats(const Cuda *cuda) { return (size_t)cuda->backend.plan.net.layer[0].in; }

static Status open_caller_steps(Cuda *cuda) {
    CallerSteps *caller = &cuda->caller;
    const size_t batch = (size_t)cuda->backend.plan.batch;
    cuda_reset_feed(cuda, &cuda->feed[SPLIT_TRAIN], batch, 1);
    if (!caller->outcome) caller->outcome = cuda_zeros(cuda, sizeof(QueuedOutcome));
    cuda_check(cuda,
               cudaMemsetAsync(cuda->step.results, 0, sizeof(StepResult), cuda->queue.stream));
    TRY(cuda_allocated(cuda));
    return cuda_check(cuda, cudaEventCreateWithFlags(&caller->done, cudaEventDisableTiming));
}

/* A kernel that read a wrong address would end all of the caller's own work on the GPU too. */
static Status check_memory(Cuda *cuda, const void *values, const char *name) {
    const int gpu = cuda->backend.plan.gpu;
    struct cudaPointerAttributes where;
    TRY(cuda_check(cuda, cudaPointerGetAttributes(&where, values)));
    if (where.devicePointer == values &&
        (where.type != cudaMemoryTypeDevice || where.device == gpu))
        return STATUS_OK;
    return fail(STATUS_USAGE, "a queued step's %s is not in the memory of GPU %d", name, gpu);
}

static Status check_device_rows(Cuda *cuda, const CallerRows *given) {
    TRY(check_memory(cuda, given->x, "x"));
    TRY(check_memory(cuda, given->y, "y"));
    if (given->weights) TRY(check_memory(cuda, given->weights, "weights"));
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    TRY(cuda_status(cudaStreamIsCapturing(given->stream, &capture)));
    if (capture == cudaStreamCaptureStatusNone) return STATUS_OK;
    return fail(STATUS_USAGE, "a step cannot be captured in a graph: each has its own number");
}

static Status allocate_host_copy(Cuda *cuda) {
    CallerSteps *caller = &cuda->caller;
    const size_t batch = (size_t)cuda->backend.plan.batch;
    const size_t floats = x_floats(cuda) + target_words(&cuda->backend.plan.objective);
    caller->x = cuda_scratch(cuda, batch * floats * sizeof(float));
    return cuda_allocated(cuda);
}

Status cuda_set_rows(Backend *backend, const CallerRows *given) {
    Cuda *cuda = cuda_of(backend);
    TRY(cuda_check(cuda, cudaSetDevice(backend->plan.gpu)));
    if (given->on_device) TRY(check_device_rows(cuda, given));
    if (!given->on_device && !cuda->caller.x) TRY(allocate_host_copy(cuda));
    if (!cuda->caller.done) TRY(open_caller_steps(cuda));
    cuda->caller.given = *given;
    return STATUS_OK;
}

static CallerRows copy_to_device(Cuda *cuda, const CallerRows *given, size_t rows) {
    float *end = cuda->caller.x, *copies[3] = {0};
    const void *arrays[] = {given->x, given->y, given->weights};
    const size_t widths[] = {x_floats(cuda), given->targets, 1};
    for (int i = 0; i < 3 && arrays[i]; end += rows * widths[i++])
        cuda_check(cuda, cudaMemcpyAsync(copies[i] = end, arrays[i], rows * widths[i] * sizeof *end,
                                         cudaMemcpyHostToDevice, cuda->queue.stream));
    return (CallerRows){copies[0], copies[1], given->targets, copies[2], true, cuda->queue.stream};
}

Status cuda_queue_caller_step(Cuda *cuda, const Step *step, QueueSteps queue_steps,
                              const void *context) {
    CallerSteps *caller = &cuda->caller;
    const CallerRows given =
        caller->given.on_device ? caller->given : copy_to_device(cuda, &caller->given, step->rows);
    const DeviceRows *data = &cuda->feed[SPLIT_TRAIN].data;
    const Layer *first = &cuda->backend.plan.net.layer[0];
    const RowImport import = {.given = given,
                              .inputs = first->in,
                              .objective = cuda_objective(cuda, SPLIT_TRAIN),
                              .step = *step,
                              .padded_x = {data->x, step->rows, first->in_pad, cuda_format(cuda)},
                              .padded_y = data->y,
                              .first_step = (Step *)cuda->step.steps,
                              .cursor = cuda->cursor,
                              .last_result = cuda->step.results,
                              .outcome = caller->outcome};
    cuda->queue.stream = given.stream;
    cuda_check(cuda, cudaStreamWaitEvent(given.stream, caller->done, 0));
    cuda_check(cuda, launch_import(cuda->queue, &import));
    queue_steps(cuda, 1, context);
    cuda_check(cuda, cudaEventRecord(caller->done, given.stream));
    cuda->queue.stream = cuda->backend.stream;
    return cuda->status;
}

Status cuda_synchronize(Backend *backend, QueuedOutcome *outcome) {
    Cuda *cuda = cuda_of(backend);
    cudaStream_t stream = cuda->queue.stream;
    QueuedOutcome *kept = cuda->caller.outcome, *pinned = &cuda->pinned->outcome;
    cuda_check(cuda, cudaSetDevice(backend->plan.gpu));
    cuda_check(cuda, cudaStreamWaitEvent(stream, cuda->caller.done, 0));
    cuda_check(cuda, cudaMemcpyAsync(pinned, kept, sizeof *kept, cudaMemcpyDeviceToHost, stream));
    cuda_check(cuda, cudaMemcpyAsync(&pinned->last, cuda->step.results, sizeof pinned->last,
                                     cudaMemcpyDeviceToHost, stream));
    TRY(cuda_check(cuda, cudaStreamSynchronize(stream)));
    *outcome = *pinned;
    if (!outcome->bad_labels) return STATUS_OK;
    cuda_check(cuda, cudaMemsetAsync(&kept->bad_labels, 0, sizeof kept->bad_labels, stream));
    return cuda_check(cuda, cudaStreamSynchronize(stream));
}

void cuda_close_caller_steps(Cuda *cuda) {
    if (!cuda->caller.done) return;
    (void)cudaEventSynchronize(cuda->caller.done);
    (void)cudaEventDestroy(cuda->caller.done);
}
