// A strip's producer warpgroup. It loads the weights and targets, and writes back the inputs and
// deltas that the weight gradients need.
#pragma once

#include "kernels/cuda/fused/targets.cuh"
#include "kernels/cuda/sm90/tma.cuh"
#include "kernels/cuda/strips/block.cuh"

// Thread i of its first warp looks after slot i, and remembers which tile of weights is there.
template <int ROWS>
struct StripProducer : StripBlock<ROWS> {
    using Base = StripBlock<ROWS>;
    using Base::last, Base::plan, Base::args, Base::batch, Base::objective;

    const int thread = threadIdx.x % WARPGROUP;
    int tile = 0, layer = -1, row = 0, column = 0;

    __device__ void expect_weights(int i) const {
        const StripLayer &own = this->header().layer[i];
        const int tiles = own.down * own.across;
        const int displaced = min(tiles, max(0, plan.tiles - plan.slots - own.first_tile));
        this->full(i, FORWARD).arrive_expect_tx(tiles * TILE_BYTES);
        this->full(i, BACKWARD).arrive_expect_tx(displaced * TILE_BYTES);
    }
    __device__ void find(int wanted) {
        const StripLayer *layers = this->header().layer;
        tile = wanted;
        for (layer = last; layers[layer].first_tile > tile;) layer--;
        const unsigned own = tile - layers[layer].first_tile, across = layers[layer].across;
        row = own / across * TILE, column = own % across * TILE;
    }
    __device__ void fetch(Direction direction) const {
        tma_load_tile<false>(this->slots + thread * TILE_BYTES, args.weights[layer],
                             seat_of(this->seats), row, column, this->full(layer, direction));
    }
    // If this thread's slot holds a tile of the layer just finished, loads the slot's next tile.
    __device__ void refill(int finished_layer, Direction direction) {
        if (layer != finished_layer) return;
        const int next = direction == FORWARD ? tile + plan.slots : tile - plan.slots;
        if (direction == FORWARD ? next < plan.tiles : next >= plan.layer[1].first_tile)
            find(next), fetch(direction);
    }
    __device__ void fetch_targets() const {
        const int own = thread - TILE;
        if (own < 0 || own >= ROWS) return;
        const int source = source_row(batch, current_step(batch.step), this->first_row + own);
        copy_target<1>(this->base + plan.targets + own * plan.target_bytes, objective, batch,
                       source);
    }
    // Waits for the consumers, then copies what they have just left at `from` to global memory.
    __device__ void write_back(void *tiles, int width, int from, int finished_layer,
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
        if (thread <= last) tma_prefetch_map(args.weights[thread]), expect_weights(thread);
        if (thread < plan.slots) find(thread);
        fetch_targets();
        // With splits, the previous kernel is a GEMM and not the update, so the weights can load
        // before pdl_wait.
        if (!plan.splits) pdl_wait();
        if (thread < plan.slots) fetch(FORWARD);
        if (plan.splits) pdl_wait();
        __syncthreads();
#pragma unroll 1
        for (int i = 0; i < last; i++) {
            if (i + 1 == last) cp_async_wait_all();
            const StripLayer &own = this->header().layer[i];
            write_back(args.input[i + 1], args.training ? own.units : 0, own.output, i, FORWARD);
        }
        __syncthreads();
#pragma unroll 1
        for (int i = last; args.training && i >= 0; i--) {
            const StripLayer &own = this->header().layer[i];
            write_back(args.delta[i], own.units, own.delta, i + 1, BACKWARD);
        }
    }
};
