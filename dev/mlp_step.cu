// A whole training step: gather, forward, loss, backward, clip and AdamW. A small net's arithmetic
// takes the card about a microsecond, so its step is all gaps between kernels, and each rung
// removes one kind. Every rung is the trainer's own code, and times are for one step of a long run.
#include "dev/harness/training.cuh"

extern "C" {
#include "kernels/cuda/runtime/steps.h"
}

// Ops.run without its graphs: it calls the step's body for each step, where the back end's own
// records the body once.
static Status run_unrecorded(Backend *backend, Split split, const Step *steps, StepResult *results,
                             int n, StepBody body, void *context) {
    using StepCall = std::function<void()>;
    const StepCall one_step = [&] { body(backend, split, context); };
    const QueueSteps queue = [](Cuda *cuda, int count, const void *step) {
        for (int &ahead = cuda->step.ahead; ahead < count; ahead++)
            (*static_cast<const StepCall *>(step))();
        cuda->step.ahead = 0;
        cuda_check(cuda, launch_advance(cuda->queue, cuda->cursor, count));
    };
    return cuda_run_queued(cuda_of(backend), split, steps, results, n, queue, &one_step);
}

// 1. cuBLASLt and element-wise kernels, launched one by one. The card waits for the host.
static void separate_launches(const SharedProblem &run, int) {
    Backend *backend = backend_of(*run, 1, "general");
    backend->ops.run = run_unrecorded;
    train(*run, backend);
}

// 2. The same kernels, recorded in a CUDA graph. The host is out of the way, but each kernel must
// still drain before the next one fills the card.
static void graph(const SharedProblem &run, int) { train(*run, backend_of(*run, 2, "general")); }

// 3. Fewer kernels: each GEMM does its layer's element-wise work in its epilogue, in registers.
static void fused_layers(const SharedProblem &run, int) {
    train(*run, backend_of(*run, 3, "layers"));
}

// 4. One kernel for the whole run, with the weights in shared memory. The net must fit there.
static void one_kernel(const SharedProblem &run, int) {
    train(*run, backend_of(*run, 4, "cluster"));
}

int main(int argc, char **argv) {
    const std::vector<NetShape> small = {{{3, 33, 1}, 257}, {{32, 64, 64, 16}, 256}};
    const std::vector<NetShape> middle = {{{301, 170, 37}, 99}, {{784, 256, 128, 10}, 256}};
    std::vector<Variant<SharedProblem>> variants = {
        {"separate launches", separate_launches},
        {"a CUDA graph", graph, SHIPPED},
        {"fused layers", fused_layers, SHIPPED},
    };
    const Ladder middle_net = ladder("middle net", prepare, middle, variants, BF16_CEILING);
    variants.push_back({"one persistent kernel", one_kernel, SHIPPED});
    const Ladder small_net = ladder("small net", prepare, small, variants, BF16_CEILING);
    return run_experiment(argc, argv, {small_net, middle_net});
}
