// What the warpgroups of a rows block share. rows.h has the layout.
#pragma once

#include "kernels/cuda/rows/biases.cuh"
#include "kernels/cuda/sm80/cp_async.cuh"
#include "kernels/cuda/sm80/named_barrier.cuh"

// The byte in shared memory of weight (unit, input) of layer l.
__device__ inline uint32_t weight_byte(const RowsNet &net, int l, int unit, int input) {
    const int units = l == net.layers - 1 ? net.last_units : net.width;
    return (weights_at(&net, l) + input / 8 * units + unit) * CELL + input % 8 * 2;
}

__device__ inline uint4 select(bool first, uint4 a, uint4 b) {
    return {first ? a.x : b.x, first ? a.y : b.y, first ? a.z : b.z, first ? a.w : b.w};
}

// Each row consumer has a set of named barriers:
//
//   ROWS_FULL        from the producer: the next tile of rows has arrived.
//   BUFFERS_EMPTY    from the wgrad consumers, to it and the producer: the last tile has been read.
//   DELTA_FULL + i   from it, to the wgrad consumers: the delta of layer `top - i` is ready.
//   INPUTS_FULL      the same for the saved inputs, and only without wgmma. The first DELTA_FULL
//                    implies it, but racecheck does not see that.
enum NamedBarrier {
    ROWS_FULL,
    BUFFERS_EMPTY,
    DELTA_FULL,
    BARRIERS_PER_CONSUMER = DELTA_FULL + MAX_WGRAD_TILES,
    INPUTS_FULL = BARRIERS_PER_CONSUMER // those forms have no second row consumer
};

// The wgrad consumers and the producer are the first warpgroups.
constexpr int FIRST_ROW_CONSUMER = HAS_WGMMA ? 2 : 1;
static __host__ __device__ constexpr int block_threads(int row_consumers) {
    return (FIRST_ROW_CONSUMER + row_consumers) * WARPGROUP;
}
static __host__ __device__ constexpr int most_threads(int width) {
    return block_threads(HAS_WGMMA ? 2 * TILE / width : 1);
}

template <int WIDTH>
struct RowsBlock {
    static constexpr int WGRAD_CONSUMERS = WIDTH / TILE;
    static constexpr bool DEDICATED_PRODUCER = HAS_WGMMA && WIDTH == TILE;
    static constexpr int PRODUCER = DEDICATED_PRODUCER ? 1 : 0;

    const RowsArgs &args;
    const RowsNet &net;
    const Segment &segment;
    const Batch &batch;
    const Objective &objective;
    char *shared;
    uint32_t base = uniform_shared_address(shared), origin = cell_of(base);
    int buffer = 0; // which x and y hold the current rows

    template <bool USUAL>
    __device__ RowsBlock(const RowsArgs &args, const KnownArgs<USUAL> &known, char *shared)
        : args(args), net(args.net), segment(args.segment), batch(known.batch),
          objective(known.objective), shared(shared) {}

    // Goes at the start of each tile. At width 128, ptxas would otherwise work out dozens of
    // addresses ahead of the loop over tiles, and spill them.
    __device__ void refresh_addresses() {
        if (WIDTH > TILE) base = warp_uniform(base), origin = cell_of(base);
    }

    template <class T>
    __device__ T *own(T *in_first_seat) const {
        return in_seat(batch.step.seats, in_first_seat);
    }

    // All threads start with this. It zeroes the net's padding.
    __device__ void prepare() const {
        for (int cell = threadIdx.x; cell < net.selectors; cell += blockDim.x)
            reinterpret_cast<uint4 *>(shared)[cell] = {};
        // A wgmma with selector i adds a delta's column sums to column i of an accumulator.
        if (const int i = threadIdx.x / WARP; i < MAX_WGRAD_TILES)
            reinterpret_cast<uint32_t *>(shared + net.selectors * CELL)[threadIdx.x] =
                threadIdx.x % WARP / 4 == i ? BF16_ONES : 0;
        __syncthreads();
    }

