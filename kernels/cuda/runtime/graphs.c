#include "kernels/cuda/runtime/graphs.h"

#include <string.h>

/* The gap between two graph launches is as long as a small net's whole step. So a graph holds many
 * steps, and smaller graphs run the remainder. Capturing takes time for each kernel, so a deep net
 * does without the largest graphs. */
static const int graph_sizes[GRAPH_SIZES] = {LARGEST_GRAPH, MIDDLE_GRAPH, 1};
enum { MAX_RECORDED_LAYERS = 512 };

/* Seats [first, end) go through the graph's steps on one stream. */
static void record_branch(Cuda *cuda, const GraphRecipe *recipe, cudaStream_t stream, int first,
                          int end) {
    const Seats all = cuda->step.seats;
    const int seats = cuda->backend.seats;
    if (seats > 1) cuda->queue.seats = cuda->step.seats = (Seats){first, end - first, all.stride};
    cuda->queue.stream = stream;
    for (; cuda->step.ahead < cuda->graph_records; cuda->step.ahead += seats)
        recipe->body(&cuda->backend, recipe->split, recipe->context);
    cuda->step.ahead = 0;
    cuda->queue.seats = cuda->step.seats = all;
}

static void follow(Cuda *cuda, cudaStream_t follower, cudaStream_t leader) {
    cuda_check(cuda, cudaEventRecord(cuda->branch_event, leader));
    cuda_check(cuda, cudaStreamWaitEvent(follower, cuda->branch_event, 0));
}

/* Seats are divided among branches of the graph that do not wait for each other. One's update,
 * which is bound by bandwidth, then runs beside another's layers, which are bound by latency. */
static void record_branches(Cuda *cuda, const GraphRecipe *recipe) {
    enum {
        SMALL_PARAMS = 2 << 20
    }; /* in all seats; with fewer, more launches cost more than they hide */
    const int seats = cuda->backend.seats;
    const bool small =
        (size_t)seats * cuda_pairing(cuda) * cuda->backend.plan.net.size < SMALL_PARAMS;
    const int branches = min_int(seats, (small ? 2 : MOST_BRANCHES) / cuda_pairing(cuda));
    cudaStream_t main = cuda->backend.stream, *sides = cuda->side_streams;
    for (int b = 1; b < branches; b++) follow(cuda, sides[b - 1], main);
    for (int b = 0; b < branches; b++)
        record_branch(cuda, recipe, b ? sides[b - 1] : main, seats * b / branches,
                      seats * (b + 1) / branches);
    for (int b = 1; b < branches; b++) follow(cuda, main, sides[b - 1]);
    const Queue joined = {main, .card.pdl = cuda->queue.card.pdl && branches == 1};
    /* A step on the caller's rows resets the cursor as it starts. */
    if (!cuda->caller.done)
        cuda_check(cuda, launch_advance(joined, cuda->cursor, cuda->graph_records));
}

/* Captures on our own stream, since the caller's may not allow capture. */
static cudaGraphExec_t record(Cuda *cuda, const GraphRecipe *recipe, int steps) {
    const Queue queue = cuda->queue;
    cudaStream_t stream = cuda->backend.stream;
    if (cuda_check(cuda, cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal)))
        return NULL;
    cuda->graph_records = steps * cuda->backend.seats;
    record_branches(cuda, recipe);
    cuda->queue = queue;

    cudaGraph_t graph = NULL;
    cudaGraphExec_t ready = NULL;
    /* Without the flag, a reduction's kernels would lose their stream's priority. */
    const int flags = cuda->backend.wait ? cudaGraphInstantiateFlagUseNodePriority : 0;
    if (!cuda_check(cuda, cudaStreamEndCapture(stream, &graph)))
        cuda_check(cuda, cudaGraphInstantiate(&ready, graph, flags));
    if (graph) (void)cudaGraphDestroy(graph);
    return ready;
}

cudaGraphExec_t cuda_graph(Cuda *cuda, const GraphRecipe *recipe, int size) {
    cudaGraphExec_t *graph = &cuda->graphs[recipe->recording][size];
    if (!*graph) *graph = record(cuda, recipe, graph_sizes[size]);
    return *graph;
}

static int most_steps(const Cuda *cuda, Split split) {
    const Plan *plan = &cuda->backend.plan;
    const int parts =
        tree_parts(plan->batch, plan->micro_batch) - plan->parts_before - plan->parts_after;
    const int passes = split == SPLIT_TRAIN ? ceil_div(parts, 1 + cuda->backend.most_beside) : 1;
    return max_int(1, MAX_RECORDED_LAYERS / max_int(1, passes) / plan->net.layers);
}

int cuda_shared_steps(const Cuda *cuda) {
    const int window = cuda->feed[SPLIT_TRAIN].window;
    int size = 0;
    while (graph_sizes[size] > most_steps(cuda, SPLIT_TRAIN) || window % graph_sizes[size]) size++;
    return graph_sizes[size];
}

void cuda_queue_graphs(Cuda *cuda, int n, const void *context) {
    const GraphRecipe *recipe = context;
    const bool shared = recipe->split == SPLIT_TRAIN && cuda->backend.wait;
    const int most = shared ? cuda->shared_steps : most_steps(cuda, recipe->split);
    for (int size = 0; size < GRAPH_SIZES; size++) {
        const int steps = graph_sizes[size];
        if (steps > most) continue;
        for (; n >= steps && !cuda->status; n -= steps) {
            cudaGraphExec_t graph = cuda_graph(cuda, recipe, size);
            if (graph) cuda_check(cuda, cudaGraphLaunch(graph, cuda->queue.stream));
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
