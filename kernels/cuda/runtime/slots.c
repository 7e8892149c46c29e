#include "kernels/cuda/runtime/slots.h"

#include "kernels/cuda/runtime/memory.h"

int cuda_side_by_side(Cuda *cuda, int partials) {
    enum { MOST = 32, BUSY_BYTES = 128 << 20, UNIT_BYTES = 4 };
    const Plan *plan = &cuda->backend.plan;
    const Net *net = &plan->net;
    const int own =
        tree_parts(plan->batch, plan->micro_batch) - plan->parts_before - plan->parts_after;
    const size_t units = net->size - net->first_bias + (size_t)net->layer[0].in_pad / 2;
    const size_t bytes = (1 + (size_t)partials) * net->size * sizeof(float) +
                         UNIT_BYTES * units * (size_t)plan->micro_batch;
    int most = plan->micro_batch % TILE ? 1 : MOST; /* a tile of rows cannot be cut */
    while (most > 1 && most * bytes > BUSY_BYTES) most /= 2;
    most = min_int(most, own);
    if (most < 2) return 1;
    cuda->backend.most_beside = most - 1;
    cuda_free(cuda, cuda->slots);
    cuda->slots =
        cuda_zeros(cuda, ((size_t)plan->slots + most - 1) * slot_size(net) * sizeof(float));
    return most;
}

void cuda_fold(Cuda *cuda, Queue queue, float *out, const SumTerms *terms, Span span, bool whole) {
    Fold fold = {chunks_of(&cuda->backend.plan.net), span, out,
                 .squares = whole ? cuda->squares : NULL};
    if (span.end == fold.chunks.count) {
        fold.losses = cuda->losses;
        cuda->losses.leaves = 0;
    }
    if (whole || terms->order.count > 1 || terms->at[0] != out) {
        cuda_check(cuda, launch_fold(queue, fold, terms));
    } else if (fold.losses.leaves) { /* only they are left to add */
        fold.span.first = span.end - 1;
        fold.out = fold.losses.slot + fold.chunks.size;
        cuda_check(cuda, launch_fold(queue, fold, &(SumTerms){{.count = 1}, {fold.out}}));
    }
}

void cuda_sum_slots(Backend *backend, SlotSum sum, bool whole) {
    SumTerms terms = {.order = tree_order(sum)};
    for (int t = 0; t < terms.order.count; t++) terms.at[t] = cuda_slot(backend, sum.first + t);
    cuda_fold(cuda_of(backend), cuda_of(backend)->queue, cuda_slot(backend, sum.first), &terms,
              (Span){0, chunks_of(&backend->plan.net).count}, whole);
}

Update cuda_update_range(const Cuda *cuda, Range range, size_t moments_at) {
    const int last = chunks_of(&cuda->backend.plan.net).count - 1;
    Update update = cuda_update(cuda, (SquareParts){cuda->squares, last},
                                (LossParts){(LossPart *)(cuda->squares + last), 1});
    update.state[STATE_PARAMS] += range.first;
    update.state[STATE_MEAN] += moments_at;
    update.state[STATE_SQUARE] += moments_at;
    if (update.bf16_params) update.bf16_params = (uint16_t *)update.bf16_params + range.first;
    update.gradient += range.first;
    update.size = range.count;
    update.first_bias -= min_size(update.first_bias, range.first);
    return update;
}

/* With one micro-batch there is no sum that could leave the squares. */
static void update_from_one_pass(Cuda *cuda) {
    const size_t size = cuda->backend.plan.net.size;
    const SquareParts squares = {cuda->squares, square_parts(size)};
    const LossParts loss = {(LossPart *)(cuda->slots + size), 1};
    cuda_check(cuda, launch_squares(cuda->queue, squares.part, cuda->slots, size, FORMAT_FP32));
    cuda_queue_update(cuda, cuda_update(cuda, squares, loss), true);
}

void cuda_update_from_slot(Backend *backend) {
    Cuda *cuda = cuda_of(backend);
    const Shard *shard = &backend->plan.shard;
    if (backend->plan.micro_batch == backend->plan.batch) {
        update_from_one_pass(cuda);
        return;
    }
    size_t moments_at = 0;
    for (int i = 0; i < shard->count; moments_at += shard->range[i++].count)
        cuda_queue_update(cuda, cuda_update_range(cuda, shard->range[i], moments_at),
                          i == shard->count - 1);
}
