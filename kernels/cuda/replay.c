/* Running many steps with no word from the host: their records go up in one copy, CUDA graphs
 * replay the kernels, and the results come back in one copy. */
#include "kernels/cuda/context.h"

#include <string.h>

/* The gap between two graph launches is a small net's whole step, so graphs hold many steps, and
 * smaller ones finish the count. Recording takes time by the kernel, which bounds the largest. */
static const int graph_sizes[GRAPH_SIZES] = {LARGEST_GRAPH, 4, 1};
enum { MAX_RECORDED_LAYERS = 512 };

typedef struct {
    Recording recording;
    Split split;
    StepBody body;
    void *context;
} Script;

/* On our own stream, since one that the caller lent may not allow it. */
static cudaGraphExec_t record(Cuda *cuda, const Script *script, int steps) {
    const Queue queue = cuda->queue;
    cudaStream_t stream = cuda->backend.stream;
    if (cuda_check(cuda, cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal)))
        return NULL;
    cuda->queue.stream = stream;
    cuda->graph_steps = steps;
    for (cuda->step.ahead = 0; cuda->step.ahead < steps; cuda->step.ahead++)
        script->body(&cuda->backend, script->split, script->context);
    cuda->step.ahead = 0;
    /* A lent step resets the cursor as it starts. */
    if (!cuda->lending.done) cuda_check(cuda, launch_advance(cuda->queue, cuda->cursor, steps));
    cuda->queue = queue;

    cudaGraph_t graph = NULL;
    cudaGraphExec_t ready = NULL;
    if (!cuda_check(cuda, cudaStreamEndCapture(stream, &graph)))
        cuda_check(cuda, cudaGraphInstantiate(&ready, graph, 0));
    if (graph) (void)cudaGraphDestroy(graph);
    return ready;
}

static void queue_graphs(Cuda *cuda, int n, const void *context) {
    const Script *script = context;
    const Plan *plan = &cuda->backend.plan;
    const int passes = script->split == SPLIT_TRAIN ? ceil_div(plan->batch, plan->micro_batch) : 1;
    /* NCCL needs all ranks to record and launch the same graphs, and `n` follows each one's own
     * window of streamed rows. */
    const bool collective = script->split == SPLIT_TRAIN && cuda->backend.wait;
    for (int size = collective ? GRAPH_SIZES - 1 : 0; size < GRAPH_SIZES; size++) {
        const int steps = graph_sizes[size];
        if (steps > 1 && (int64_t)steps * passes * plan->net.layers > MAX_RECORDED_LAYERS) continue;
        cudaGraphExec_t *graph = &cuda->graphs[script->recording][size];
        for (; n >= steps && !cuda->status; n -= steps) {
            if (!*graph) *graph = record(cuda, script, steps);
            if (*graph) cuda_check(cuda, cudaGraphLaunch(*graph, cuda->queue.stream));
        }
    }
}

void cuda_forget_graphs(Cuda *cuda) {
    for (int recording = 0; recording < RECORDINGS; recording++)
        for (int size = 0; size < GRAPH_SIZES; size++)
            if (cuda->graphs[recording][size])
                (void)cudaGraphExecDestroy(cuda->graphs[recording][size]);
    memset(cuda->graphs, 0, sizeof cuda->graphs);
}

void cuda_forget_steps(Backend *backend) { cuda_forget_graphs(cuda_of(backend)); }

Status cuda_run_queued(Cuda *cuda, Split split, const Step *steps, StepResult *results, int n,
                       QueueSteps queue_steps, const void *context) {
    if (cuda->lending.done) return cuda_queue_lent(cuda, steps, queue_steps, context);
    TRY(cuda_check(cuda, cudaSetDevice(cuda->backend.plan.gpu)));
    cudaStream_t stream = cuda->queue.stream;
    const Feed *feed = &cuda->feed[split];
    const int window = feed->window;
    Step *staged = cuda->pinned->steps;
    memcpy(staged, steps, (size_t)n * sizeof *steps);
    for (int i = 0; window && i < n; i++) { /* streamed rows arrive already in order */
        staged[i].first = i % (2 * window) * feed->count - feed->first;
        staged[i].order_key = 0;
    }
    cuda_check(cuda, cudaMemcpyAsync((void *)cuda->step.steps, staged, (size_t)n * sizeof *steps,
                                     cudaMemcpyHostToDevice, stream));
    cuda_check(cuda, cudaMemsetAsync(cuda->cursor, 0, sizeof *cuda->cursor, stream));

    for (int first = 0, count = 0; first < n && !cuda->status; first += count) {
        count = window ? min_int(window, n - first) : n;
        if (window) TRY(cuda_stream_rows(cuda, split, steps + first, count, first / window % 2));
        queue_steps(cuda, count, context);
    }

    cuda_check(cuda, cudaMemcpyAsync(cuda->pinned->results, cuda->step.results,
                                     (size_t)n * sizeof *results, cudaMemcpyDeviceToHost, stream));
    const Backend *backend = &cuda->backend;
    if (backend->wait && !cuda->status) cuda->status = backend->wait(backend->waiter);
    if (backend->wait) TRY(cuda->status); /* the stream may never end */
    TRY(cuda_check(cuda, cudaStreamSynchronize(stream)));
    memcpy(results, cuda->pinned->results, (size_t)n * sizeof *results);
    return STATUS_OK;
}

Status cuda_run(Backend *backend, Split split, const Step *steps, StepResult *results, int n,
                StepBody body, void *context) {
    const Script script = {split == SPLIT_TRAIN ? RECORD_TRAIN : RECORD_VALIDATE, split, body,
                           context};
    return cuda_run_queued(cuda_of(backend), split, steps, results, n, queue_graphs, &script);
}

static void whole_step(Backend *backend, Split split, void *context) {
    (void)split, (void)context;
    cuda_of(backend)->whole_step(cuda_of(backend));
}

Status cuda_whole_steps(Backend *backend, const Step *steps, StepResult *results, int n) {
    const Script script = {RECORD_WHOLE_STEP, SPLIT_TRAIN, whole_step, NULL};
    return cuda_run_queued(cuda_of(backend), SPLIT_TRAIN, steps, results, n, queue_graphs, &script);
}
