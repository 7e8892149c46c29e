// A wgrad consumer multiplies the row consumers' deltas and inputs into its tiles of the weight
// gradient. It serves the row consumers in turn, which fixes the order of its sums.
#pragma once

#include "kernels/cuda/rows/producer.cuh"

// The part of its layer's weights that a WgradTile covers, as this thread's warp sees it.
struct WgradExtent {
    const WgradTile &tile;
    int down, across, width;

    __device__ WgradExtent(const RowsNet &net, const WgradTile &wgrad, int wgrad_consumer)
        : tile(wgrad), width(wgrad.columns) {
        const bool last = wgrad.layer == net.layers - 1;
        const int sideways = width == PAD ? threadIdx.x % WARPGROUP / WARP * PAD : 0;
        down = last ? -sideways : wgrad_consumer * TILE;
        across = last ? wgrad_consumer * TILE + sideways : wgrad.across;
    }
    __device__ int rows() const { return tile.out_pad - down; }
    __device__ int columns() const { return min(width, tile.in_pad - across); }
};

template <int WIDTH>
struct WgradConsumer : RowsBlock<WIDTH> {
    using Base = RowsBlock<WIDTH>;
    using Base::buffer, Base::net, Base::origin, Base::shared, Base::segment, Base::args;
    static constexpr int THREADS = Base::WGRAD_CONSUMERS * WARPGROUP; // of all the wgrad consumers

    const int number;
    float gradient[MAX_WGRAD_TILES][32];
    float bias_gradient[4]; // column i belongs to tile i
    float narrow_bias[2];   // column 0, kept apart because mma.sync writes it, not wgmma

    __device__ WgradConsumer(const Base &block, int warpgroup)
        : Base(block), number(Base::WGRAD_CONSUMERS == 1 ? 0 : warpgroup) {}

    __device__ void zero_gradient() {
#pragma unroll
        for (auto &tile : gradient) start_at_zero(tile);
        start_at_zero(bias_gradient);
        start_at_zero(narrow_bias);
    }

    __device__ bool is_producer() const {
        return !Base::DEDICATED_PRODUCER && number == Base::PRODUCER;
    }
    // One that is also the producer waits on this barrier instead, which counts as its arrival.
    __device__ void release(int consumer) const {
        if (!is_producer()) Base::arrive(consumer, BUFFERS_EMPTY);
    }
    __device__ void start_row_consumers() const {
        this->each_row_consumer([&](int consumer) { release(consumer); });
    }

    // Tile 0, through mma.sync. A wgmma has 64 rows, and the 48 that a narrow last layer leaves
    // unused would not fit in the registers.
    __device__ __forceinline__ void narrow_wgrad(int consumer) {
        const int lane = threadIdx.x % WARP;
        const uint32_t lane_row = this->base + (consumer * segment.consumer_cells +
                                                lane / 8 % 2 * TILE + lane / 16 * 8 + lane % 8) *
                                                   CELL;
        const uint32_t deltas = lane_row + segment.wgrad[0].deltas * CELL;
        const uint32_t inputs =
            lane_row + (segment.wgrad[0].inputs + threadIdx.x / WARP * 2 * TILE) * CELL;
        const uint32_t selector = lane < 4 ? BF16_ONES : 0;
        float bias[4] = {narrow_bias[0], 0, narrow_bias[1], 0};
        Base::wait(consumer, DELTA_FULL);
#pragma unroll
        for (int row = 0; row < TILE; row += 16) {
            const Bf16Fragment a = ldmatrix_x4<MN_MAJOR>(deltas + row * CELL);
            const Bf16Fragment b = ldmatrix_x4<MN_MAJOR>(inputs + row * CELL);
            mma_sync(gradient[0], a, b.at[0], b.at[2]);
            mma_sync(gradient[0] + 4, a, b.at[1], b.at[3]);
            mma_sync(bias, a, selector, selector);
        }
        narrow_bias[0] = bias[0], narrow_bias[1] = bias[2];
    }

    __device__ __forceinline__ void start_wgrad(int i, int consumer) {
        const WgradTile &wgrad = segment.wgrad[i];
        const bool is_last = i == 1 && wgrad.layer == net.layers - 1;
        const int own = origin + consumer * segment.consumer_cells, side = number * TILE_CELLS;
        const int inputs = wgrad.inputs + (wgrad.layer == 0 ? buffer * segment.x_cells : 0);
        const int deltas =
            wgrad.deltas + (wgrad.deltas == segment.y ? buffer * segment.y_cells : 0);
        if (!wgrad.across) {
            Base::wait(consumer, DELTA_FULL, segment.top - wgrad.layer);
            fence_async_proxy();
        }
        mma_start_wgrad(gradient[i], bias_gradient, is_last ? !side : !wgrad.across,
                        own + deltas + (is_last ? 0 : side),
                        chunked<MN_MAJOR>(own + inputs + (is_last ? side : 0)),
                        origin + net.selectors + i * SELECTOR_CELLS);
    }

    // Goes between the wait for tile i's wgmma and any use of the result.
    __device__ __forceinline__ void fence_tile(int i) {
        i == 0 ? fence_operand(bias_gradient) : fence_operand(gradient[i]);
    }

    // Takes one tile of rows from each row consumer. The first arguments are those of
    // RowProducer::serve. It calls started(consumer, i) once gradient tile i's wgmma has started.
    template <class Started>
    __device__ __forceinline__ void serve(bool more, const Step &next, int next_row,
                                          Started started) {
        this->refresh_addresses();
        RowProducer<WIDTH> producer(*this);
        // Rows take about as long to arrive as a row consumer takes over one layer. With several
        // layers there is time to wait for them before the first delta is ready.
        const bool time_to_wait = segment.top > 1;
        if (is_producer()) producer.request(0, more, next, next_row);
        if (is_producer() && more && time_to_wait) producer.commit(0);
        this->each_row_consumer([&](int consumer) {
            if (!HAS_WGMMA) Base::wait(consumer, INPUTS_FULL);
            if (!segment.wgrad_tiles) Base::wait(consumer, DELTA_FULL);
#pragma unroll
            for (int i = 0; i < MAX_WGRAD_TILES; i++) {
                if (i >= segment.wgrad_tiles) break;
                if (i > 0)
                    start_wgrad(i, consumer);
                else if (segment.wgrad[0].columns)
                    narrow_wgrad(consumer);
                started(consumer, i);
            }
            // A wgrad consumer that also produces has only one row consumer.
            if (is_producer() && more && !time_to_wait) producer.commit(0);
            mma_wait<0>();
#pragma unroll
            for (int i = 0; i < MAX_WGRAD_TILES; i++) fence_tile(i);
            if (more) release(consumer);
        });
        buffer ^= 1;
    }

    __device__ float bias(int i) const {
        return i % 2 ? bias_gradient[i] : bias_gradient[i] + narrow_bias[i / 2];
    }
    // If this thread has a bias's gradient from tile i, returns its index in the flat arrays, and
    // otherwise -1. The gradient is bias(i % 2), and that of eight units on is bias(2 + i % 2).
    __device__ int bias_index(int i) const {
        if (i >= segment.wgrad_tiles || i / 2 * 2 != fragment_column()) return -1;
        const WgradExtent extent(net, segment.wgrad[i], number);
        const bool live = extent.width && extent.across == 0 && fragment_row() < extent.rows();
        return live ? extent.tile.first_bias + extent.down + fragment_row() : -1;
    }
};
