// The strips kernel, which strips.h draws.
#include "kernels/cuda/strips/consumer.cuh"
#include "kernels/cuda/strips/producer.cuh"

template <int ROWS, bool USUAL>
static __global__ void __launch_bounds__(CONSUMER_THREADS + WARPGROUP, 1)
    strip_kernel(const __grid_constant__ StripArgs args) {
    extern __shared__ __align__(1024) char shared[];
    const KnownArgs<USUAL> known = {args.batch, args.objective};
    if (seat_is_idle(known.batch.step)) return pdl_wait();
    const StripBlock<ROWS> strip = {args, args.plan, shared, known.batch, known.objective};
    strip.prepare();
    if (warpgroup_index() == STRIP_CONSUMERS)
        StripProducer<ROWS>{strip}.run();
    else
        StripConsumer<ROWS, USUAL>{strip}.run();
}

template <bool USUAL>
static auto kernel_for(int rows) {
    return rows == 8    ? strip_kernel<8, USUAL>
           : rows == 16 ? strip_kernel<16, USUAL>
           : rows == 32 ? strip_kernel<32, USUAL>
                        : strip_kernel<64, USUAL>;
}

C_API cudaError_t IN_FORM(launch_strips)(Queue queue, const StripArgs *args) {
    const int rows = args->plan.rows;
    const bool usual = is_usual_step(&args->objective, &args->batch);
    return launch(queue, {args->count, CONSUMER_THREADS + WARPGROUP, args->plan.shared_bytes},
                  usual ? kernel_for<true>(rows) : kernel_for<false>(rows), *args);
}
