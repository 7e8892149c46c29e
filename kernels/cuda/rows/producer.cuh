// The producer finds each row consumer's next rows and copies them into shared memory, while that
// consumer works on the current ones.
#pragma once

#include "kernels/cuda/fused/targets.cuh"
#include "kernels/cuda/rows/block.cuh"

template <int WIDTH>
struct RowProducer : RowsBlock<WIDTH> {
    using Base = RowsBlock<WIDTH>;
    using Base::buffer, Base::net, Base::shared, Base::segment, Base::args, Base::batch,
        Base::objective;
    static constexpr int SHARE = WARPGROUP / TILE; // neighbouring threads to a row

    const int thread = unsigned(opaque(threadIdx.x)) % WARPGROUP;

    __device__ RowProducer(const Base &block) : Base(block) {}

    __device__ int find_source(const Step &step, int first_row) const {
        return source_row(batch, step, first_row + thread / SHARE);
    }

    // Starts copying a row consumer's tile into its buffers number `which`.
    __device__ __forceinline__ void fetch(int source, int first_row, int consumer,
                                          int which) const {
        const int row = thread / SHARE, width = net.layer[0].in_pad;
        const bf16 *values =
            static_cast<const bf16 *>(batch.data.x) + size_t(max(source, 0)) * width;
        const uint32_t x = this->base + (this->x_cell(consumer, which) + row) * CELL;
#pragma unroll 1
        for (int column = thread % SHARE * 8; column < width; column += SHARE * 8)
            cp_async<16>(x + column * TILE * 2, values + column, source >= 0);

        const uint32_t y = shared_address(this->y(consumer, which));
        if (this->takes_loss())
            return copy_target<SHARE>(y + row * this->y_row_bytes(), objective, batch, source);
        const char *boundary = this->boundary_delta(first_row) + opaque(thread * CELL);
#pragma unroll
        for (int i = 0; i < TILE * WIDTH / 8; i += WARPGROUP)
            cp_async<16>(y + (i + thread) * CELL, boundary + i * CELL);
    }

    // All warpgroups call this. Each row consumer stands in for the producer, so that the first
    // tiles are fetched side by side.
    __device__ void fetch_first(int warpgroup, const Step &step, int block_row) const {
        const int consumer = warpgroup - FIRST_ROW_CONSUMER,
                  first_row = block_row + consumer * TILE;
        if (consumer >= 0 && consumer < this->row_consumers())
            fetch(find_source(step, first_row), first_row, consumer, 0);
    }

    // Called once the first rows have arrived.
    __device__ void start_row_consumers() const {
        this->each_row_consumer([](int consumer) { Base::arrive(consumer, ROWS_FULL); });
    }

    // Waits until a row consumer's spare buffers are free. With `more`, it then starts copying the
    // rows of `step` from `first_row` on into them.
    __device__ __forceinline__ void request(int consumer, bool more, const Step &step,
                                            int first_row) {
        // At width 128 this thread comes last to the barrier, as it is a wgrad consumer too, and
        // the row consumer is waiting. At width 64 it has time to find its row first.
        if (WIDTH > TILE) Base::wait(consumer, BUFFERS_EMPTY);
        const int source = find_source(step, first_row);
        if (WIDTH == TILE) Base::wait(consumer, BUFFERS_EMPTY);
        if (more) fetch(source, first_row, consumer, buffer ^ 1);
    }
    static __device__ void commit(int consumer) {
        cp_async_wait_all();
        fence_async_proxy();
        Base::arrive(consumer, ROWS_FULL);
    }

    // Called once for each of the row consumers' tiles. With `more`, it fetches their following
    // tiles, which start at `next_row` of step `next`.
    __device__ __forceinline__ void serve(bool more, const Step &next, int next_row) {
        this->each_row_consumer([&](int consumer) {
            request(consumer, more, next, next_row + consumer * TILE);
            if (more) commit(consumer);
        });
        buffer ^= 1;
    }
};
