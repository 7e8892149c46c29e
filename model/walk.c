#include "model/walk.h"

static int micro_batches(int batch, int micro_batch) { return (batch - 1) / micro_batch + 1; }

int walk_slots(int batch, int micro_batch) {
    int slots = 1;
    for (int parts = micro_batches(batch, micro_batch); parts > 1; parts /= 2) slots++;
    return slots;
}

static void one_pass(Backend *backend, Pass pass) {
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
    for (int l = layers - 1; l >= 0; l--) ops->backward(backend, pass, l);
}

/* A batch's gradient is one fixed binary tree over its micro-batches. The slots are a stack of
 * finished subtrees: micro-batch k closes one subtree for each trailing one in k's bits. */
static void sum_micro_batches(Backend *backend) {
    const Plan *plan = &backend->plan;
    int depth = 0;
    for (int k = 0; k < micro_batches(plan->batch, plan->micro_batch); k++) {
        one_pass(backend, (Pass){SPLIT_TRAIN, k * plan->micro_batch, depth++});
        for (int bits = k; bits & 1; bits >>= 1, depth--)
            backend->ops.add_slot(backend, depth - 2, depth - 1);
    }
    for (; depth > 1; depth--) backend->ops.add_slot(backend, depth - 2, depth - 1);
}

static void one_step(Backend *backend, Split split, void *context) {
    (void)context;
    if (split == SPLIT_VALIDATE) {
        one_pass(backend, (Pass){.split = split});
        return;
    }
    sum_micro_batches(backend);
    backend->ops.update(backend);
}

Status walk_steps(Backend *backend, Split split, const Step *steps, StepResult *results, int n) {
    if (split == SPLIT_TRAIN && backend->ops.fused_steps)
        return backend->ops.fused_steps(backend, steps, results, n);
    return backend->ops.run(backend, split, steps, results, n, one_step, NULL);
}
