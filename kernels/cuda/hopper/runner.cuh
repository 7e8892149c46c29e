// A runner's way through one tile of rows. Each product's result, once rounded, is the next one's
// operand in the same registers, so its warps never wait for each other.
#pragma once

#include "kernels/cuda/hopper/team.cuh"

template <int WIDTH>
struct Runner : Team<WIDTH> {
    using Team = ::Team<WIDTH>;
    using Team::buffer, Team::net, Team::origin, Team::shared, Team::stage, Team::work;
    static constexpr int DEPTH = WIDTH / 16;
    using Sums = float[WIDTH / 2];
    using Values = Pairs[DEPTH];

    const int number;
    // This lane's row for moving the first 16 columns to or from a buffer at cell 0.
    const uint32_t lane_row =
        shared_address(shared) + (number * stage.runner_cells + threadIdx.x % WARP / 16 * TILE +
                                  threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % 16) *
                                     CELL;
    LossPart loss = {};

    __device__ Runner(const Team &team, int number) : Team(team), number(number) {}

    // A predicate, as a branch would keep the work on neighbouring groups from overlapping.
    __device__ void store(int cell, int group, const Pairs &pairs, bool wanted = true) const {
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0;"
                     "@p stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4}; }" ::"r"(
                         lane_row + (cell + group * 2 * TILE) * CELL),
                     "r"(pairs.at[0]), "r"(pairs.at[1]), "r"(pairs.at[2]), "r"(pairs.at[3]),
                     "r"(int(wanted))
                     : "memory");
    }
    __device__ __forceinline__ void load(Values &values, int cell) const {
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            values[i] = load_pairs<ALONG_K>(lane_row + (cell + i * 2 * TILE) * CELL);
    }
    __device__ const float *biases(int l) const {
        return reinterpret_cast<const float *>(shared + net.biases * CELL) + l * WIDTH;
    }
    template <Reading READING>
    __device__ Operand<READING> weights(int l, int units) const {
        return chunked<READING>(origin + net.second_weights + (l - 1) * (WIDTH * WIDTH / 8), units);
    }

    __device__ __forceinline__ void multiply_first(Sums &sum) const {
        const auto rows = chunked<ALONG_K>(origin + this->x_cell(number, buffer));
        start_at_bias(sum, biases(0), WIDTH);
        pin(sum);
        int k = 0;
#pragma unroll 1
        do start_products([&] { multiply(sum, rows, chunked<ALONG_K>(origin, WIDTH), k); });
        while (16 * ++k < net.layer[0].in_pad);
        if (stage.lowest <= 1) Team::hear(number, RELEASED);
        await_product(sum);
    }

    // Leaves the inputs of the stage's top layer.
    template <class Kind>
    __device__ __forceinline__ void forward(Values &values, Kind kind, uint32_t key, int position) {
        Sums sum;
        multiply_first(sum);
#pragma unroll 1
        for (int l = 0;;) {
            const Activator activator(kind, work.units, key, l, position);
#pragma unroll
            for (int i = 0; i < DEPTH; i++) {
                const Activations units = activator(sum + 8 * i, 16 * i);
                values[i] = units.value;
                store(kept_input(&stage, WIDTH, l + 1), i, units.value, l + 1 >= stage.lowest);
                store(kept_delta(&stage, WIDTH, l), i, units.slope, l + 1 >= stage.lowest);
            }
            if (++l == stage.top) return;
            start_at_bias(sum, biases(l), WIDTH);
            start_product<true>(sum, values, weights<ALONG_K>(l, WIDTH));
            if (l + 1 == stage.lowest) Team::hear(number, RELEASED);
            await_product(sum);
        }
    }

    // From layer l's deltas to those below. The keepers start on layer l's meanwhile.
    template <int COUNT>
    __device__ __forceinline__ void go_below(Values &below, Pairs (&deltas)[COUNT], int l) {
        Sums sum;
        start_product<false>(sum, deltas, weights<TRANSPOSED>(l, 16 * COUNT));
        Team::tell(number, DELTA + stage.top - l);
        Values slopes;
        load(slopes, kept_delta(&stage, WIDTH, l - 1));
        await_product(sum);
#pragma unroll
        for (int i = 0; i < DEPTH; i++) below[i] = pack_pairs(sum + 8 * i) * slopes[i];
    }

    // Turns the last hidden layer's values into its deltas.
    template <int UNITS>
    __device__ __forceinline__ void last_layer(Values &values, const Step &step, int first_row) {
        float outputs[UNITS / 2];
        start_at_bias(outputs, biases(stage.top), UNITS);
        start_product<true>(outputs, values, weights<ALONG_K>(stage.top, UNITS));
        const int rows = pass_rows(&step, work.batch.offset, work.batch.micro_batch) - first_row;
        Target target[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = fragment_row() + 8 * half;
            target[half] = read_target(
                work.objective, this->y(number, buffer) + row * this->y_row_bytes(), row < rows);
        }
        await_product(outputs);
        fragment_loss<UNITS / 2>(loss, outputs, work.objective, target, step.rows);
        Pairs deltas[UNITS / 16];
#pragma unroll
        for (int i = 0; i < UNITS / 16; i++)
            store(stage.last_delta, i, deltas[i] = pack_pairs(outputs + 8 * i));
        go_below(values, deltas, stage.top);
    }

    // Starts from the deltas of the stage's highest hidden layer.
    __device__ __forceinline__ void backward(Values &deltas, int first_row) {
#pragma unroll 1
        for (int l = min(stage.top, net.layers - 2); l >= stage.lowest; l--) {
#pragma unroll
            for (int i = 0; i < DEPTH; i++)
                store(kept_delta(&stage, WIDTH, l), i, deltas[i], l < stage.top);
            // Telling would do, but racecheck then misses the order, and waiting costs nothing.
            if (l == 0) return Team::hear(number, DELTA + stage.top);
            go_below(deltas, deltas, l);
        }
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            store_pairs(this->handed_down(first_row), 16 * i, deltas[i]);
    }

    // `team_row` is where the first runner's tile starts.
    __device__ __forceinline__ void run(const Step &step, int team_row) {
        const int first_row = team_row + number * TILE;
        Values values;
        Team::hear(number, FETCHED); // the first time, also the net
        if (stage.top == 0)
            Team::hear(number, RELEASED);
        else
            with_kind(work.units, [&](auto kind) {
                forward(values, kind, step.dropout_key, work.batch.offset + first_row);
            });
        if (!this->takes_loss()) {
            load(values, stage.y + buffer * stage.y_cells);
        } else if (net.last_units == PAD) {
            last_layer<PAD>(values, step, first_row);
        } else {
            last_layer<TILE>(values, step, first_row);
        }
        if (stage.moves) backward(values, first_row);
        buffer ^= 1;
    }
};
