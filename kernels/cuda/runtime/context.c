#include "kernels/cuda/runtime/context.h"

Status cuda_check(Cuda *cuda, cudaError_t error) {
    if (error == cudaSuccess || cuda->status) return cuda->status;
    cuda->status = cuda_status(error);
    const int stalled = cuda->pinned ? cuda->pinned->stalled : 0;
    if (stalled == STALLED_IN_EXCHANGE)
        error_set("the GPU timed out at a barrier between the blocks of a persistent kernel");
    else if (stalled)
        error_set("the GPU timed out at a barrier in a GEMM of layer %d", stalled);
    return cuda->status;
}

MatrixFormat cuda_format(const Cuda *cuda) {
    return cuda->backend.plan.precision == PRECISION_BF16 ? FORMAT_BF16 : FORMAT_FP32;
}

float *cuda_slot(Backend *backend, int slot) {
    return cuda_of(backend)->slots + (size_t)slot * slot_size(&backend->plan.net);
}

Batch cuda_batch(const Cuda *cuda, Pass pass) {
    return (Batch){cuda->step, cuda->feed[cuda_feed_split(cuda, pass.split)].data, pass.offset,
                   cuda->backend.plan.micro_batch * (1 + pass.beside)};
}

UnitOptions cuda_units(const Cuda *cuda, Split split) {
    const Plan *plan = &cuda->backend.plan;
    return (UnitOptions){plan->net.activation,
                         split == SPLIT_TRAIN ? plan->dropout : dropout_of(0)};
}

Objective cuda_objective(const Cuda *cuda, Split split) {
    const Objective objective = cuda->backend.plan.objective;
    return split == SPLIT_TRAIN ? objective : without_smoothing(objective);
}

Update cuda_update(const Cuda *cuda, SquareParts squares, LossParts losses) {
    const Plan *plan = &cuda->backend.plan;
    return (Update){
        .state = {cuda->state[STATE_PARAMS], cuda->state[STATE_MEAN], cuda->state[STATE_SQUARE]},
        .bf16_params = cuda->bf16_params,
        .gradient = cuda->slots,
        .size = plan->net.size,
        .first_bias = plan->net.first_bias,
        .rule = plan->rule,
        .step = cuda->step,
        .squares = squares,
        .losses = losses};
}

void cuda_queue_update(Cuda *cuda, Update update, bool gathers) {
    const NextRows next = gathers ? cuda_next_rows(cuda) : (NextRows){0};
    cuda_check(cuda, launch_update(cuda->queue, update, next.x, next.batch));
}

void cuda_gather(Cuda *cuda, Pass pass, DeviceMatrix x) {
    const Plan *plan = &cuda->backend.plan;
    const Batch batch = cuda_batch(cuda, pass);
    const bool first =
        pass.split == SPLIT_TRAIN && pass.offset == plan->parts_before * plan->micro_batch;
    if (first) cuda->next_rows = (NextRows){x, batch};
    if (!first || cuda->step.ahead == 0) cuda_check(cuda, launch_gather(cuda->queue, x, batch));
}

NextRows cuda_next_rows(const Cuda *cuda) {
    NextRows next = cuda->next_rows;
    next.batch.step.ahead += cuda->backend.seats;
    return next.batch.step.ahead < cuda->graph_records ? next : (NextRows){0};
}

void cuda_finish_pass(Cuda *cuda, Pass pass, LossParts losses) {
    const Plan *plan = &cuda->backend.plan;
    const bool training = pass.split == SPLIT_TRAIN;
    float *slot = cuda_slot(&cuda->backend, pass.slot);
    if (training && plan->micro_batch < plan->batch)
        cuda->losses = (PassLosses){losses, 1 + pass.beside, slot};
    else
        cuda_check(cuda, launch_total_loss(cuda->queue, training ? slot + plan->net.size : NULL,
                                           losses, cuda->step));
}
