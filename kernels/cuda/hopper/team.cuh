// A team's way through one tile of rows; team.h has the layout.
#pragma once

#include "kernels/cuda/hopper/async.cuh"
#include "kernels/cuda/hopper/fragment.cuh"
#include "kernels/cuda/hopper/team.h"

// The byte in shared memory of weight (unit, input) of layer l, and of a bias.
__device__ inline uint32_t weight_byte(const TeamNet &net, int l, int unit, int input) {
    const int units = l == net.layers - 1 ? net.layer[l].out_pad : net.width;
    return (net.weights[l] + input / 8 * units + unit) * CELL + input % 8 * 2;
}
__device__ inline uint32_t bias_byte(const TeamNet &net, int l, int unit) {
    return net.biases * CELL + (l * net.width + unit) * 4;
}

// The part of its layer that a warpgroup's tile of the gradient covers.
struct HeldTile {
    const Layer &layer;
    int down, across;

    __device__ HeldTile(const TeamNet &net, const Move &move, int warpgroup)
        : layer(net.layer[move.layer]) {
        const bool last = move.layer == net.layers - 1;
        down = last ? 0 : warpgroup * TILE;
        across = last ? warpgroup * TILE : move.across;
    }
    __device__ int rows() const { return layer.out_pad - down; }
    __device__ int columns() const { return layer.in_pad - across; }
};

template <int WIDTH>
struct Team {
    static constexpr int THREADS = 2 * WIDTH;

    const TeamWork &work;
    const TeamNet &net;
    const Stage &stage;
    char *shared;
    const int warpgroup = WIDTH == TILE ? 0 : warpgroup_index();
    const uint32_t origin = tensor_place(shared_address(shared));
    // This lane's row for moving its warpgroup's first 16 columns to or from a buffer at cell 0.
    const uint32_t lane_row =
        shared_address(shared) + warpgroup * TILE_BYTES +
        (threadIdx.x % WARP / 16 * TILE + threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % 16) *
            CELL;
    int buffer = 0; // which x and y hold the current rows
    float gradient[HELD_TILES][32];
    float bias_gradient[4]; // column i belongs to tile i
    LossPart loss;

    __device__ Team(const TeamWork &work, char *shared)
        : work(work), net(work.net), stage(work.stage), shared(shared) {
        forget_gradient();
        // The padding must be zero, and what is read past a narrow delta must not be a NaN.
        for (int at = CELL * threadIdx.x; at < stage.shared_bytes; at += CELL * THREADS)
            *reinterpret_cast<uint4 *>(shared + at) = {};
        sync();
        // A product with selector i adds a delta's column sums to column i of `bias_gradient`.
        uint32_t *selectors = reinterpret_cast<uint32_t *>(shared + net.selectors * CELL);
        if (const int i = threadIdx.x / 4; i < HELD_TILES)
            selectors[i * WARP + threadIdx.x] = BF16_ONE << 16 | BF16_ONE;
    }

    __device__ void forget_gradient() {
#pragma unroll
        for (auto &tile : gradient) start_at_zero(tile);
        start_at_zero(bias_gradient);
        loss = {};
    }

