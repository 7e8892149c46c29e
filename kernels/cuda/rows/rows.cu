// The rows kernel, which rows.h draws.
#include "kernels/cuda/rows/row_consumer.cuh"
#include "kernels/cuda/rows/wgrad_consumer.cuh"

template <int WIDTH>
static __device__ __forceinline__ void store_gradient(float *flat,
                                                      const WgradConsumer<WIDTH> &wgrad_consumer) {
#pragma unroll
    for (int i = 0; i < MAX_WGRAD_TILES; i++) {
        if (i >= wgrad_consumer.segment.wgrad_tiles) break;
        const WgradExtent extent(wgrad_consumer.net, wgrad_consumer.segment.wgrad[i],
                                 wgrad_consumer.number);
        const int stride = extent.layer.in_pad;
        store_floats<false>(flat + extent.layer.weight + extent.down * stride + extent.across,
                            stride, extent.rows(), extent.columns(), wgrad_consumer.gradient[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int index = wgrad_consumer.bias_index(half);
        if (index < 0) continue;
        flat[index] = wgrad_consumer.bias(half);
        flat[index + 8] = wgrad_consumer.bias(2 + half);
    }
}

template <int WIDTH, class Fast, LossSet SET>
static __global__ void __launch_bounds__(most_threads(WIDTH), 1)
    rows_kernel(const __grid_constant__ RowsArgs args, float *partials, LossPart *losses) {
    using ThisBlock = RowsBlock<WIDTH>;
    extern __shared__ __align__(128) char shared[];
    const Step step = current_step(args.batch.step);
    const ThisBlock block(args, shared);
    block.prepare();
    const int first = blockIdx.x * args.row_consumers * TILE,
              stride = gridDim.x * args.row_consumers * TILE;
    const int rows = pass_rows(&step, args.batch.offset, args.batch.micro_batch);

    const int warpgroup = warpgroup_index();
    if (!block.takes_loss()) pdl_wait();
    if (warpgroup == ThisBlock::PRODUCER) RowProducer<WIDTH>(block).fetch_first(step, first);
    if (block.takes_loss()) pdl_wait();
    block.fetch_net();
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
        store_gradient(partials + size_t(blockIdx.x) * args.net.size, wgrad_consumer);
    };
    const auto consume = [&](int number) {
        RowConsumer<WIDTH, Fast, SET> consumer(block, number);
        for (int row = first; row < rows; row += stride) consumer.run(step, row);
        const LossPart loss = warp_total(consumer.loss);
        if (block.takes_loss() && threadIdx.x % WARP == 0)
            losses[4 * (blockIdx.x * args.row_consumers + number) + threadIdx.x / WARP % 4] = loss;
    };
    ThisBlock::specialize(warpgroup, produce, wgrad, consume);
}

template <int WIDTH, class Fast, LossSet SET>
struct RowsInstances {
    static constexpr auto KERNEL = rows_kernel<WIDTH, Fast, SET>;
};

cudaError_t launch_rows(Queue queue, const RowsArgs *args, int blocks, float *partials,
                        LossPart *losses) {
    return launch(queue, {blocks, block_threads(args->row_consumers), args->segment.shared_bytes},
                  rows_instance<RowsInstances>(*args), *args, partials, losses);
}
