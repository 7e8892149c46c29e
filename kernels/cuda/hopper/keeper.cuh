// A keeper's part in a team: it fetches the runners' rows, and multiplies their deltas and inputs
// into its tiles of the gradient. It serves the runners in turn, which fixes the order of its sums.
#pragma once

#include "kernels/cuda/hopper/team.cuh"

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
    static constexpr int SHARE = THREADS / TILE;

    const int number;
    float gradient[HELD_TILES][32];
    float bias_gradient[4]; // column i belongs to tile i
    float narrow_bias[2];   // its column 0, apart because no warpgroup product writes it

    __device__ Keeper(const Team &team, int warpgroup)
        : Team(team), number(Team::KEEPERS == 1 ? 0 : warpgroup) {}

    __device__ int runners() const { return WIDTH == TILE ? work.runners : 1; }

    __device__ void forget_gradient() {
#pragma unroll
        for (auto &tile : gradient) start_at_zero(tile);
        start_at_zero(bias_gradient);
        start_at_zero(narrow_bias);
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

    // Neighbouring threads share a row of each runner's tile, and each finds one runner's.
    __device__ int find_source(const Step &step, int team_row) const {
        const int runner = SHARE == 2 ? threadIdx.x % SHARE : 0;
        return source_row(work.batch, step, team_row + runner * TILE + threadIdx.x / SHARE);
    }

    // Starts copying a runner's rows.
    __device__ __forceinline__ void fetch(int found, int team_row, int runner, int which) const {
        const int first_row = team_row + runner * TILE;
        const int row = threadIdx.x / SHARE, part = threadIdx.x % SHARE;
        const uint32_t y = shared_address(this->y(runner, which));
        const int source = SHARE == 2 ? __shfl_sync(ALL_LANES, found, runner, SHARE) : found;
        const bool live = source >= 0;
        const size_t at = live ? source : 0;
        const int width = net.layer[0].in_pad;
        const bf16 *values = static_cast<const bf16 *>(work.batch.data.x) + at * width;
        const uint32_t x = shared_address(shared) + (this->x_cell(runner, which) + row) * CELL;
#pragma unroll 1
        for (int column = part * 8; column < width; column += SHARE * 8)
            copy_async<16>(x + column * TILE * 2, values + column, live);

        const float *targets = static_cast<const float *>(work.batch.data.y);
        const uint32_t to = y + row * this->y_row_bytes();
        if (!this->takes_loss()) {
#pragma unroll
            for (int i = 0; i < TILE * WIDTH / 8; i += THREADS)
                copy_async<16>(y + (i + threadIdx.x) * CELL,
                               this->handed_down(first_row) + (i + threadIdx.x) * CELL);
        } else if (work.objective.loss == LOSS_CROSS_ENTROPY) {
            if (part == 0) copy_async<4>(to, targets + at, live);
        } else {
#pragma unroll 1
            for (int column = part * 4; column < work.objective.outputs; column += SHARE * 4)
                copy_async<16>(to + 4 * column, targets + at * work.objective.out_pad + column,
                               live);
        }
    }

    static __device__ void announce_rows(int runner) {
        await_own_copies();
        publish_to_tensor_cores();
        Team::tell(runner, FETCHED);
    }

    __device__ void fetch_first(const Step &step, int team_row) const {
        const int found = find_source(step, team_row);
#pragma unroll 1
        for (int runner = 0; runner < runners(); runner++) fetch(found, team_row, runner, 0);
    }
    __device__ void start_runners() const {
#pragma unroll 1
        for (int runner = 0; runner < runners(); runner++)
            announce_rows(runner), Team::tell(runner, RELEASED);
    }

    // A warpgroup's product has 64 rows, and the 48 unused ones would not fit in the registers.
    __device__ __forceinline__ void narrow_move(int runner) {
        const int lane = threadIdx.x % WARP;
        const uint32_t lane_row =
            shared_address(shared) +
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
            Team::hear(runner, DELTA + stage.top - move.layer);
            publish_to_tensor_cores();
        }
        start_gradient(gradient[i], bias_gradient, is_last ? !side : !move.across,
                       own + deltas + (is_last ? 0 : side), own + inputs + (is_last ? side : 0),
                       origin + net.selectors + i * SELECTOR_CELLS);
    }

    // Goes between a wait for tile i's product and a use of it.
    __device__ __forceinline__ void settle(int i) {
        i == 0 ? pin(bias_gradient) : pin(gradient[i]);
    }

    // Takes one tile from each runner. With `more`, it fetches those of `next` at `next_row`.
    // `started(runner, i)` is called once the product for tile i of the gradient is under way.
    template <class Started>
    __device__ __forceinline__ void serve(bool more, const Step &next, int next_row,
                                          Started started) {
        const int found = find_source(next, next_row);
#pragma unroll 1
        for (int runner = fresh(0); runner < runners(); runner++) {
            // The other keeper may still be reading the x that is about to be replaced.
            if (Team::KEEPERS > 1) asm volatile("bar.sync 15, %0;" ::"n"(THREADS) : "memory");
            if (more) fetch(found, next_row, runner, buffer ^ 1);
            if (!stage.moves) Team::hear(runner, DELTA);
            if (!stage.moves && more) announce_rows(runner);
#pragma unroll
            for (int i = 0; i < HELD_TILES; i++) {
                if (i >= stage.moves) break;
                if (i > 0)
                    start_move(i, runner);
                else if (stage.move[0].columns)
                    narrow_move(runner);
                if (more && i == stage.announcing) announce_rows(runner);
                started(runner, i);
            }
            await_products<0>();
#pragma unroll
            for (int i = 0; i < HELD_TILES; i++) settle(i);
            if (more) Team::tell(runner, RELEASED);
        }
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
