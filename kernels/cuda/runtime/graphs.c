#include "kernels/cuda/runtime/graphs.h"

#include <string.h>

/* The gap between two graph launches is as long as a small net's whole step. So a graph holds many
 * steps, and smaller graphs run the remainder. Capturing takes time for each kernel, so a deep net
 * does without the largest graphs. */
static const int graph_sizes[GRAPH_SIZES] = {LARGEST_GRAPH, 4, 1};
enum { MAX_RECORDED_LAYERS = 512 };

/* Captures on our own stream, since the caller's may not allow capture. */
static cudaGraphExec_t record(Cuda *cuda, const GraphRecipe *recipe, int steps) {
    const Queue queue = cuda->queue;
    cudaStream_t stream = cuda->backend.stream;
    if (cuda_check(cuda, cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal)))
        return NULL;
    cuda->queue.stream = stream;
    cuda->graph_steps = steps;
    for (cuda->step.ahead = 0; cuda->step.ahead < steps; cuda->step.ahead++)
        recipe->body(&cuda->backend, recipe->split, recipe->context);
    cuda->step.ahead = 0;
    /* A step on the caller's rows resets the cursor as it starts. */
    if (!cuda->caller.done) cuda_check(cuda, launch_advance(cuda->queue, cuda->cursor, steps));
    cuda->queue = queue;

    cudaGraph_t graph = NULL;
    cudaGraphExec_t ready = NULL;
    if (!cuda_check(cuda, cudaStreamEndCapture(stream, &graph)))
        cuda_check(cuda, cudaGraphInstantiate(&ready, graph, 0));
    if (graph) (void)cudaGraphDestroy(graph);
    return ready;
}

void cuda_queue_graphs(Cuda *cuda, int n, const void *context) {
    const GraphRecipe *recipe = context;
    const Plan *plan = &cuda->backend.plan;
    const int passes = recipe->split == SPLIT_TRAIN ? ceil_div(plan->batch, plan->micro_batch) : 1;
    /* NCCL needs all ranks to capture and launch the same graphs. But `n` follows each rank's own
     * window of streamed rows, so ranks use only the graph of one step. */
    const bool collective = recipe->split == SPLIT_TRAIN && cuda->backend.wait;
    for (int size = collective ? GRAPH_SIZES - 1 : 0; size < GRAPH_SIZES; size++) {
        const int steps = graph_sizes[size];
        if (steps > 1 && (int64_t)steps * passes * plan->net.layers > MAX_RECORDED_LAYERS) continue;
        cudaGraphExec_t *graph = &cuda->graphs[recipe->recording][size];
        for (; n >= steps && !cuda->status; n -= steps) {
            if (!*graph) *graph = record(cuda, recipe, steps);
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
