/* The Transport between GPUs: its streams and its deadline. nccl.c or peers.c moves the data. */
#include "base/grow.h"
#include "base/text.h"
#include "comm/cuda/gpu.h"
#include "kernels/cuda/runtime/graphs.h"
#include "kernels/cuda/runtime/slots.h"

static Status fold(Reducer *reducer, float *out, const SumTerms *terms, Span chunks, bool whole) {
    Cuda *cuda = cuda_of(reducer->backend);
    cudaStream_t stream = ((Gpu *)reducer->own)->stream;
    const Queue queue = stream == cuda->queue.stream ? cuda->queue : (Queue){.stream = stream};
    cuda_fold(cuda, queue, out, terms, chunks, whole);
    return cuda->status;
}

static Status follow(cudaStream_t later, cudaStream_t earlier, cudaEvent_t event) {
    TRY(cuda_status(cudaEventRecord(event, earlier)));
    return cuda_status(cudaStreamWaitEvent(later, event, 0));
}

static Status fork_stream(Reducer *reducer) {
    Gpu *gpu = reducer->own;
    gpu->stream = gpu->side;
    return follow(gpu->side, reducer->backend->stream, gpu->forked);
}

static Status join_stream(Reducer *reducer) {
    Gpu *gpu = reducer->own;
    gpu->stream = reducer->backend->stream;
    return follow(gpu->stream, gpu->side, gpu->joined);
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
    if (gpu->side) (void)cudaStreamDestroy(gpu->side);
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
    TRY(cuda_status(cudaStreamCreateWithPriority(&gpu->side, cudaStreamNonBlocking, highest)));
    TRY(cuda_status(cudaEventCreateWithFlags(&gpu->forked, cudaEventDisableTiming)));
    reducer->transport.fork = fork_stream;
    reducer->transport.join = join_stream;
    return cuda_status(cudaEventCreateWithFlags(&gpu->joined, cudaEventDisableTiming));
}

/* REDUCE_AUTO falls back on NCCL where the GPUs cannot address each other. */
static Status connect_gpus(Reducer *reducer) {
    Gpu *gpu = reducer->own;
    if (reducer->reduction != REDUCE_AUTO && reducer->reduction != REDUCE_CLIQUE)
        return nccl_open(reducer);
    const bool forced = reducer->reduction == REDUCE_CLIQUE;
    reducer->reduction = REDUCE_CLIQUE;
    const Status status = clique_open(reducer);
    if (forced || !*reducer->why_no_clique) return status;
    gpu->close_peers(reducer);
    free(gpu->peers);
    gpu->peers = NULL;
    reducer->reduction = REDUCE_ORDERED;
    return nccl_open(reducer);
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
    if (reducer->reduction != REDUCE_NCCL)
        TRY(cuda_status(
            cudaMalloc((void **)&reducer->inbox,
                       reducer->routes.inboxes * reducer->longest_slice * sizeof(float))));
    Cuda *cuda = cuda_of(backend);
    reducer->squares = cuda->squares;
    reducer->params = cuda->state[STATE_PARAMS];
    reducer->bf16_params = cuda->bf16_params;
    cuda->shared_steps = cuda_shared_steps(cuda);
    TRY(ranks_least(reducer->ranks, &cuda->shared_steps));
    TRY(connect_gpus(reducer));
    backend->wait = wait_for_steps;
    return STATUS_OK;
}
