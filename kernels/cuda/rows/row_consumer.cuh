// A row consumer takes one tile of rows forward and back. Each GEMM's accumulator, once rounded, is
// the next GEMM's A fragment in the same registers, so its warps never wait for each other.
#pragma once

#include "kernels/cuda/fused/stmatrix.cuh"
#include "kernels/cuda/rows/block.cuh"

template <int WIDTH, class Fast, bool USUAL>
struct RowConsumer : RowsBlock<WIDTH> {
    using Base = RowsBlock<WIDTH>;
    using Base::buffer, Base::net, Base::origin, Base::segment, Base::args, Base::batch,
        Base::objective;
    static constexpr int DEPTH = WIDTH / 16, TILES = WIDTH / TILE;
    using Accumulator = float[WIDTH / 2];
    using Values = Bf16Fragment[DEPTH];
    // Stores to shared memory hold up whatever follows them, so forward results are saved only once
    // the next GEMM has started. At width 128 there are no registers to keep slopes that long.
    static constexpr bool KEEPS_SLOPES = WIDTH == TILE;
    // Starting each GEMM at the end of the loop over layers spares a branch for the first layer. At
    // width 128 that makes ptxas serialize the wgmmas.
    static constexpr bool ROTATES_LOOP = WIDTH == TILE;

    const int number;
    // The address that this lane gives ldmatrix and stmatrix, for the first 16 columns of a buffer
    // at cell 0.
    const uint32_t lane_row =
        this->base + (number * segment.consumer_cells + threadIdx.x % WARP / 16 * TILE +
                      threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % 16) *
                         CELL;
    LossPart loss = {};

    // Where a block has just one row consumer, its number is a constant, which saves registers.
    __device__ RowConsumer(const Base &block, int number)
        : Base(block), number(Base::DEDICATED_PRODUCER ? number : 0) {}

    struct LaneRow {
        uint32_t address;

        __device__ uint32_t of(int group) const { return address + group * 2 * TILE * CELL; }
    };
    // lane_row for the buffer at `cell`. Without `opaque` the compiler keeps an address for each
    // group of columns, in registers that width 128 cannot spare.
    __device__ LaneRow row_in(int cell) const {
        const uint32_t address = lane_row + cell * CELL;
        return {WIDTH > TILE ? opaque(address) : address};
    }
    static __device__ void store(LaneRow row, int group, const Bf16Fragment &pairs, bool wanted) {
        stmatrix_x4<8 * CELL, TILE * CELL>(row.of(group), pairs, wanted);
    }
    __device__ __forceinline__ void load(Values &values, int cell) const {
        const LaneRow row = row_in(cell);
#pragma unroll
        for (int i = 0; i < DEPTH; i++) values[i] = ldmatrix_x4<K_MAJOR>(row.of(i));
    }
    template <int COUNT>
    __device__ __forceinline__ void store(int cell, const Bf16Fragment (&values)[COUNT],
                                          bool wanted = true) const {
        const LaneRow row = row_in(cell);
#pragma unroll
        for (int i = 0; i < COUNT; i++) store(row, i, values[i], wanted);
    }
    __device__ uint32_t biases(int l, int tile = 0) const {
        return origin + net.biases + l * bias_cell(WIDTH) + bias_cell(tile * TILE);
    }
    template <Major MAJOR>
    __device__ SharedOperand<MAJOR> weights(int l, int units, int first_cell = 0) const {
        return chunked<MAJOR>(
            origin + net.second_weights + (l - 1) * (WIDTH * WIDTH / 8) + first_cell, units);
    }

