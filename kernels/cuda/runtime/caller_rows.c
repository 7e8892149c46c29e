/* One kernel converts the caller's rows and writes the Step, and the path's own kernels follow it
 * on the caller's stream. The host never waits in between. */
#include "kernels/cuda/runtime/caller_rows.h"

#include "kernels/cuda/runtime/feed.h"
#include "kernels/cuda/runtime/memory.h"

static size_t x_floats(const Cuda *cuda) { return (size_t)cuda->backend.plan.net.layer[0].in; }

static size_t y_floats(const Cuda *cuda) {
    const Objective objective = cuda_objective(cuda, SPLIT_TRAIN);
    return objective.loss == LOSS_MSE ? (size_t)objective.outputs : 1;
}

static Status open_caller_steps(Cuda *cuda) {
    CallerSteps *caller = &cuda->caller;
    const size_t batch = (size_t)cuda->backend.plan.batch;
    cuda_reset_feed(cuda, &cuda->feed[SPLIT_TRAIN], batch);
    if (!caller->outcome) caller->outcome = cuda_zeros(cuda, sizeof(Outcome));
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

static Status check_device_rows(Cuda *cuda, const Loan *given) {
    TRY(check_memory(cuda, given->x, "x"));
    TRY(check_memory(cuda, given->y, "y"));
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    TRY(cuda_status(cudaStreamIsCapturing(given->stream, &capture)));
    if (capture == cudaStreamCaptureStatusNone) return STATUS_OK;
    return fail(STATUS_USAGE, "a step cannot be captured in a graph: each has its own number");
}

static Status allocate_host_copy(Cuda *cuda) {
    CallerSteps *caller = &cuda->caller;
    const size_t batch = (size_t)cuda->backend.plan.batch;
    caller->x = cuda_scratch(cuda, batch * (x_floats(cuda) + y_floats(cuda)) * sizeof(float));
    return cuda_allocated(cuda);
}

Status cuda_set_rows(Backend *backend, const Loan *given) {
    Cuda *cuda = cuda_of(backend);
    TRY(cuda_check(cuda, cudaSetDevice(backend->plan.gpu)));
    if (given->on_device) TRY(check_device_rows(cuda, given));
    if (!given->on_device && !cuda->caller.x) TRY(allocate_host_copy(cuda));
    if (!cuda->caller.done) TRY(open_caller_steps(cuda));
    cuda->caller.given = *given;
    return STATUS_OK;
}

static Loan copy_to_device(Cuda *cuda, const Loan *given, size_t rows) {
    float *x = cuda->caller.x, *y = x + rows * x_floats(cuda);
    cuda_check(cuda, cudaMemcpyAsync(x, given->x, rows * x_floats(cuda) * sizeof *x,
                                     cudaMemcpyHostToDevice, cuda->queue.stream));
    cuda_check(cuda, cudaMemcpyAsync(y, given->y, rows * y_floats(cuda) * sizeof *y,
                                     cudaMemcpyHostToDevice, cuda->queue.stream));
    return (Loan){x, y, true, cuda->queue.stream};
}

Status cuda_queue_caller_step(Cuda *cuda, const Step *step, QueueSteps queue_steps,
                              const void *context) {
    CallerSteps *caller = &cuda->caller;
    const Loan given =
        caller->given.on_device ? caller->given : copy_to_device(cuda, &caller->given, step->rows);
    const DeviceRows *data = &cuda->feed[SPLIT_TRAIN].data;
    const Layer *first = &cuda->backend.plan.net.layer[0];
    const RowImport import = {.x = given.x,
                              .y = given.y,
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

Status cuda_synchronize(Backend *backend, Outcome *outcome) {
    Cuda *cuda = cuda_of(backend);
    cudaStream_t stream = cuda->queue.stream;
    Outcome *kept = cuda->caller.outcome, *pinned = &cuda->pinned->outcome;
    cuda_check(cuda, cudaSetDevice(backend->plan.gpu));
    cuda_check(cuda, cudaStreamWaitEvent(stream, cuda->caller.done, 0));
    cuda_check(cuda, cudaMemcpyAsync(pinned, kept, sizeof *kept, cudaMemcpyDeviceToHost, stream));
    cuda_check(cuda, cudaMemcpyAsync(&pinned->last, cuda->step.results, sizeof pinned->last,
                                     cudaMemcpyDeviceToHost, stream));
    TRY(cuda_check(cuda, cudaStreamSynchronize(stream)));
    *outcome = *pinned;
    if (!outcome->strays) return STATUS_OK;
    cuda_check(cuda, cudaMemsetAsync(&kept->strays, 0, sizeof kept->strays, stream));
    return cuda_check(cuda, cudaStreamSynchronize(stream));
}

void cuda_close_caller_steps(Cuda *cuda) {
    if (!cuda->caller.done) return;
    (void)cudaEventSynchronize(cuda->caller.done);
    (void)cudaEventDestroy(cuda->caller.done);
}
