/* The Transport between GPUs: its streams and its deadline. nccl.c or clique.c moves the data. */
#include "base/grow.h"
#include "base/text.h"
#include "comm/cuda/clique.h"
#include "comm/cuda/gpu.h"

static Status fold(Reducer *reducer, float *out, const Terms *terms, size_t count) {
    return cuda_status(launch_fold(((Gpu *)reducer->own)->stream, out, terms, count));
}

static Status follow(cudaStream_t later, cudaStream_t earlier, cudaEvent_t event) {
    TRY(cuda_status(cudaEventRecord(event, earlier)));
    return cuda_status(cudaStreamWaitEvent(later, event, 0));
}

static Status fork_stream(Reducer *reducer) {
    const Gpu *gpu = reducer->own;
    return follow(gpu->stream, reducer->backend->stream, gpu->forked);
}

static Status join_stream(Reducer *reducer) {
    const Gpu *gpu = reducer->own;
    return follow(reducer->backend->stream, gpu->stream, gpu->joined);
}

static Status wait_for_stream(Reducer *reducer) {
    const Gpu *gpu = reducer->own;
    Deadline deadline = {.seconds = reducer->ranks->timeout};
    do {
        const cudaError_t state = cudaStreamQuery(reducer->backend->stream);
        if (state != cudaErrorNotReady) TRY(cuda_status(state));
        TRY(gpu->check_peers(reducer, state == cudaSuccess));
        if (state == cudaSuccess) return STATUS_OK;
    } while (deadline_wait(&deadline));
    return fail(STATUS_DEVICE, "the GPUs' reduction did not end within %s s",
                number_text(deadline.seconds).chars);
}

static Status wait_for_steps(void *context) {
    Reducer *reducer = context;
    return reducer->status ? reducer->status : wait_for_stream(reducer);
}

static void close_gpu(Reducer *reducer) {
    Gpu *gpu = reducer->own;
    reducer->backend->wait = NULL;
    (void)cudaSetDevice(reducer->backend->plan.gpu);
    cuda_forget_steps(reducer->backend); /* NCCL cannot close while a graph refers to it */
    if (gpu->peers) gpu->close_peers(reducer);
    if (gpu->forked) (void)cudaEventDestroy(gpu->forked);
    if (gpu->joined) (void)cudaEventDestroy(gpu->joined);
    if (gpu->stream != reducer->backend->stream) (void)cudaStreamDestroy(gpu->stream);
    (void)cudaFree(reducer->inbox);
    free(gpu->peers);
    free(gpu);
}

/* The stream has the highest priority, or a GEMM's blocks would keep the reduction's from
 * starting. */
static Status open_side_stream(Reducer *reducer) {
    Gpu *gpu = reducer->own;
    int lowest = 0, highest = 0;
    TRY(cuda_status(cudaDeviceGetStreamPriorityRange(&lowest, &highest)));
    TRY(cuda_status(cudaStreamCreateWithPriority(&gpu->stream, cudaStreamNonBlocking, highest)));
    TRY(cuda_status(cudaEventCreateWithFlags(&gpu->forked, cudaEventDisableTiming)));
    reducer->transport.fork = fork_stream;
    reducer->transport.join = join_stream;
    return cuda_status(cudaEventCreateWithFlags(&gpu->joined, cudaEventDisableTiming));
}

Status transport_cuda(Reducer *reducer) {
    Backend *backend = reducer->backend;
    Gpu *gpu = NULL;
    TRY(NEW(gpu, 1));
    gpu->stream = backend->stream;
    reducer->own = gpu;
    reducer->transport = (Transport){.fold = fold, .wait = wait_for_stream, .close = close_gpu};
    TRY(cuda_status(cudaSetDevice(backend->plan.gpu)));
    if (reducer->bucket_count > 1) TRY(open_side_stream(reducer));
    if (reducer->reduction == REDUCE_ORDERED)
        TRY(cuda_status(cudaMalloc((void **)&reducer->inbox,
                                   reducer->terms.count * reducer->longest_slice * sizeof(float))));
    TRY(reducer->reduction == REDUCE_CLIQUE ? clique_open(reducer) : nccl_open(reducer));
    backend->wait = wait_for_steps;
    backend->waiter = reducer;
    return STATUS_OK;
}
