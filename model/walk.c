#include "model/walk.h"

#include "base/integers.h"
#include "comm/reduce.h"

int walk_slots(int batch, int micro_batch) {
    const int parts = tree_parts(batch, micro_batch);
    return tree_slots(parts, (Span){0, parts});
}

/* Given a reducer, each layer's gradient may leave while the layers below are worked out. */
static void one_pass(Backend *backend, Pass pass, Reducer *reducer) {
    const Ops *ops = &backend->ops;
    if (ops->fused_pass) {
        ops->fused_pass(backend, pass);
        return;
    }
    const int layers = backend->plan.net.layers;
    ops->gather(backend, pass);
    for (int l = 0; l < layers; l++) ops->forward(backend, pass, l);
    ops->loss(backend, pass);
    if (pass.split != SPLIT_TRAIN) return;
    for (int l = layers - 1; l >= 0; l--) {
        ops->backward(backend, pass, l);
        if (reducer) reducer_start(reducer, l);
    }
}

static void sum_slots(Backend *backend, SlotSum sum, bool whole) {
    if (backend->ops.sum_slots) {
        backend->ops.sum_slots(backend, sum, whole);
        return;
    }
    for (int top = sum.first + sum.below; top > sum.first; top--)
        backend->ops.add_slot(backend, top - 1, top);
}

/* Walks this rank's share of the tree in model/tree.h, with the slots as its stack. Each pass takes
 * as large a subtree as the back end can. The last pass's additions are left to a reducer. */
static void sum_micro_batches(Backend *backend, Reducer *reducer) {
    const Plan *plan = &backend->plan;
    const int parts = tree_parts(plan->batch, plan->micro_batch);
    const Span share = reducer ? reducer->share : (Span){0, parts};
    for (int k = share.first, top = 0; k < share.end;) {
        const int most = min_int(1 + backend->most_beside, share.end - k);
        const Span subtree = tree_subtree(parts, (Span){k, k + most});
        const int closes = tree_closes(parts, share.first, subtree);
        const SlotSum sum = {top - closes, closes, subtree.end - k};
        const bool last = subtree.end == share.end;
        Reducer *taker = last ? reducer : NULL;
        if (taker) taker->last = sum;
        one_pass(backend, (Pass){SPLIT_TRAIN, k * plan->micro_batch, top, sum.leaves - 1}, taker);
        if (!taker && parts > 1) sum_slots(backend, sum, last);
        k = subtree.end;
        top = sum.first + 1;
    }
}

static void one_step(Backend *backend, Split split, void *reducer) {
    if (split == SPLIT_VALIDATE) {
        one_pass(backend, (Pass){.split = split}, NULL);
        return;
    }
    sum_micro_batches(backend, reducer);
    if (reducer)
        reducer_finish(reducer);
    else
        backend->ops.update(backend);
}

Status walk_steps(Backend *backend, Split split, const Step *steps, StepResult *results, int n) {
    if (split == SPLIT_TRAIN && backend->ops.fused_steps)
        return backend->ops.fused_steps(backend, steps, results, n);
    return backend->ops.run(backend, split, steps, results, n, one_step, NULL);
}

Status walk_shared_steps(Reducer *reducer, Split split, const Step *steps, StepResult *results,
                         int n) {
    Backend *backend = reducer->backend;
    Ranks *ranks = reducer->ranks;
    if (split == SPLIT_VALIDATE) {
        const Span own = tree_share(n, ranks->rank, ranks->count);
        if (own.first < own.end)
            TRY(walk_steps(backend, split, steps + own.first, results + own.first,
                           own.end - own.first));
        return ranks_gather(ranks, results, n, sizeof *results);
    }
    /* One part cannot be shared. Each rank takes the whole step, and so keeps one device's bits. */
    if (!reducer->bucket_count) return walk_steps(backend, split, steps, results, n);

    if (backend->stream) ranks_watch(ranks, "queueing steps"); /* a full queue blocks */
    Status status = backend->ops.run(backend, split, steps, results, n, one_step, reducer);
    if (!status) status = reducer_end_steps(reducer);
    ranks_watch(ranks, NULL);
    return status;
}
