// A row consumer takes one tile of rows forward and back. Each GEMM's accumulator, once rounded, is
// the next GEMM's A fragment in the same registers, so its warps never wait for each other.
#pragma once

#include "kernels/cuda/fused/stmatrix.cuh"
#include "kernels/cuda/rows/block.cuh"

template <int WIDTH, class Fast, bool USUAL>
struct RowConsumer : RowsBlock<WIDTH> {
    using Base = RowsBlock<WIDTH>;
    using Base::buffer, Base::net, Base::origin, Base::shared, Base::segment, Base::args,
        Base::batch, Base::objective;
    static constexpr int DEPTH = WIDTH / 16, TILES = WIDTH / TILE;
    using Accumulator = float[WIDTH / 2];
    using Values = Bf16Fragment[DEPTH];

    const int number;
    // The address that this lane gives ldmatrix and stmatrix, for the first 16 columns of a buffer
    // at cell 0.
    const uint32_t lane_row =
        this->base + (number * segment.consumer_cells + threadIdx.x % WARP / 16 * TILE +
                      threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % 16) *
                         CELL;
    LossPart loss = {};

    __device__ RowConsumer(const Base &block, int number) : Base(block), number(number) {}

    __device__ void store(int cell, int group, const Bf16Fragment &pairs,
                          bool wanted = true) const {
        stmatrix_x4<8 * CELL, TILE * CELL>(lane_row + (cell + group * 2 * TILE) * CELL, pairs,
                                           wanted);
    }
    __device__ __forceinline__ void load(Values &values, int cell) const {
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            values[i] = ldmatrix_x4<K_MAJOR>(lane_row + (cell + i * 2 * TILE) * CELL);
    }
    __device__ const float *biases(int l) const {
        return reinterpret_cast<const float *>(shared + net.biases * CELL) + l * WIDTH;
    }
    template <Major MAJOR>
    __device__ SharedOperand<MAJOR> weights(int l, int units, int first_cell = 0) const {
        return chunked<MAJOR>(
            origin + net.second_weights + (l - 1) * (WIDTH * WIDTH / 8) + first_cell, units);
    }

    // Starts one wgmma group for each tile of units, so that the first tile's activations overlap
    // the second tile's GEMM.
    __device__ __forceinline__ void start_forward(float (&sums)[TILES][32], Values &values,
                                                  int l) const {
#pragma unroll
        for (int tile = 0; tile < TILES; tile++)
            start_at_bias(sums[tile], biases(l) + tile * TILE, TILE), fence_operand(sums[tile]);
        if (l > 0) {
#pragma unroll
            for (int tile = 0; tile < TILES; tile++)
                mma_start<true>(sums[tile], values, weights<K_MAJOR>(l, WIDTH, tile * TILE));
            return;
        }
        const auto rows = chunked<K_MAJOR>(origin + this->x_cell(number, buffer));
#pragma unroll
        for (int tile = 0; tile < TILES; tile++)
            mma_start_depth(sums[tile], rows, chunked<K_MAJOR>(origin + tile * TILE, WIDTH),
                            net.layer[0].in_pad);
    }

    // Runs the layers below the segment's top one, and leaves that layer's inputs in `values`.
    template <class UnitKind>
    __device__ __forceinline__ void forward(Values &values, UnitKind kind, uint32_t key,
                                            int position) {
        int l = 0;
#pragma unroll 1
        do {
            float sums[TILES][32];
            // A wgmma hides this wait. With mma.sync, the barrier would keep the compiler from
            // mixing the product's instructions with the activations'.
            const bool saves_first = l + 1 == max(segment.lowest, 1);
            if (!HAS_WGMMA && saves_first) Base::wait(number, BUFFERS_EMPTY);
            start_forward(sums, values, l);
            if (HAS_WGMMA && saves_first) Base::wait(number, BUFFERS_EMPTY);
            const Activator activator(kind, args.units.activation,
                                      seat_dropout(args.units, batch.step), key, l, position);
            mma_wait<TILES - 1>(), fence_operand(sums[0]);
#pragma unroll
            for (int tile = 0; tile < TILES; tile++) {
                const int first = tile * GROUPS;
#pragma unroll
                for (int i = 0; i < GROUPS; i++)
                    store(saved_delta(&segment, WIDTH, l), first + i,
                          activator(sums[tile] + 8 * i, 16 * (first + i)), l + 1 >= segment.lowest);
                // The last tile's wgmma reads `values` until this wait.
                if (tile + 1 < TILES) mma_finish(sums[tile + 1]), fence_operand(sums[tile]);
#pragma unroll
                for (int i = 0; i < GROUPS; i++) {
                    values[first + i] = pack_fragment(sums[tile] + 8 * i);
                    store(saved_input(&segment, WIDTH, l + 1), first + i, values[first + i],
                          l + 1 >= segment.lowest);
                }
            }
        } while (++l < segment.top);
    }

