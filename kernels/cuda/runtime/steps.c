/* The host takes no part in a step: the Steps go up in one copy, the kernels find theirs through a
 * cursor on the device, and the results come back in one copy. */
#include "kernels/cuda/runtime/steps.h"

#include <string.h>

#include "kernels/cuda/runtime/caller_rows.h"
#include "kernels/cuda/runtime/feed.h"
#include "kernels/cuda/runtime/graphs.h"

Status cuda_run_queued(Cuda *cuda, Split split, const Step *steps, StepResult *results, int n,
                       QueueSteps queue_steps, const void *context) {
    if (cuda->caller.done) return cuda_queue_caller_step(cuda, steps, queue_steps, context);
    TRY(cuda_check(cuda, cudaSetDevice(cuda->backend.plan.gpu)));
    cudaStream_t stream = cuda->queue.stream;
    const Feed *feed = &cuda->feed[cuda_feed_split(cuda, split)];
    const int window = feed->window, seats = cuda->backend.seats, records = n * seats;
    Step *staged = cuda->pinned_steps;
    memcpy(staged, steps, (size_t)records * sizeof *steps);
    for (int i = 0; window && i < records; i++) { /* streamed rows arrive already in order */
        staged[i].first = i % (2 * window) * feed->count - feed->first;
        staged[i].order_key = 0;
        staged[i].gap_rows = 0;
    }
    cuda_check(cuda,
               cudaMemcpyAsync((void *)cuda->step.steps, staged, (size_t)records * sizeof *steps,
                               cudaMemcpyHostToDevice, stream));
    cuda_check(cuda, cudaMemsetAsync(cuda->cursor, 0, sizeof *cuda->cursor, stream));

    for (int first = 0, count = 0; first < records && !cuda->status; first += count) {
        count = window ? min_int(window, records - first) : records;
        if (window) TRY(cuda_stream_rows(cuda, split, steps + first, count, first / window % 2));
        queue_steps(cuda, count / seats, context);
    }

    cuda_check(cuda,
               cudaMemcpyAsync(cuda->pinned_results, cuda->step.results,
                               (size_t)records * sizeof *results, cudaMemcpyDeviceToHost, stream));
    const Backend *backend = &cuda->backend;
    if (backend->wait && !cuda->status) cuda->status = backend->wait(backend->waiter);
    if (backend->wait) TRY(cuda->status); /* after a rank fails, the stream may never finish */
    TRY(cuda_check(cuda, cudaStreamSynchronize(stream)));
    memcpy(results, cuda->pinned_results, (size_t)records * sizeof *results);
    return STATUS_OK;
}

Status cuda_run(Backend *backend, Split split, const Step *steps, StepResult *results, int n,
                StepBody body, void *context) {
    const GraphRecipe recipe = {split == SPLIT_TRAIN ? RECORD_TRAIN : RECORD_VALIDATE, split, body,
                                context};
    return cuda_run_queued(cuda_of(backend), split, steps, results, n, cuda_queue_graphs, &recipe);
}

static void whole_step(Backend *backend, Split split, void *context) {
    (void)split, (void)context;
    cuda_of(backend)->whole_step(cuda_of(backend));
}

Status cuda_whole_steps(Backend *backend, const Step *steps, StepResult *results, int n) {
    const GraphRecipe recipe = {RECORD_WHOLE_STEP, SPLIT_TRAIN, whole_step, NULL};
    return cuda_run_queued(cuda_of(backend), SPLIT_TRAIN, steps, results, n, cuda_queue_graphs,
                           &recipe);
}
