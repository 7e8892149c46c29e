// The strips kernel, which strips.h draws.
#include "kernels/cuda/strips/consumer.cuh"
#include "kernels/cuda/strips/producer.cuh"

template <int ROWS>
static __global__ void __launch_bounds__(CONSUMER_THREADS + WARPGROUP, 1)
    strip_kernel(const __grid_constant__ StripArgs args) {
    extern __shared__ __align__(1024) char shared[];
    const StripBlock<ROWS> strip = {args, args.plan, shared};
    strip.prepare();
    if (warpgroup_index() == STRIP_CONSUMERS)
        StripProducer<ROWS>{strip}.run();
    else
        StripConsumer<ROWS>{strip}.run();
}

cudaError_t launch_strips(Queue queue, const StripArgs *args) {
    const int rows = args->plan.rows;
    const auto kernel = rows == 8    ? strip_kernel<8>
                        : rows == 16 ? strip_kernel<16>
                        : rows == 32 ? strip_kernel<32>
                                     : strip_kernel<64>;
    return launch(queue, {args->count, CONSUMER_THREADS + WARPGROUP, args->plan.shared_bytes},
                  kernel, *args);
}