    // A warpgroup copies layer l through its registers, a tile at a time. Eight neighbouring lanes
    // load quickly only from few units, and store quickly only to eight different ones. So a thread
    // loads the same cell, its `column`, of every other unit among eight. Its i-th store is of the
    // unit i ^ column among those four, which keeps the eight lanes on different banks.
    __device__ __forceinline__ void fetch_layer(int l) const {
        constexpr int SIDE = WIDTH / TILE, CELLS = 4;
        const Layer &layer = net.layer[l];
        const int thread = threadIdx.x % WARPGROUP, column = thread % CELLS;
        const bf16 *weights = static_cast<const bf16 *>(own(args.bf16_params)) + layer.weight;
        const bool has_biases = 4 * thread < layer.out_pad;
        float4 biases = {};
        if (has_biases)
            biases = reinterpret_cast<const float4 *>(own(args.params) + layer.bias)[thread];
#pragma unroll 1
        for (int first_input = (thread / 8 % 2 * CELLS + column) * 8; first_input < layer.in_pad;
             first_input += WIDTH) {
            uint4 cells[SIDE * SIDE][CELLS];
            const auto each_tile = [&](auto visit) {
#pragma unroll
                for (int i = 0; i < SIDE * SIDE; i++) {
                    const int unit = thread / 16 * 8 + thread / CELLS % 2 + i / SIDE * TILE;
                    const int input = first_input + i % SIDE * TILE;
                    if (unit < layer.out_pad && input < layer.in_pad) visit(cells[i], unit, input);
                }
            };
            each_tile([&](uint4(&held)[CELLS], int unit, int input) {
#pragma unroll
                for (int i = 0; i < CELLS; i++)
                    held[i] = *reinterpret_cast<const uint4 *>(
                        weights + (unit + 2 * i) * layer.in_pad + input);
            });
            each_tile([&](uint4(&held)[CELLS], int unit, int input) {
#pragma unroll
                for (int i = 0; i < CELLS; i++) {
                    const auto pick = [&](int j) {
                        const uint4 a = held[j], b = held[j ^ 1];
                        return select(column & 1, b, a);
                    };
                    const uint4 near = pick(i), far = pick(i ^ 2);
                    *reinterpret_cast<uint4 *>(
                        shared + weight_byte(net, l, unit + 2 * (i ^ column), input)) =
                        select(column & 2, far, near);
                }
            });
        }
        if (!has_biases) return;
        const FourBiases terms(biases);
        char *to = shared + bias_byte(net, l, 4 * thread);
        *reinterpret_cast<uint2 *>(to) = terms.high;
        *reinterpret_cast<uint2 *>(to + CELL) = terms.low;
    }

    // All threads call this. It loads the layers up to the segment's top.
    __device__ void fetch_net() const {
#pragma unroll 1
        for (int l = warpgroup_index(); l <= segment.top; l += blockDim.x / WARPGROUP)
            fetch_layer(l);
    }
    // All threads call this last. It waits for the net and the first rows.
    static __device__ void await_copies() {
        cp_async_wait_all();
        fence_async_proxy();
        __syncthreads();
    }

    // The threads that arrive at a barrier or wait on it. Arriving does not block.
    static __device__ int participants(NamedBarrier barrier) {
        if (barrier == ROWS_FULL) return 2 * WARPGROUP;
        return (barrier == BUFFERS_EMPTY ? FIRST_ROW_CONSUMER + 1 : WGRAD_CONSUMERS + 1) *
               WARPGROUP;
    }
    static __device__ void arrive(int consumer, NamedBarrier barrier, int i = 0) {
        named_barrier_arrive(1 + consumer * BARRIERS_PER_CONSUMER + barrier + i,
                             participants(barrier));
    }
    static __device__ void wait(int consumer, NamedBarrier barrier, int i = 0) {
        named_barrier_sync(1 + consumer * BARRIERS_PER_CONSUMER + barrier + i,
                           participants(barrier));
    }

    // Calls produce(), wgrad(number) or consume(number), whichever is this warpgroup's job. A
    // dedicated producer hands most of its registers to the others.
    template <class Produce, class Wgrad, class Consume>
    static __device__ __forceinline__ void specialize(int warpgroup, Produce produce, Wgrad wgrad,
                                                      Consume consume) {
        if (DEDICATED_PRODUCER && warpgroup == PRODUCER) {
            if constexpr (DEDICATED_PRODUCER) set_registers<128, 40>(), produce();
        } else if (warpgroup < WGRAD_CONSUMERS) {
            if constexpr (DEDICATED_PRODUCER) set_registers<128, 200>();
            wgrad(warpgroup);
        } else {
            if constexpr (DEDICATED_PRODUCER) set_registers<128, 136>();
            consume(warpgroup - FIRST_ROW_CONSUMER);
        }
    }

    __device__ int row_consumers() const { return DEDICATED_PRODUCER ? args.row_consumers : 1; }
    template <class Work>
    __device__ __forceinline__ void each_row_consumer(Work work) const {
        work(0);
        if (row_consumers() > 1) work(1);
    }
    __device__ bool takes_loss() const { return segment.top == net.layers - 1; }
    __device__ int x_cell(int consumer, int which) const {
        return segment.x + consumer * segment.consumer_cells + which * segment.x_cells;
    }
    __device__ char *y(int consumer, int which) const {
        return shared +
               (segment.y + consumer * segment.consumer_cells + which * segment.y_cells) * CELL;
    }
    __device__ int y_row_bytes() const { return unsigned(segment.y_cells) * CELL / TILE; }
    __device__ char *boundary_delta(int first_row) const {
        return static_cast<char *>(own(args.boundary_delta)) +
               size_t(first_row) * WIDTH * sizeof(bf16);
    }
};
