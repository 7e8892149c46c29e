// An owner: one warpgroup's tile of weights, from its gradient to its update. A thread has the
// same weights as it has of a wgmma's accumulator.
#pragma once

#include "kernels/cuda/common/update.cuh"
#include "kernels/cuda/tiles/block.cuh"

struct TileOwner {
    static constexpr int COUNT = TILE / 2;
    const TilesBlock &block;
    float (&weights)[COUNT];
    const Patch &patch = block.shared.patch;
    const int l = patch.layer, patch_row = patch.row, patch_column = patch.column;
    const int down = warpgroup_index() >> patch.log_across,
              across = warpgroup_index() & (patch_across() - 1);
    // What the tile really has, if anything.
    const int columns = block.live(patch.inputs, across),
              rows = columns > 0 ? block.live(patch.units, down) : 0;

    __device__ TileOwner(const TilesBlock &block, float (&weights)[COUNT])
        : block(block), weights(weights) {}
    __device__ const TiledLayer &layer() const { return block.net.layer[l]; }
    __device__ int patch_across() const { return 1 << patch.log_across; }

    // Calls work(group) for each group of 16 columns in which this thread has weights.
    template <class Work>
    __device__ __forceinline__ void each_live_group(Work work) const {
        if (fragment_row() >= rows) return;
#pragma unroll
        for (int group = 0; group < GROUPS; group++)
            if (16 * group < columns) work(group);
    }
    // Calls work(i, first, second) for each of this thread's fours of weights. The last two
    // arguments are where its two pairs lie in the flat arrays.
    template <class Work>
    __device__ __forceinline__ void each_four(Work work) const {
        const Layer &shape = layer().shape;
        const size_t corner = shape.weight +
                              size_t((patch_row + down) * TILE + fragment_row()) * shape.in_pad +
                              (patch_column + across) * TILE + fragment_column();
        each_live_group([&](int group) {
#pragma unroll
            for (int i = 2 * group; i < 2 * group + 2; i++)
                work(i, corner + 8 * i, corner + 8 * i + 8 * shape.in_pad);
        });
    }
    static __device__ float4 four(const float *values, int i) {
        return {values[4 * i], values[4 * i + 1], values[4 * i + 2], values[4 * i + 3]};
    }
    __device__ FourParams params(int i) const {
        return {four(weights, i), block.shared.mean[i][threadIdx.x],
                block.shared.square[i][threadIdx.x]};
    }
    __device__ void set_weights(int i, float4 to) {
        weights[4 * i] = to.x, weights[4 * i + 1] = to.y, weights[4 * i + 2] = to.z,
                    weights[4 * i + 3] = to.w;
    }
    __device__ void set_params(int i, const FourParams &to) {
        set_weights(i, to.value);
        block.shared.mean[i][threadIdx.x] = to.mean,
        block.shared.square[i][threadIdx.x] = to.square;
    }

    __device__ __forceinline__ void load(const Update &u) {
        start_at_zero(weights);
        each_four([&](int i, size_t first, size_t second) {
            set_params(i, FourParams::load_pairs(u, first, second));
        });
        each_live_group([&](int group) { publish(group); });
    }
    __device__ __forceinline__ void store(const Update &u) const {
        each_four(
            [&](int i, size_t first, size_t second) { params(i).store_pairs(u, first, second); });
    }
    __device__ __forceinline__ void park() const {
#pragma unroll
        for (int i = 0; i < OWNED_FOURS; i++)
            block.shared.parked[i][threadIdx.x % WARPGROUP] = four(weights, i);
    }
    __device__ __forceinline__ void unpark() {
#pragma unroll
        for (int i = 0; i < OWNED_FOURS; i++)
            set_weights(i, block.shared.parked[i][threadIdx.x % WARPGROUP]);
    }
    // Writes the bf16 copy that the layers read.
    __device__ __forceinline__ void publish(int group) const {
        const char *tile =
            block.tile_in(layer().weights, layer().across, patch_row + down, patch_column + across);
        store_fragment(const_cast<char *>(tile), 16 * group, pack_fragment(weights + 8 * group));
    }

