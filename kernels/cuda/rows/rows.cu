// The rows kernel, which rows.h draws.
#include "kernels/cuda/rows/instance.cuh"
#include "kernels/cuda/rows/row_consumer.cuh"
#include "kernels/cuda/rows/wgrad_consumer.cuh"

// With SQUARES, returns this thread's sum of the squares of what it stores.
template <bool SQUARES, int WIDTH>
static __device__ __forceinline__ double
store_gradient(float *flat, const WgradConsumer<WIDTH> &wgrad_consumer) {
    double squares = 0;
#pragma unroll
    for (int i = 0; i < MAX_WGRAD_TILES; i++) {
        if (i >= wgrad_consumer.segment.wgrad_tiles) break;
        const WgradExtent extent(wgrad_consumer.net, wgrad_consumer.segment.wgrad[i],
                                 wgrad_consumer.number);
        const int stride = extent.tile.in_pad;
        squares += store_floats<SQUARES>(
            flat + extent.tile.first_weight + extent.down * stride + extent.across, stride,
            extent.rows(), extent.columns(), wgrad_consumer.gradient[i]);
        const int index = wgrad_consumer.bias_index(i);
        if (index < 0) continue;
        const float upper = wgrad_consumer.bias(i % 2), lower = wgrad_consumer.bias(2 + i % 2);
        flat[index] = upper, flat[index + 8] = lower;
        if (SQUARES) squares = add_square(add_square(squares, upper), lower);
    }
    return squares;
}

template <int WIDTH, class Fast, bool USUAL>
static __global__ void __launch_bounds__(most_threads(WIDTH), 1)
    rows_kernel(const __grid_constant__ RowsArgs args, float *partials, double *squares,
                LossPart *losses) {
    using ThisBlock = RowsBlock<WIDTH>;
    extern __shared__ __align__(128) char shared[];
    const KnownArgs<USUAL> known = {args.batch, args.objective};
    const Step step = current_step(known.batch.step);
    const ThisBlock block(args, known, shared);
    block.prepare();
    const int first = blockIdx.x * args.row_consumers * TILE,
              stride = gridDim.x * args.row_consumers * TILE;
    const int rows = pass_rows(&step, args.batch.offset, args.batch.micro_batch);

    const int warpgroup = warpgroup_index();
    // The top segment waits for the update's weights. The others follow it, and so wait only for
    // the deltas from above.
    const auto fetch_rows = [&] { RowProducer<WIDTH>(block).fetch_first(warpgroup, step, first); };
    if (block.takes_loss()) fetch_rows(), pdl_wait();
    block.fetch_net();
    if (!block.takes_loss()) pdl_wait(), fetch_rows();
    block.await_copies();
    if (warpgroup == ThisBlock::PRODUCER && first < rows)
        RowProducer<WIDTH>(block).start_row_consumers();

    const auto produce = [&] {
        RowProducer<WIDTH> producer(block);
        for (int row = first; row < rows; row += stride)
            producer.serve(row + stride < rows, step, row + stride);
    };
    const auto wgrad = [&](int number) {
        WgradConsumer<WIDTH> wgrad_consumer(block, number);
        wgrad_consumer.zero_gradient();
        if (first < rows) wgrad_consumer.start_row_consumers();
        for (int row = first; row < rows; row += stride)
            wgrad_consumer.serve(row + stride < rows, step, row + stride, [](int, int) {});
        float *flat = block.own(partials) + size_t(blockIdx.x) * args.net.size;
        const double own = store_gradient<!USUAL>(flat, wgrad_consumer);
        if (USUAL || !squares) return;
        const double sum = warp_sum(own);
        if (threadIdx.x % WARP == 0) block.own(squares)[threadIdx.x / WARP] = sum;
    };
    const auto consume = [&](int number) {
        RowConsumer<WIDTH, Fast, USUAL> consumer(block, number);
        for (int row = first; row < rows; row += stride) consumer.run(step, row);
        const LossPart loss = warp_total(consumer.loss, args.segment.wgrad_tiles);
        if (block.takes_loss() && threadIdx.x % WARP == 0)
            block.own(
                losses)[4 * (blockIdx.x * args.row_consumers + number) + threadIdx.x / WARP % 4] =
                loss;
    };
    ThisBlock::specialize(warpgroup, produce, wgrad, consume);
}

namespace { // each form has its own
template <int WIDTH, class Fast, bool USUAL>
struct RowsInstances {
    static constexpr auto KERNEL = rows_kernel<WIDTH, Fast, USUAL>;
};
} // namespace

C_API cudaError_t IN_FORM(launch_rows)(Queue queue, const RowsArgs *args, int blocks,
                                       float *partials, double *squares, LossPart *losses) {
    return launch(queue, {blocks, block_threads(args->row_consumers), args->segment.shared_bytes},
                  rows_instance<RowsInstances>(*args), *args, partials, squares, losses);
}