    // Starts layer l's GEMM as one wgmma group for each tile of its units, so that the first tile's
    // activations overlap the second tile's GEMM.
    template <int COUNT_TILES, int COUNT>
    __device__ __forceinline__ void start_layer(float (&sums)[COUNT_TILES][COUNT], Values &values,
                                                int l) const {
        const BiasProduct set_to_biases;
#pragma unroll
        for (Bf16Fragment &pairs : values) fence_operand(pairs);
#pragma unroll
        for (int tile = 0; tile < COUNT_TILES; tile++)
            mma_group([&] {
                const auto from = weights<K_MAJOR>(l, COUNT_TILES * 2 * COUNT, tile * TILE);
                set_to_biases(sums[tile], biases(l, tile));
#pragma unroll
                for (int k = 0; k < DEPTH; k++) mma<true>(sums[tile], values[k], from, k);
            });
    }
    __device__ __forceinline__ void start_first_layer(float (&sums)[TILES][32]) const {
        const BiasProduct set_to_biases;
        const auto rows = chunked<K_MAJOR>(origin + this->x_cell(number, buffer));
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            mma_group([&] { set_to_biases(sums[tile], biases(0, tile)); });
            mma_start_depth(sums[tile], rows, chunked<K_MAJOR>(origin + tile * TILE, WIDTH),
                            net.layer[0].in_pad);
        }
    }

    // Saves what the layer below l has left in registers.
    __device__ __forceinline__ void save(const Values &values, const Values &slopes, int l,
                                         bool wanted) const {
        store(saved_input(&segment, WIDTH, l), values, wanted);
        if (KEEPS_SLOPES) store(saved_delta(&segment, WIDTH, l - 1), slopes, wanted);
    }

    // Waits for layer l's sums, and turns them into values and slopes.
    template <class Activate>
    __device__ __forceinline__ void activate(Values &values, Values &slopes,
                                             float (&sums)[TILES][32], const Activate &activator,
                                             int l) const {
        const LaneRow slopes_row = row_in(saved_delta(&segment, WIDTH, l));
        mma_wait<TILES - 1>(), fence_operand(sums[0]);
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
#pragma unroll
            for (int i = 0; i < GROUPS; i++) {
                const int group = tile * GROUPS + i;
                slopes[group] = activator(sums[tile] + 8 * i, 16 * group);
                if (KEEPS_SLOPES) continue;
                store(slopes_row, group, slopes[group], l + 1 >= segment.lowest);
                if (group % 2 && group + 1 < DEPTH) keep_stores_above();
            }
            // The last tile's wgmma reads `values` until this wait.
            if (tile + 1 < TILES) mma_finish(sums[tile + 1]), fence_operand(sums[tile]);
#pragma unroll
            for (int i = 0; i < GROUPS; i++)
                values[tile * GROUPS + i] = pack_fragment(sums[tile] + 8 * i);
        }
    }

    // Runs the layers below the segment's top one. The last one's values are not yet saved, nor
    // with KEEPS_SLOPES its slopes.
    template <bool MAY_DROP>
    __device__ __forceinline__ void forward(Values &values, Values &slopes, uint32_t key,
                                            int position) {
        // The wait for free buffers comes as late as the stores allow. It also holds back the
        // producer, so it is not left to the caller.
        const int first_saved = max(segment.lowest, 1);
        const int waits_in = KEEPS_SLOPES ? min(first_saved, segment.top - 1) : first_saved - 1;
        float sums[TILES][32];
        const auto start = [&](int l, bool is_first) {
            is_first ? start_first_layer(sums) : start_layer(sums, values, l);
            if (l == waits_in) Base::wait(number, BUFFERS_EMPTY);
            // Inside the loop the first layer passes through here too, which spares a branch.
            if (!is_first || !ROTATES_LOOP) save(values, slopes, l, l >= first_saved);
        };
        if (ROTATES_LOOP) start(0, true);
#pragma unroll 1
        for (int l = 0;;) {
            if (!ROTATES_LOOP) start(l, l == 0);
            with_dropout<Fast, MAY_DROP>(args.units, [&](auto kind) {
                const Activator activator(kind, args.units.activation,
                                          seat_dropout(args.units, batch.step), key, l, position);
                activate(values, slopes, sums, activator, l);
            });
            if (++l == segment.top) return;
            if (ROTATES_LOOP) start(l, false);
        }
    }

    // Turns layer l's deltas into those of the layer below, and loads that layer's slopes unless
    // HAS_SLOPES. With `stores`, it writes the deltas to `cell`, where they otherwise are already.
    // The wgrad consumers are waiting for them, so these stores go ahead of the GEMM.
    template <bool HAS_SLOPES, int COUNT>
    __device__ __forceinline__ void backward_layer(Values &below, Bf16Fragment (&deltas)[COUNT],
                                                   Values &slopes, int l, int cell, bool stores) {
        Accumulator sum;
        order_with_ldmatrix();
        if (!HAS_SLOPES) load(slopes, saved_delta(&segment, WIDTH, l - 1));
        order_with_ldmatrix();
        store(cell, deltas, stores);
        if (!HAS_WGMMA) Base::arrive(number, DELTA_FULL, segment.top - l);
        mma_start(sum, deltas, weights<MN_MAJOR>(l, 16 * COUNT));
        if (HAS_WGMMA) Base::arrive(number, DELTA_FULL, segment.top - l);
        mma_finish(sum);
#pragma unroll
        for (int i = 0; i < DEPTH; i++) below[i] = pack_fragment(sum + 8 * i) * slopes[i];
    }

    // Turns the last hidden layer's values into its deltas.
    template <int UNITS>
    __device__ __forceinline__ void last_layer(Values &values, Values &slopes, const Step &step,
                                               int first_row) {
        float sums[1][UNITS / 2], (&outputs)[UNITS / 2] = sums[0];
        start_layer(sums, values, segment.top);
        const int rows = pass_rows(&step, batch.offset, batch.micro_batch) - first_row;
        Target target[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = fragment_row() + 8 * half;
            target[half] = read_target(
                objective, this->y(number, buffer) + row * this->y_row_bytes(), row < rows);
        }
        store(saved_input(&segment, WIDTH, segment.top), values);
        if (!HAS_WGMMA) Base::arrive(number, INPUTS_FULL);
        mma_finish(outputs);
        fragment_loss<UNITS / 2, USUAL>(loss, outputs, objective, target, step.rows);
        Bf16Fragment deltas[UNITS / 16];
#pragma unroll
        for (int i = 0; i < UNITS / 16; i++) deltas[i] = pack_fragment(outputs + 8 * i);
        backward_layer<KEEPS_SLOPES>(values, deltas, slopes, segment.top, segment.last_delta, true);
    }

    // Starts from the deltas of the segment's highest hidden layer.
    __device__ __forceinline__ void backward(Values &deltas, int first_row) {
#pragma unroll 1
        for (int l = min(segment.top, net.layers - 2); l >= max(segment.lowest, 1); l--) {
            Values slopes;
            backward_layer<false>(deltas, deltas, slopes, l, saved_delta(&segment, WIDTH, l),
                                  l < segment.top);
        }
        if (segment.lowest > 0) {
            const int row = opaque(fragment_row()); // or its addresses would be hoisted, and spill
#pragma unroll
            for (int i = 0; i < DEPTH; i++)
                store_fragment(this->boundary_delta(first_row), 16 * i, deltas[i], row);
            return;
        }
        store(saved_delta(&segment, WIDTH, 0), deltas, segment.top > 0);
        Base::arrive(number, DELTA_FULL, segment.top);
    }

    // `block_row` is where the first row consumer's tile starts.
    __device__ __forceinline__ void run(const Step &step, int block_row) {
        this->refresh_addresses();
        Base::wait(number, ROWS_FULL);
        const int first_row = block_row + number * TILE;
        Values values = {}, slopes = {};
        // Width 64 is fastest with two copies of forward(), one of them free of dropout. At width
        // 128 two would spill registers, so the instance that may drop decides in each layer.
        const bool may_drop = WIDTH == TILE ? args.units.dropout.threshold : !USUAL;
        if (segment.top == 0)
            Base::wait(number, BUFFERS_EMPTY);
        else if (may_drop)
            forward<true>(values, slopes, step.dropout_key, batch.offset + first_row);
        else
            forward<false>(values, slopes, step.dropout_key, batch.offset + first_row);
        if (!this->takes_loss()) {
            if (segment.top > 0) save(values, slopes, segment.top, true);
            if (!HAS_WGMMA) Base::arrive(number, INPUTS_FULL);
            load(values, segment.y + buffer * segment.y_cells);
        } else if (net.last_units == PAD) {
            last_layer<PAD>(values, slopes, step, first_row);
        } else {
            last_layer<TILE>(values, slopes, step, first_row);
        }
        if (segment.wgrad_tiles) backward(values, first_row);
        buffer ^= 1;
    }
};