    static __device__ void sync() { asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory"); }
    static __device__ void hand_over() { publish_to_tensor_cores(), sync(); }

    __device__ void store(int cell, int group, const Pairs &pairs) const {
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         lane_row + (cell + group * 2 * TILE) * CELL),
                     "r"(pairs.at[0]), "r"(pairs.at[1]), "r"(pairs.at[2]), "r"(pairs.at[3])
                     : "memory");
    }
    __device__ Pairs load(int cell, int group) const {
        Pairs pairs;
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(pairs.at[0]), "=r"(pairs.at[1]), "=r"(pairs.at[2]), "=r"(pairs.at[3])
                     : "r"(lane_row + (cell + group * 2 * TILE) * CELL)
                     : "memory");
        return pairs;
    }

    // Starts copying the layers up to the stage's top.
    __device__ void fetch_net() const {
        const uint32_t base = shared_address(shared);
        const int unit = threadIdx.x / 2, side = threadIdx.x % 2;
        for (int l = 0; l <= stage.top; l++) {
            const Layer &layer = net.layer[l];
            if (unit >= layer.out_pad) continue;
            const bf16 *from =
                static_cast<const bf16 *>(work.bf16_params) + layer.weight + unit * layer.in_pad;
            const uint32_t step = weight_byte(net, l, 0, 16) - weight_byte(net, l, 0, 0);
            uint32_t to = base + weight_byte(net, l, unit, 8 * side);
            for (int input = 8 * side; input < layer.in_pad; input += 16, to += step)
                copy_async<16>(to, from + input);
            if (threadIdx.x % 8 == 0)
                copy_async<16>(base + bias_byte(net, l, unit), work.params + layer.bias + unit);
        }
    }

    __device__ bool takes_loss() const { return stage.top == net.layers - 1; }
    __device__ char *y(int which) const {
        return shared + (stage.y + which * stage.y_cells) * CELL;
    }
    __device__ int y_row_bytes() const { return stage.y_cells * CELL / TILE; }
    // Only the same thread of the next stage reads these, so they stay in register order.
    __device__ Pairs *handed_down(int first_row) const {
        return static_cast<Pairs *>(work.handed_down) + size_t(first_row) * (WIDTH / 8) +
               threadIdx.x;
    }

    // Starts copying the pass's rows from `first_row` on. Two threads take each row, in the
    // warpgroup that has no part in the loss, if there is one.
    __device__ __forceinline__ void fetch(const Step &step, int first_row, int which) const {
        if (!takes_loss()) {
#pragma unroll
            for (int i = 0; i < GROUPS; i++)
                copy_async<16>(shared_address(y(which)) + (i * THREADS + threadIdx.x) * CELL,
                               handed_down(first_row) + i * THREADS);
        }
        if (warpgroup != WIDTH / TILE - 1) return;
        const int row = threadIdx.x % WARPGROUP / 2, side = threadIdx.x % 2;
        const int source = source_row(work.batch, step, first_row + row);
        const bool live = source >= 0;
        const size_t at = live ? source : 0;
        const int width = net.layer[0].in_pad;
        const bf16 *values = static_cast<const bf16 *>(work.batch.data.x) + at * width;
        const uint32_t x = shared_address(shared) + (stage.x + which * stage.x_cells + row) * CELL;
#pragma unroll 1
        for (int column = side * 8; column < width; column += 16)
            copy_async<16>(x + column * TILE * 2, values + column, live);
        if (!takes_loss()) return;
        const float *targets = static_cast<const float *>(work.batch.data.y);
        const uint32_t to = shared_address(y(which)) + row * y_row_bytes();
        if (work.objective.loss == LOSS_CROSS_ENTROPY) {
            if (side == 0) copy_async<4>(to, targets + at, live);
            return;
        }
#pragma unroll 1
        for (int column = side * 4; column < work.objective.outputs; column += 8)
            copy_async<16>(to + 4 * column, targets + at * work.objective.out_pad + column, live);
    }

    // Waits for all that was fetched, and frees the last tile's buffers.
    __device__ void await_fetches() const { await_own_copies(), hand_over(); }

    __device__ const float *biases(int l) const {
        return reinterpret_cast<const float *>(shared + net.biases * CELL) + l * WIDTH;
    }

    // Leaves the handing over of its values to whatever comes next.
    __device__ __forceinline__ void hidden_layer(int l, bool keeps_slopes, uint32_t key,
                                                 int position) {
        float sum[32];
        start_at_bias(sum, biases(l) + warpgroup * TILE, TILE);
        const auto weights = chunked<ALONG_K>(origin + net.weights[l] + warpgroup * TILE, WIDTH);
        const int values = stage.input[l + 1], slopes = stage.delta[l];
        if (l == 0) {
            multiply_now(sum, chunked<ALONG_K>(origin + stage.x + buffer * stage.x_cells), weights,
                         net.layer[0].in_pad);
        } else {
            const auto rows = chunked<ALONG_K>(origin + stage.input[l]);
            hand_over();
            multiply_now<WIDTH>(sum, rows, weights);
        }
        with_kind(work.units, [&](auto kind) {
            const Activator activator(kind, work.units, key, l, position);
            const auto activate = [&](bool with_slopes) {
#pragma unroll
                for (int i = 0; i < GROUPS; i++) {
                    const Activations units = activator(sum + 8 * i, warpgroup * TILE + 16 * i);
                    store(values, i, units.value);
                    if (with_slopes) store(slopes, i, units.slope);
                }
            };
            keeps_slopes ? activate(true) : activate(false);
        });
    }

    template <int COUNT>
    __device__ __forceinline__ void take_loss(const Step &step, int first_row) {
        float outputs[COUNT];
        const int last = net.layers - 1;
        start_at_bias(outputs, biases(last), TILE);
        multiply_now<WIDTH>(outputs, chunked<ALONG_K>(origin + stage.input[last]),
                            chunked<ALONG_K>(origin + net.weights[last], work.objective.out_pad));
        const int rows = pass_rows(&step, work.batch.offset, work.batch.micro_batch) - first_row;
        Target target[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = fragment_row() + 8 * half;
            target[half] = read_target(work.objective, y(buffer) + row * y_row_bytes(), row < rows);
        }
        fragment_loss<COUNT>(loss, outputs, work.objective, target, step.rows);
#pragma unroll
        for (int i = 0; i < COUNT / 8; i++)
            if (i == 0 || 16 * i < work.objective.out_pad)
                store(stage.delta[last], i, pack_pairs(outputs + 8 * i));
    }

    // Ends with the top layer's delta in place. `meanwhile` is for fetching the next tile.
    template <class Meanwhile>
    __device__ __forceinline__ void forward(const Step &step, int first_row, bool training,
                                            Meanwhile meanwhile) {
        const int hidden = min(stage.top + 1, net.layers - 1);
#pragma unroll 1
        for (int l = 0; l < hidden; l++)
            hidden_layer(l, training && l >= stage.lowest, step.dropout_key,
                         work.batch.offset + first_row);
        if (takes_loss()) {
            hand_over();
            if (warpgroup == 0)
                work.objective.out_pad == PAD ? take_loss<PAD / 2>(step, first_row)
                                              : take_loss<TILE / 2>(step, first_row);
        } else {
            const Pairs *from_above = reinterpret_cast<const Pairs *>(y(buffer)) + threadIdx.x;
            const int delta = stage.delta[stage.top];
            Pairs deltas[GROUPS];
#pragma unroll
            for (int i = 0; i < GROUPS; i++) deltas[i] = from_above[i * THREADS] * load(delta, i);
#pragma unroll
            for (int i = 0; i < GROUPS; i++) store(delta, i, deltas[i]);
        }
        meanwhile();
        hand_over();
    }

    // `start_tile` queues the weight gradient's product, to run beside the element-wise work.
    template <class StartTile>
    __device__ __forceinline__ void go_below(const Move &move, bool is_last, int first_row,
                                             StartTile start_tile) {
        Pairs slopes[GROUPS];
#pragma unroll
        for (int i = 0; i < GROUPS; i++) slopes[i] = load(move.below, i);
        const auto deltas = chunked<ALONG_K>(origin + move.deltas);
        const int units = is_last ? work.objective.out_pad : WIDTH;
        const auto weights =
            chunked<TRANSPOSED>(origin + move.weights + warpgroup * 8 * units, units);
        float sum[32];
        start_at_zero(sum);
        is_last ? multiply_now(sum, deltas, weights, units)
                : multiply_now<WIDTH>(sum, deltas, weights);
        start_tile();
        if (move.below) {
#pragma unroll
            for (int i = 0; i < GROUPS; i++)
                store(move.below, i, pack_pairs(sum + 8 * i) * slopes[i]);
            hand_over();
        } else {
#pragma unroll
            for (int i = 0; i < GROUPS; i++)
                handed_down(first_row)[i * THREADS] = pack_pairs(sum + 8 * i);
        }
    }

    // `finished(i)` is called once tile i of the gradient is up to date.
    template <class Finished>
    __device__ __forceinline__ void backward(int first_row, Finished finished) {
#pragma unroll
        for (int i = 0; i < HELD_TILES; i++) {
            if (i >= stage.moves) break;
            const Move &move = stage.move[i];
            const bool is_last = i == 0 && takes_loss();
            const int side = warpgroup * TILE_CELLS;
            const int inputs = move.inputs + (move.layer == 0 ? buffer * stage.x_cells : 0);
            const auto start_tile = [&] {
                start_gradient(gradient[i], bias_gradient, is_last ? !side : !move.across,
                               origin + move.deltas + (is_last ? 0 : side),
                               origin + inputs + (is_last ? side : 0),
                               origin + net.selectors + i * SELECTOR_CELLS);
            };
            move.goes_below ? go_below(move, is_last, first_row, start_tile) : start_tile();
            await_products<0>();
            pin(gradient[i]);
            pin(bias_gradient);
            finished(i);
        }
    }

    // The flat index of the bias whose gradient is bias_gradient[half], or -1. That of the unit
    // eight further on is bias_gradient[2 + half].
    __device__ int bias_index(int half) const {
        const int i = fragment_column() + half;
        if (i >= stage.moves) return -1;
        const HeldTile held(net, stage.move[i], warpgroup);
        const bool live = held.across == 0 && fragment_row() < held.rows();
        return live ? int(held.layer.bias) + held.down + fragment_row() : -1;
    }
};
