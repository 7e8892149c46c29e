// The top of a net in one kernel. Four warpgroups share out each layer's tiles of units, while a
// fifth moves weights in and results out. All meet before each product and before the loss.
#include "kernels/cuda/hopper/mover.cuh"
#include "kernels/cuda/hopper/multiplier.cuh"

template <int ROWS>
static __global__ void __launch_bounds__(MULTIPLIERS + WARPGROUP, 1)
    strip_kernel(const __grid_constant__ Strips work) {
    extern __shared__ __align__(1024) char shared[];
    const Strip<ROWS> strip = {work, work.plan, shared};
    strip.prepare();
    if (warpgroup_index() == STRIP_GROUPS)
        Mover<ROWS>{strip}.run();
    else
        Multiplier<ROWS>{strip}.run();
}

cudaError_t launch_strips(Queue queue, const Strips *work) {
    const int rows = work->plan.rows;
    const auto kernel = rows == 8    ? strip_kernel<8>
                        : rows == 16 ? strip_kernel<16>
                        : rows == 32 ? strip_kernel<32>
                                     : strip_kernel<64>;
    return launch(queue, {work->count, MULTIPLIERS + WARPGROUP, work->plan.shared_bytes}, kernel,
                  *work);
}