    // Turns layer l's deltas into those of the layer below. With `stores`, it first writes them to
    // `cell`, where they otherwise are already. The wgrad consumers start on them meanwhile.
    template <int COUNT>
    __device__ __forceinline__ void backward_layer(Values &below, Bf16Fragment (&deltas)[COUNT],
                                                   int l, int cell, bool stores) {
        Accumulator sum;
        Values slopes;
        order_with_ldmatrix();
        load(slopes, saved_delta(&segment, WIDTH, l - 1));
        order_with_ldmatrix();
#pragma unroll
        for (int i = 0; i < COUNT; i++) store(cell, i, deltas[i], stores);
        if (!HAS_WGMMA) Base::arrive(number, DELTA_FULL, segment.top - l);
        mma_start<false>(sum, deltas, weights<MN_MAJOR>(l, 16 * COUNT));
        if (HAS_WGMMA) Base::arrive(number, DELTA_FULL, segment.top - l);
        mma_finish(sum);
#pragma unroll
        for (int i = 0; i < DEPTH; i++) below[i] = pack_fragment(sum + 8 * i) * slopes[i];
    }

    // Turns the last hidden layer's values into its deltas.
    template <int UNITS>
    __device__ __forceinline__ void last_layer(Values &values, const Step &step, int first_row) {
        float outputs[UNITS / 2];
        start_at_bias(outputs, biases(segment.top), UNITS);
        mma_start<true>(outputs, values, weights<K_MAJOR>(segment.top, UNITS));
        const int rows = pass_rows(&step, batch.offset, batch.micro_batch) - first_row;
        Target target[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = fragment_row() + 8 * half;
            target[half] = read_target(
                objective, this->y(number, buffer) + row * this->y_row_bytes(), row < rows);
        }
        mma_finish(outputs);
        fragment_loss<UNITS / 2, USUAL>(loss, outputs, objective, target, step.rows);
        Bf16Fragment deltas[UNITS / 16];
#pragma unroll
        for (int i = 0; i < UNITS / 16; i++) deltas[i] = pack_fragment(outputs + 8 * i);
        backward_layer(values, deltas, segment.top, segment.last_delta, true);
    }

    // Starts from the deltas of the segment's highest hidden layer.
    __device__ __forceinline__ void backward(Values &deltas, int first_row) {
#pragma unroll 1
        for (int l = min(segment.top, net.layers - 2); l >= max(segment.lowest, 1); l--)
            backward_layer(deltas, deltas, l, saved_delta(&segment, WIDTH, l), l < segment.top);
        if (segment.lowest > 0) {
#pragma unroll
            for (int i = 0; i < DEPTH; i++)
                store_fragment(this->boundary_delta(first_row), 16 * i, deltas[i]);
            return;
        }
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            store(saved_delta(&segment, WIDTH, 0), i, deltas[i], segment.top > 0);
        Base::arrive(number, DELTA_FULL, segment.top);
    }

    // `block_row` is where the first row consumer's tile starts.
    __device__ __forceinline__ void run(const Step &step, int block_row) {
        Base::wait(number, ROWS_FULL);
        const int first_row = block_row + number * TILE;
        Values values = {};
        if (segment.top == 0)
            Base::wait(number, BUFFERS_EMPTY);
        else
            with_dropout<Fast, !USUAL || WIDTH == TILE>(args.units, [&](auto kind) {
                forward(values, kind, step.dropout_key, batch.offset + first_row);
            });
        if (!HAS_WGMMA) Base::arrive(number, INPUTS_FULL);
        if (!this->takes_loss()) {
            load(values, segment.y + buffer * segment.y_cells);
        } else if (net.last_units == PAD) {
            last_layer<PAD>(values, step, first_row);
        } else {
            last_layer<TILE>(values, step, first_row);
        }
        if (segment.wgrad_tiles) backward(values, first_row);
        buffer ^= 1;
    }
};

// Picks the instance of a kernel for these arguments. Instances<WIDTH, Fast, USUAL>::KERNEL names
// each. One kernel with every activation and loss would spill registers.
template <template <int, class, bool> class Instances>
static auto rows_instance(const RowsArgs &args) {
    const auto with = [&](auto fast) {
        using Fast = decltype(fast);
        // At width 128 there are no registers to spare for dropout in the usual instance.
        const bool usual = is_usual_step(&args.objective, &args.batch) &&
                           (args.net.width == TILE || !args.units.dropout.threshold);
        if constexpr (HAS_WGMMA)
            if (args.net.width > TILE)
                return usual ? Instances<2 * TILE, Fast, true>::KERNEL
                             : Instances<2 * TILE, Fast, false>::KERNEL;
        return usual ? Instances<TILE, Fast, true>::KERNEL : Instances<TILE, Fast, false>::KERNEL;
    };
#define INSTANCE_WITH(constant, ...) with(FastForm<constant>{}),
    const decltype(with(FastForm<ACTIVATION_GELU>{})) kernels[] = {EACH_ACTIVATION(INSTANCE_WITH)};
    return kernels[args.units.activation];
}