    // One thread loads the patch's inputs and deltas for a tile of rows.
    __device__ void load_operands(int row_tile, int stage) const {
        const TiledLayer &own = layer();
        const auto bytes = [](int width, int first, int tiles) {
            return min(tiles * TILE, width - first * TILE) * (TILE_BYTES / TILE);
        };
        const int deltas = bytes(own.shape.out_pad, patch_row, own.patch_down);
        const int inputs = bytes(own.shape.in_pad, patch_column, patch_across());
        const Mbarrier full = block.patch_full(stage);
        full.arrive_expect_tx(deltas + inputs);
        load_bytes<false>(block.operand(stage * PATCH_TILES),
                          block.tile_in(own.delta, own.down, row_tile, patch_row), deltas, full);
        load_bytes<false>(
            block.operand(stage * PATCH_TILES + own.patch_down),
            block.tile_in(block.input(l, block.taken), own.across, row_tile, patch_column), inputs,
            full);
    }
    __device__ bool has_biases() const { return rows > 0 && patch_column + across == 0; }

    // All threads of a block with a patch call this.
    __device__ __forceinline__ void find_gradient(float (&sum)[COUNT], float (&bias)[4]) const {
        const int row_tiles = block.net.row_tiles, before = block.taken * row_tiles;
        // Warp k waits for tile k of rows and then loads it, so that the waits overlap.
        const int warp = threadIdx.x / WARP, last = block.net.layers - 1;
        const auto refill = [&](int k) {
            if (threadIdx.x == k * WARP) load_operands(k, (before + k) % PATCH_STAGES);
            __syncwarp();
        };
        static_assert(TILES_MAX_ROWS / TILE <= TILES_THREADS / WARP);
        if (threadIdx.x % WARP == 0 && warp < row_tiles)
            block.wait_for(max(last, 2 * last - 1 - l), warp);
        refill(warp < min(row_tiles, PATCH_STAGES) ? warp : -1);
        start_at_zero(sum), start_at_zero(bias);
#pragma unroll 1
        for (int k = 0; k < row_tiles; k++) {
            const int stage = (before + k) % PATCH_STAGES, first = stage * PATCH_TILES;
            block.patch_full(stage).wait((before + k) / PATCH_STAGES, block.watchdog());
            fence_operand(sum), fence_operand(bias);
            mma_start_wgrad(
                sum, bias, has_biases(), cell_of(block.operand(first + down)),
                chunked<MN_MAJOR>(cell_of(block.operand(first + layer().patch_down + across))),
                cell_of(block.base + offsetof(TilesShared, ones)));
            mma_finish(sum), fence_operand(bias);
            if (k + PATCH_STAGES < row_tiles) __syncthreads(), refill(k + PATCH_STAGES);
        }
    }

    // Where this thread's two biases are, eight apart, or -1 if it has none.
    __device__ int bias_index() const {
        if (!has_biases() || fragment_column() || fragment_row() >= rows) return -1;
        return int(layer().shape.bias) + (patch_row + down) * TILE + fragment_row();
    }

    // Converting to double is slow, so a thread adds in fp32 unless its sum leaves that range.
    __device__ __forceinline__ double squares_of(const float (&sum)[COUNT],
                                                 const float (&bias)[4]) const {
        const auto add_up = [&](auto total) {
            using T = decltype(total);
            each_live_group([&](int group) {
#pragma unroll
                for (int i = 8 * group; i < 8 * group + 8; i++) total += T(sum[i]) * T(sum[i]);
            });
            return bias_index() < 0 ? total
                                    : total + T(bias[0]) * T(bias[0]) + T(bias[2]) * T(bias[2]);
        };
        const float quick = add_up(0.0F);
        return quick < 1e30F ? quick : add_up(0.0);
    }

    // As a constant, the optimizer keeps branches out of the arithmetic.
    template <Optimizer OPTIMIZER>
    __device__ __forceinline__ void update(const float (&sum)[COUNT], float clip, Rule rule,
                                           Coefs coefs) {
        rule.optimizer = OPTIMIZER;
        each_live_group([&](int group) {
#pragma unroll
            for (int i = 2 * group; i < 2 * group + 2; i++) {
                FourParams own = params(i);
                own.update(four(sum, i), clip, rule, coefs, false);
                set_params(i, own);
            }
            publish(group);
        });
    }
};
