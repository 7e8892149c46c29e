// A team's way through one tile of rows; team.h has the layout.
#pragma once

#include "kernels/cuda/hopper/async.cuh"
#include "kernels/cuda/hopper/fragment.cuh"
#include "kernels/cuda/hopper/team.h"

static_assert(TEAM_WARPGROUPS * WARPGROUP == BLOCK);

// Call once, before anything else is put in shared memory.
__device__ inline void clear_team_memory(const TeamPlan &plan, char *shared) {
    // A delta narrower than a tile is read with its neighbour, which must not hold a NaN.
    for (int at = plan.teams_at + 16 * threadIdx.x; at < plan.shared_bytes; at += 16 * BLOCK)
        *reinterpret_cast<uint4 *>(shared + at) = {};
    // A product with selector i adds a delta's column sums to column i of one small accumulator.
    uint32_t *selectors = reinterpret_cast<uint32_t *>(shared + plan.selectors_at);
    if (threadIdx.x < HELD_TILES * WARP)
        selectors[threadIdx.x] =
            threadIdx.x % WARP / 4 == threadIdx.x / WARP ? BF16_ONE << 16 | BF16_ONE : 0;
    __syncthreads();
}

// Where weight (unit, input) of a layer is in shared memory.
__device__ inline uint32_t weight_offset(const Layer &layer, int unit, int input) {
    return 2 * uint32_t(layer.weight) + (input / 8 * layer.out_pad + unit) * 16 + input % 8 * 2;
}

// Waits for this thread's other copies too.
__device__ inline void load_net(const TeamWork &work, char *shared) {
    const TeamPlan &plan = work.plan;
    const uint32_t base = shared_address(shared);
    for (int l = 0; l < plan.layers; l++) {
        const Layer &layer = plan.layer[l];
        const bf16 *weights = static_cast<const bf16 *>(work.bf16_params) + layer.weight;
        for (int input = threadIdx.x % 2 * 8; input < layer.in_pad; input += 16)
            if (const int unit = threadIdx.x / 2; unit < layer.out_pad)
                copy_async<16>(base + weight_offset(layer, unit, input),
                               weights + unit * layer.in_pad + input);
    }
    for (int i = 4 * threadIdx.x; i < plan.size - plan.first_bias; i += 4 * BLOCK)
        copy_async<16>(base + plan.bias_at + 4 * i, work.params + plan.first_bias + i);
    await_own_copies();
    publish_to_tensor_cores();
    __syncthreads();
}

struct Team {
    const TeamWork &work;
    const TeamPlan &plan;
    const Share &share;
    char *shared;
    int index;      // of this team in its block
    int warpgroup;  // of this thread in its team
    int own_at;     // this team's part of shared memory
    int buffer = 0; // which x and y hold the current rows
    float sum[32];  // this warpgroup's TILE columns of the current layer
    float gradient[HELD_TILES][32];
    float bias_gradient[4];
    LossPart loss;

    __device__ Team(const TeamWork &work, int share, char *shared)
        : work(work), plan(work.plan), share(work.plan.share[share]), shared(shared) {
        index = plan.teams == 1 ? 0 : warpgroup_index();
        warpgroup = warpgroup_index() - index;
        own_at = plan.teams_at + index * plan.team_bytes;
        forget_gradient();
    }

    __device__ void forget_gradient() {
#pragma unroll
        for (auto &tile : gradient) start_at_zero(tile);
        start_at_zero(bias_gradient);
        loss = {};
    }

    __device__ uint32_t own(int at) const { return shared_address(shared) + own_at + at; }
    __device__ int y_at(int which) const { return which * TILE * plan.y_row_bytes; }
    __device__ uint32_t x(int which) const { return own(plan.x_at + which * plan.x_bytes); }
    __device__ uint32_t input(int l) const { return l == 0 ? x(buffer) : own(share.input_at[l]); }
    __device__ uint32_t delta(int l) const { return own(share.delta_at[l]); }
    __device__ int first_column() const { return warpgroup * TILE; }

    __device__ void sync() const {
        asm volatile("bar.sync %0, %1;" ::"r"(1 + index), "r"(plan.teams == 1 ? BLOCK : WARPGROUP)
                     : "memory");
    }
    __device__ void hand_over() const { publish_to_tensor_cores(), sync(); }

