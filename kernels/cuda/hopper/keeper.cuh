// A keeper's part in a team: it multiplies the runners' deltas and inputs into its tiles of the
// gradient. It serves the runners in turn, which fixes the order of its sums.
#pragma once

#include "kernels/cuda/hopper/fetcher.cuh"

// The part of its layer that a keeper's tile of the gradient covers, as this thread's warp sees it.
struct HeldTile {
    const Layer &layer;
    int down, across, width;

    __device__ HeldTile(const TeamNet &net, const Move &move, int keeper)
        : layer(net.layer[move.layer]), width(move.columns) {
        const bool last = move.layer == net.layers - 1;
        const int sideways = width == PAD ? threadIdx.x % WARPGROUP / WARP * PAD : 0;
        down = last ? -sideways : keeper * TILE;
        across = last ? keeper * TILE + sideways : move.across;
    }
    __device__ int rows() const { return layer.out_pad - down; }
    __device__ int columns() const { return min(width, layer.in_pad - across); }
};

// One warp's sum += a b, of 16 x 16 by 16 x 8.
__device__ inline void multiply_in_warp(float *sum, const Pairs &a, uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, "
                 "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                 : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1));
}

template <int WIDTH>
struct Keeper : Team<WIDTH> {
    using Team = ::Team<WIDTH>;
    using Team::buffer, Team::net, Team::origin, Team::shared, Team::stage, Team::work;
    static constexpr int THREADS = Team::KEEPERS * WARPGROUP; // of all the keepers

    const int number;
    float gradient[HELD_TILES][32];
    float bias_gradient[4]; // column i belongs to tile i
    float narrow_bias[2];   // its column 0, apart because no warpgroup product writes it

    __device__ Keeper(const Team &team, int warpgroup)
        : Team(team), number(Team::KEEPERS == 1 ? 0 : warpgroup) {}

    __device__ void forget_gradient() {
#pragma unroll
        for (auto &tile : gradient) start_at_zero(tile);
        start_at_zero(bias_gradient);
        start_at_zero(narrow_bias);
    }

    __device__ bool fetches() const { return !Team::FETCHER_APART && number == Team::FETCHER; }
    // One that fetches hears this signal instead, which counts the same.
    __device__ void release(int runner) const {
        if (!fetches()) Team::tell(runner, RELEASED);
    }
    __device__ void start_runners() const {
        for (int runner = 0; runner < this->runners(); runner++) release(runner);
    }

    // A warpgroup's product has 64 rows, and the 48 unused ones would not fit in the registers.
    __device__ __forceinline__ void narrow_move(int runner) {
        const int lane = threadIdx.x % WARP;
        const uint32_t lane_row =
            this->base +
            (runner * stage.runner_cells + lane / 8 % 2 * TILE + lane / 16 * 8 + lane % 8) * CELL;
        const uint32_t deltas = lane_row + stage.move[0].deltas * CELL;
        const uint32_t inputs =
            lane_row + (stage.move[0].inputs + threadIdx.x / WARP * 2 * TILE) * CELL;
        const uint32_t selector = lane < 4 ? BF16_ONES : 0;
        float bias[4] = {narrow_bias[0], 0, narrow_bias[1], 0};
        Team::hear(runner, DELTA);
#pragma unroll
        for (int row = 0; row < TILE; row += 16) {
            const Pairs a = load_pairs<TRANSPOSED>(deltas + row * CELL);
            const Pairs b = load_pairs<TRANSPOSED>(inputs + row * CELL);
            multiply_in_warp(gradient[0], a, b.at[0], b.at[2]);
            multiply_in_warp(gradient[0] + 4, a, b.at[1], b.at[3]);
            multiply_in_warp(bias, a, selector, selector);
        }
        narrow_bias[0] = bias[0], narrow_bias[1] = bias[2];
    }

    __device__ __forceinline__ void start_move(int i, int runner) {
        const Move &move = stage.move[i];
        const bool is_last = i == 1 && move.layer == net.layers - 1;
        const int own = origin + runner * stage.runner_cells, side = number * TILE_CELLS;
        const int inputs = move.inputs + (move.layer == 0 ? buffer * stage.x_cells : 0);
        const int deltas = move.deltas + (move.deltas == stage.y ? buffer * stage.y_cells : 0);
        if (!move.across) {
            Team::hear(runner, DELTA, stage.top - move.layer);
            publish_to_tensor_cores();
        }
        start_gradient(gradient[i], bias_gradient, is_last ? !side : !move.across,
                       own + deltas + (is_last ? 0 : side),
                       chunked<TRANSPOSED>(own + inputs + (is_last ? side : 0)),
                       origin + net.selectors + i * SELECTOR_CELLS);
    }

    // Goes between a wait for tile i's product and a use of it.
    __device__ __forceinline__ void settle(int i) {
        i == 0 ? pin(bias_gradient) : pin(gradient[i]);
    }

    // Takes one tile from each runner. The first arguments are those of Fetcher::serve.
    // `started(runner, i)` is called once the product for tile i of the gradient is under way.
    template <class Started>
    __device__ __forceinline__ void serve(bool more, const Step &next, int next_row,
                                          Started started) {
        Fetcher<WIDTH> fetcher(*this);
        // Rows take about as long to arrive as the runner takes over one layer.
        const bool time_to_wait = stage.top > 1;
        if (fetches()) fetcher.request(0, more, next, next_row);
        if (fetches() && more && time_to_wait) fetcher.announce(0);
#pragma unroll 1
        for (int runner = fresh(0); runner < this->runners(); runner++) {
            if (!stage.moves) Team::hear(runner, DELTA);
#pragma unroll
            for (int i = 0; i < HELD_TILES; i++) {
                if (i >= stage.moves) break;
                if (i > 0)
                    start_move(i, runner);
                else if (stage.move[0].columns)
                    narrow_move(runner);
                started(runner, i);
            }
            await_products<0>();
#pragma unroll
            for (int i = 0; i < HELD_TILES; i++) settle(i);
            if (more) release(runner);
        }
        if (fetches() && more && !time_to_wait) fetcher.announce(0);
        buffer ^= 1;
    }

    __device__ float bias(int i) const {
        return i % 2 ? bias_gradient[i] : bias_gradient[i] + narrow_bias[i / 2];
    }
    // The flat index of the bias whose gradient is bias(half), or -1. That of the unit eight
    // further on is bias(2 + half).
    __device__ int bias_index(int half) const {
        const int i = fragment_column() + half;
        if (i >= stage.moves) return -1;
        const HeldTile held(net, stage.move[i], number);
        const bool live = held.width && held.across == 0 && fragment_row() < held.rows();
        return live ? int(held.layer.bias) + held.down + fragment_row() : -1;
    }
};
