#include "kernels/cuda/runtime/seats.h"

#include <string.h>

#include "kernels/cuda/runtime/feed.h"
#include "kernels/cuda/runtime/graphs.h"
#include "kernels/cuda/runtime/memory.h"

int even_seats(int members, int most) {
    return members < 2 ? 1 : ceil_div(members, ceil_div(members, max_int(1, most)));
}

int cuda_seats(const Cuda *cuda) {
    const Plan *plan = &cuda->backend.plan;
    enum { BUSY_BYTES = 128 << 20, PARAM_BYTES = 18, UNIT_BYTES = 4 };
    if (plan->members < 2 || plan->micro_batch < plan->batch) return 1;
    const Net *net = &plan->net;
    const size_t units = net->size - net->first_bias + (size_t)net->layer[0].in_pad / 2;
    const size_t bytes = PARAM_BYTES * net->size + UNIT_BYTES * units * (size_t)plan->batch;
    return even_seats(plan->members,
                      (int)min_size(min_int(cuda->queue.card.sms / PAIRED_BACKENDS, MAX_SEATS),
                                    BUSY_BYTES / bytes));
}

static bool any_seat_drops(const Cuda *cuda) {
    for (int seat = 0; seat < cuda->backend.seats; seat++)
        if (cuda->seat_plans[seat].dropout.threshold) return true;
    return false;
}

Status cuda_assign(Backend *backend, int seat, const SeatPlan *given) {
    Cuda *cuda = cuda_of(backend);
    Plan *plan = &backend->plan;
    TRY(cuda_check(cuda, cudaSetDevice(plan->gpu)));
    cuda->seat_plans[seat] = *given;
    /* Recorded kernels hold a lone net's settings, or else whether any seat has dropout. */
    if (backend->seats == 1 || any_seat_drops(cuda) != (plan->dropout.threshold > 0)) {
        plan->rule = given->rule;
        plan->dropout = given->dropout;
        cuda_forget_graphs(cuda);
    }
    cuda_check(cuda, cudaMemcpyAsync(cuda_in_seat(cuda, seat, cuda->step.seat_plan), given,
                                     sizeof *given, cudaMemcpyHostToDevice, cuda->queue.stream));
    return given->rows ? cuda_attach_targets(cuda, seat, given->rows) : cuda->status;
}

Status cuda_allocate_kept(Cuda *cuda) {
    if (cuda->state[STATE_KEPT]) return STATUS_OK;
    TRY(cuda_check(cuda, cudaSetDevice(cuda->backend.plan.gpu)));
    cuda->state[STATE_KEPT] = cuda_zeros(cuda, cuda->backend.plan.net.size * sizeof(float));
    return cuda_allocated(cuda);
}

Status cuda_keep(Backend *backend, const bool *marked) {
    Cuda *cuda = cuda_of(backend);
    SeatMarks marks = {0};
    memcpy(marks.marked, marked, (size_t)backend->seats * sizeof *marked);
    TRY(cuda_check(cuda, cudaSetDevice(backend->plan.gpu)));
    TRY(cuda_allocate_kept(cuda));
    return cuda_check(cuda, launch_copy(cuda->queue, cuda->state[STATE_KEPT],
                                        cuda->state[STATE_PARAMS], backend->plan.net.size, &marks));
}