    // This lane's row address for moving 16 columns between a buffer and a fragment.
    static __device__ uint32_t lane_address(uint32_t matrix, int column) {
        const int lane = threadIdx.x % WARP, row = threadIdx.x % WARPGROUP / WARP * 16 + lane % 16;
        return matrix + (column / 8 + lane / 16) * TILE * 16 + row * 16;
    }
    static __device__ void store(uint32_t matrix, int column, const Pairs &pairs) {
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         lane_address(matrix, column)),
                     "r"(pairs.at[0]), "r"(pairs.at[1]), "r"(pairs.at[2]), "r"(pairs.at[3])
                     : "memory");
    }
    static __device__ Pairs load(uint32_t matrix, int column) {
        Pairs pairs;
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(pairs.at[0]), "=r"(pairs.at[1]), "=r"(pairs.at[2]), "=r"(pairs.at[3])
                     : "r"(lane_address(matrix, column))
                     : "memory");
        return pairs;
    }

    // Starts copying the pass's rows from `first_row` on. Two threads take each row.
    __device__ void fetch(const Step &step, int first_row, int which) const {
        if (warpgroup != TEAM_WARPGROUPS - plan.teams) return;
        const int row = threadIdx.x % WARPGROUP / 2, side = threadIdx.x % 2;
        const int source = source_row(work.batch, step, first_row + row);
        const bool live = source >= 0;
        const size_t at = live ? source : 0;
        const int width = plan.layer[0].in_pad;
        const bf16 *values = static_cast<const bf16 *>(work.batch.data.x) + at * width;
#pragma unroll 1
        for (int column = side * 8; column < width; column += 16)
            copy_async<16>(x(which) + column * TILE * 2 + row * 16, values + column, live);
        const float *targets = static_cast<const float *>(work.batch.data.y);
        const uint32_t y = own(y_at(which)) + row * plan.y_row_bytes;
        if (work.objective.loss == LOSS_CROSS_ENTROPY) {
            if (side == 0) copy_async<4>(y, targets + at, live);
            return;
        }
#pragma unroll 1
        for (int column = side * 4; column < work.objective.outputs; column += 8)
            copy_async<16>(y + 4 * column, targets + at * work.objective.out_pad + column, live);
    }

    __device__ __forceinline__ void product(int l) {
        const Layer &layer = plan.layer[l];
        const float *biases = reinterpret_cast<const float *>(shared + plan.bias_at);
        start_at_bias(sum, biases + (int(layer.bias) - plan.first_bias) + first_column(), TILE);
        const auto rows = chunked<ALONG_K>(input(l));
        const auto weights = chunked<ALONG_K>(
            shared_address(shared) + weight_offset(layer, first_column(), 0), layer.out_pad);
        multiply_now(sum, rows, weights, layer.in_pad);
    }

    __device__ __forceinline__ void activate(int l, uint2 keys, bool training) {
        const int width = plan.layer[l].out_pad;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int column = first_column() + 32 * half;
            if (column >= width) break;
            const Activations units = activate_columns(sum + 16 * half, work.units, keys, column);
#pragma unroll
            for (int i = 0; i < 2; i++) {
                if (column + 16 * i >= width) break;
                store(input(l + 1), column + 16 * i, units.value[i]);
                if (training && l >= share.lowest) store(delta(l), column + 16 * i, units.slope[i]);
            }
        }
    }

    __device__ __forceinline__ void take_loss(const Step &step, int first_row) {
        const int rows = pass_rows(&step, work.batch.offset, work.batch.micro_batch) - first_row;
        Target target[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = fragment_row() + 8 * half;
            const char *y = shared + own_at + y_at(buffer) + row * plan.y_row_bytes;
            target[half] = {row < rows, *reinterpret_cast<const int *>(y),
                            reinterpret_cast<const float *>(y)};
        }
        fragment_loss(loss, sum, work.objective, target, step.rows);
#pragma unroll
        for (int column = 0; column < TILE; column += 16)
            if (column < work.objective.out_pad)
                store(delta(plan.layers - 1), column, pack_pairs(sum + column / 2));
    }

    __device__ __forceinline__ void forward(const Step &step, int first_row, bool training) {
        for (int l = 0; l < plan.layers; l++) {
            const bool busy = first_column() < plan.layer[l].out_pad;
            if (busy) product(l);
            if (l == plan.layers - 1) {
                if (busy) take_loss(step, first_row);
            } else {
                if (input(l + 1) == input(l)) sync(); // the other warps may still be reading it
                activate(
                    l, dropout_keys(work.units, step.dropout_key, l, work.batch.offset + first_row),
                    training);
            }
            hand_over();
        }
    }

    __device__ __forceinline__ void add_gradients(int l) {
#pragma unroll
        for (int i = 0; i < HELD_TILES; i++) {
            const HeldTile &held = share.held[warpgroup][i];
            if (held.layer != l) continue;
            start_gradient(gradient[i], bias_gradient, held.across == 0,
                           delta(l) + held.down * TILE * 2, input(l) + held.across * TILE * 2,
                           shared_address(shared) + plan.selectors_at + i * SELECTOR_BYTES);
        }
    }

    // The weight gradient's products run beside the element-wise work on the next delta.
    __device__ __forceinline__ void backward() {
        for (int l = plan.layers - 1; l >= share.lowest; l--) {
            const Layer &layer = plan.layer[l];
            const int width = l > share.lowest ? layer.in_pad : 0;
            const auto deltas = chunked<ALONG_K>(delta(l));
            const auto weights = chunked<TRANSPOSED>(
                shared_address(shared) + weight_offset(layer, 0, first_column()), layer.out_pad);
            start_at_zero(sum);
            if (first_column() < width) multiply_now(sum, deltas, weights, layer.out_pad);
            pin(sum);
            add_gradients(l);
#pragma unroll
            for (int i = 0; i < TILE / 16; i++) {
                const int column = first_column() + 16 * i;
                if (column < width)
                    store(delta(l - 1), column,
                          times_slope(sum + 8 * i, load(delta(l - 1), column)));
            }
            if (width) hand_over();
            await_products<0>();
        }
#pragma unroll
        for (auto &tile : gradient) pin(tile);
        pin(bias_gradient);
    }

    // Frees this tile's buffers, and makes the fetched rows the current ones.
    __device__ void next_tile() {
        await_own_copies();
        hand_over();
        buffer ^= 1;
    }

    // Calls visit(flat index, gradient) for the biases whose gradients this thread holds.
    template <class Visit>
    __device__ __forceinline__ void each_bias(Visit visit) const {
#pragma unroll
        for (int i = 0; i < HELD_TILES; i++) {
            const HeldTile &held = share.held[warpgroup][i];
            if (held.layer < 0 || held.across > 0 || fragment_column() != i / 2 * 2) continue;
            const Layer &layer = plan.layer[held.layer];
            const int unit = held.down + fragment_row();
            if (unit >= layer.out_pad) continue;
            visit(int(layer.bias) + unit, bias_gradient[i % 2]);
            visit(int(layer.bias) + unit + 8, bias_gradient[2 + i % 2]);
        }
    }
};
