// The mover's part in a strip: it brings weights and targets in, and takes out the inputs and
// deltas that the gradient needs.
#pragma once

#include "kernels/cuda/hopper/strip.cuh"

// Each thread of its first warp looks after one slot.
template <int ROWS>
struct Mover : Strip<ROWS> {
    using Strip = ::Strip<ROWS>;
    using Strip::last, Strip::plan, Strip::work;

    const int thread = threadIdx.x % WARPGROUP;
    int tile = 0, layer = -1, row = 0, column = 0;

    __device__ void expect_weights(int i) const {
        const StripLayer &own = this->post().layer[i];
        const int tiles = own.down * own.across;
        const int displaced = min(tiles, max(0, plan.tiles - plan.slots - own.first_tile));
        this->filled(i, UP).arrive_expecting(tiles * TILE_BYTES);
        this->filled(i, BACK).arrive_expecting(displaced * TILE_BYTES);
    }
    __device__ void find(int wanted) {
        const StripLayer *layers = this->post().layer;
        tile = wanted;
        for (layer = last; layers[layer].first_tile > tile;) layer--;
        const unsigned own = tile - layers[layer].first_tile, across = layers[layer].across;
        row = own / across * TILE, column = own % across * TILE;
    }
    __device__ void fetch(Direction direction) const {
        copy_box<false>(this->slots + thread * TILE_BYTES, work.weights[layer], row, column,
                        this->filled(layer, direction));
    }
    __device__ void refill(int finished_layer, Direction direction) {
        if (layer != finished_layer) return;
        const int next = direction == UP ? tile + plan.slots : tile - plan.slots;
        if (direction == UP ? next < plan.tiles : next >= plan.layer[1].first_tile)
            find(next), fetch(direction);
    }
    __device__ void fetch_targets() const {
        const int own = thread - TILE;
        if (own < 0 || own >= ROWS) return;
        const int source =
            source_row(work.batch, current_step(work.batch.step), this->first_row + own);
        copy_target<1>(this->base + plan.targets + own * plan.target_bytes, work.objective,
                       work.batch.data, source);
    }
    // Meets the others, and then stores what they have just left at `from`.
    __device__ void pass_on(void *tiles, int width, int from, int finished_layer,
                            Direction direction) {
        uint4 *to = this->cell_in(tiles, ceil_div(width, TILE), thread);
        const uint4 *cells = reinterpret_cast<const uint4 *>(this->shared + from);
        __syncthreads();
        refill(finished_layer, direction);
#pragma unroll 2
        for (int cell = thread; cell < width / 8 * ROWS; cell += WARPGROUP) {
            *to = cells[cell];
            to += WARPGROUP / ROWS * TILE;
        }
    }

    __device__ void run() {
        if (thread <= last) prefetch_map(work.weights[thread]), expect_weights(thread);
        if (thread < plan.slots) find(thread);
        fetch_targets();
        // After a product, the weights are older than the previous kernel and load while it ends.
        if (!plan.splits) follow_previous_kernel();
        if (thread < plan.slots) fetch(UP);
        if (plan.splits) follow_previous_kernel();
        __syncthreads();
#pragma unroll 1
        for (int i = 0; i < last; i++) {
            if (i + 1 == last) await_own_copies();
            const StripLayer &own = this->post().layer[i];
            pass_on(work.input[i + 1], work.training ? own.units : 0, own.output, i, UP);
        }
        __syncthreads();
#pragma unroll 1
        for (int i = last; work.training && i >= 0; i--) {
            const StripLayer &own = this->post().layer[i];
            pass_on(work.delta[i], own.units, own.delta, i + 1, BACK);
        }
    }
};
