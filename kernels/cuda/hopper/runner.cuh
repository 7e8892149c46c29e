// A runner's way through one tile of rows. Each product's result, once rounded, is the next one's
// operand in the same registers, so its warps never wait for each other.
#pragma once

#include "kernels/cuda/hopper/team.cuh"

template <int WIDTH>
struct Runner : Team<WIDTH> {
    using Team = ::Team<WIDTH>;
    using Team::buffer, Team::net, Team::origin, Team::shared, Team::stage, Team::work;
    static constexpr int DEPTH = WIDTH / 16, TILES = WIDTH / TILE;
    using Sums = float[WIDTH / 2];
    using Values = Pairs[DEPTH];

    const int number;
    // This lane's row for moving the first 16 columns to or from a buffer at cell 0.
    const uint32_t lane_row =
        this->base + (number * stage.runner_cells + threadIdx.x % WARP / 16 * TILE +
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
    __device__ Operand<READING> weights(int l, int units, int first_cell = 0) const {
        return chunked<READING>(
            origin + net.second_weights + (l - 1) * (WIDTH * WIDTH / 8) + first_cell, units);
    }

    // A tile of units at a time, so that the work on the first overlaps the product of the second.
    __device__ __forceinline__ void start_forward(float (&sums)[TILES][32], Values &values,
                                                  int l) const {
#pragma unroll
        for (int tile = 0; tile < TILES; tile++)
            start_at_bias(sums[tile], biases(l) + tile * TILE, TILE), pin(sums[tile]);
        if (l > 0) {
#pragma unroll
            for (int tile = 0; tile < TILES; tile++)
                start_product<true>(sums[tile], values, weights<ALONG_K>(l, WIDTH, tile * TILE));
            return;
        }
        const auto rows = chunked<ALONG_K>(origin + this->x_cell(number, buffer));
#pragma unroll
        for (int tile = 0; tile < TILES; tile++)
            start_terms(sums[tile], rows, chunked<ALONG_K>(origin + tile * TILE, WIDTH),
                        net.layer[0].in_pad);
    }

    // Leaves the inputs of the stage's top layer.
    template <class Kind>
    __device__ __forceinline__ void forward(Values &values, Kind kind, uint32_t key, int position) {
        int l = 0;
#pragma unroll 1
        do {
            float sums[TILES][32];
            start_forward(sums, values, l);
            if (l + 1 == max(stage.lowest, 1)) Team::hear(number, RELEASED);
            const Activator activator(kind, work.units, key, l, position);
            await_products<TILES - 1>(), pin(sums[0]);
#pragma unroll
            for (int tile = 0; tile < TILES; tile++) {
                const int first = tile * GROUPS;
#pragma unroll
                for (int i = 0; i < GROUPS; i++)
                    store(kept_delta(&stage, WIDTH, l), first + i,
                          activator(sums[tile] + 8 * i, 16 * (first + i)), l + 1 >= stage.lowest);
                // The last product reads `values` until here.
                if (tile + 1 < TILES) await_product(sums[tile + 1]), pin(sums[tile]);
#pragma unroll
                for (int i = 0; i < GROUPS; i++) {
                    values[first + i] = pack_pairs(sums[tile] + 8 * i);
                    store(kept_input(&stage, WIDTH, l + 1), first + i, values[first + i],
                          l + 1 >= stage.lowest);
                }
            }
        } while (++l < stage.top);
    }

    // From layer l's deltas to those below. They also go to `cell`, unless they came from
    // there, and the keepers start on them meanwhile.
    template <int COUNT>
    __device__ __forceinline__ void go_below(Values &below, Pairs (&deltas)[COUNT], int l, int cell,
                                             bool stores) {
        Sums sum;
#pragma unroll
        for (int i = 0; i < COUNT; i++) store(cell, i, deltas[i], stores);
        start_product<false>(sum, deltas, weights<TRANSPOSED>(l, 16 * COUNT));
        Team::tell(number, DELTA, stage.top - l);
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
        for (int i = 0; i < UNITS / 16; i++) deltas[i] = pack_pairs(outputs + 8 * i);
        go_below(values, deltas, stage.top, stage.last_delta, true);
    }

    // Starts from the deltas of the stage's highest hidden layer.
    __device__ __forceinline__ void backward(Values &deltas, int first_row) {
#pragma unroll 1
        for (int l = min(stage.top, net.layers - 2); l >= max(stage.lowest, 1); l--)
            go_below(deltas, deltas, l, kept_delta(&stage, WIDTH, l), l < stage.top);
        if (stage.lowest > 0) {
#pragma unroll
            for (int i = 0; i < DEPTH; i++)
                store_pairs(this->handed_down(first_row), 16 * i, deltas[i]);
            return;
        }
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            store(kept_delta(&stage, WIDTH, 0), i, deltas[i], stage.top > 0);
        Team::tell(number, DELTA, stage.top);
    }

    // `team_row` is where the first runner's tile starts.
    __device__ __forceinline__ void run(const Step &step, int team_row) {
        Team::hear(number, FETCHED);
        const int first_row = team_row + number * TILE;
        Values values = {};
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
