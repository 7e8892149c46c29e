/* Steps on rows that the caller lends. One kernel converts the rows and writes the step's record,
 * and the path's own step follows it on the caller's stream. The host never waits in between. */
#include "kernels/cuda/context.h"

static size_t x_floats(const Cuda *cuda) { return (size_t)cuda->backend.plan.net.layer[0].in; }

static size_t y_floats(const Cuda *cuda) {
    const Objective objective = cuda_objective(cuda, SPLIT_TRAIN);
    return objective.loss == LOSS_MSE ? (size_t)objective.outputs : 1;
}

static Status open_lending(Cuda *cuda) {
    Lending *lending = &cuda->lending;
    const size_t batch = (size_t)cuda->backend.plan.batch;
    cuda_reset_feed(cuda, &cuda->feed[SPLIT_TRAIN], batch);
    if (!lending->outcome) lending->outcome = cuda_zeros(cuda, sizeof(Outcome));
    cuda_check(cuda,
               cudaMemsetAsync(cuda->step.results, 0, sizeof(StepResult), cuda->queue.stream));
    TRY(cuda_allocated(cuda));
    return cuda_check(cuda, cudaEventCreateWithFlags(&lending->done, cudaEventDisableTiming));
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

static Status check_loan(Cuda *cuda, const Loan *loan) {
    TRY(check_memory(cuda, loan->x, "x"));
    TRY(check_memory(cuda, loan->y, "y"));
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    TRY(cuda_status(cudaStreamIsCapturing(loan->stream, &capture)));
    if (capture == cudaStreamCaptureStatusNone) return STATUS_OK;
    return fail(STATUS_USAGE, "a step cannot be captured in a graph: each has its own number");
}

static Status make_landing(Cuda *cuda) {
    Lending *lending = &cuda->lending;
    const size_t batch = (size_t)cuda->backend.plan.batch;
    lending->x = cuda_scratch(cuda, batch * (x_floats(cuda) + y_floats(cuda)) * sizeof(float));
    return cuda_allocated(cuda);
}

Status cuda_lend(Backend *backend, const Loan *loan) {
    Cuda *cuda = cuda_of(backend);
    TRY(cuda_check(cuda, cudaSetDevice(backend->plan.gpu)));
    if (loan->on_device) TRY(check_loan(cuda, loan));
    if (!loan->on_device && !cuda->lending.x) TRY(make_landing(cuda));
    if (!cuda->lending.done) TRY(open_lending(cuda));
    cuda->lending.loan = *loan;
    return STATUS_OK;
}

static Loan copy_to_device(Cuda *cuda, const Loan *loan, size_t rows) {
    float *x = cuda->lending.x, *y = x + rows * x_floats(cuda);
    cuda_check(cuda, cudaMemcpyAsync(x, loan->x, rows * x_floats(cuda) * sizeof *x,
                                     cudaMemcpyHostToDevice, cuda->queue.stream));
    cuda_check(cuda, cudaMemcpyAsync(y, loan->y, rows * y_floats(cuda) * sizeof *y,
                                     cudaMemcpyHostToDevice, cuda->queue.stream));
    return (Loan){x, y, true, cuda->queue.stream};
}

Status cuda_queue_lent(Cuda *cuda, const Step *step, QueueSteps queue_steps, const void *context) {
    Lending *lending = &cuda->lending;
    const Loan loan =
        lending->loan.on_device ? lending->loan : copy_to_device(cuda, &lending->loan, step->rows);
    const DeviceRows *data = &cuda->feed[SPLIT_TRAIN].data;
    const Layer *first = &cuda->backend.plan.net.layer[0];
    const Intake intake = {.x = loan.x,
                           .y = loan.y,
                           .inputs = first->in,
                           .objective = cuda_objective(cuda, SPLIT_TRAIN),
                           .step = *step,
                           .padded_x = {data->x, step->rows, first->in_pad, cuda_format(cuda)},
                           .padded_y = data->y,
                           .first_step = (Step *)cuda->step.steps,
                           .cursor = cuda->cursor,
                           .last_result = cuda->step.results,
                           .outcome = lending->outcome};
    cuda->queue.stream = loan.stream;
    cuda_check(cuda, cudaStreamWaitEvent(loan.stream, lending->done, 0));
    cuda_check(cuda, launch_intake(cuda->queue, &intake));
    queue_steps(cuda, 1, context);
    cuda_check(cuda, cudaEventRecord(lending->done, loan.stream));
    cuda->queue.stream = cuda->backend.stream;
    return cuda->status;
}

Status cuda_settle(Backend *backend, Outcome *outcome) {
    Cuda *cuda = cuda_of(backend);
    cudaStream_t stream = cuda->queue.stream;
    Outcome *kept = cuda->lending.outcome, *pinned = &cuda->pinned->outcome;
    cuda_check(cuda, cudaSetDevice(backend->plan.gpu));
    cuda_check(cuda, cudaStreamWaitEvent(stream, cuda->lending.done, 0));
    cuda_check(cuda, cudaMemcpyAsync(pinned, kept, sizeof *kept, cudaMemcpyDeviceToHost, stream));
    cuda_check(cuda, cudaMemcpyAsync(&pinned->last, cuda->step.results, sizeof pinned->last,
                                     cudaMemcpyDeviceToHost, stream));
    TRY(cuda_check(cuda, cudaStreamSynchronize(stream)));
    *outcome = *pinned;
    if (!outcome->strays) return STATUS_OK;
    cuda_check(cuda, cudaMemsetAsync(&kept->strays, 0, sizeof kept->strays, stream));
    return cuda_check(cuda, cudaStreamSynchronize(stream));
}

void cuda_close_lending(Cuda *cuda) {
    if (!cuda->lending.done) return;
    (void)cudaEventSynchronize(cuda->lending.done);
    (void)cudaEventDestroy(cuda->lending.done);
}
