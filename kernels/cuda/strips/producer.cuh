// A strip's producer warpgroup. It loads the weights and targets, and writes back the inputs and
// deltas that the weight gradients need.
#pragma once

#include "kernels/cuda/fused/load.cuh"
#include "kernels/cuda/fused/targets.cuh"
#include "kernels/cuda/strips/block.cuh"

// Each slot has a thread that looks after it, and remembers which tile of weights is there. Where
// a load takes a whole warp, neighbouring slots go to different warps.
template <int ROWS>
struct StripProducer : StripBlock<ROWS> {
    using Base = StripBlock<ROWS>;
    using Base::last, Base::plan, Base::args, Base::batch, Base::objective;

    const int thread = threadIdx.x % WARPGROUP;
    const int slot = HAS_TMA ? thread : thread % WARP * 4 + thread / WARP;
    int tile = 0, layer = -1, row = 0, column = 0;

    __device__ void expect_weights(int i) const {
        const StripLayer &own = this->header().layer[i];
        for (const Direction direction : {FORWARD, BACKWARD}) {
            const Mbarrier full = this->full(i, direction);
            expect_loads(full, this->tiles_to_load(own, direction) * TILE_BYTES);
            if (!HAS_TMA) full.arrive();
        }
    }
    __device__ void find(int wanted) {
        const StripLayer *layers = this->header().layer;
        tile = wanted;
        for (layer = last; layers[layer].first_tile > tile;) layer--;
        const unsigned own = tile - layers[layer].first_tile, across = layers[layer].across;
        row = own / across * TILE, column = own % across * TILE;
    }
    __device__ void fetch(bool wanted, Direction direction) const {
        as_loader(wanted, [&](auto its) {
            const Mbarrier full = this->full(its(layer), direction);
            load_tile<false>(this->slots + its(slot) * TILE_BYTES, args.weights[its(layer)],
                             seat_of(this->seats), its(row), its(column), full);
            finish_loads(full);
        });
    }
    // If this thread's slot holds a tile of the layer just finished, loads the slot's next tile.
    __device__ void refill(int finished_layer, Direction direction) {
        const int next = direction == FORWARD ? tile + plan.slots : tile - plan.slots;
        const bool wanted =
            layer == finished_layer &&
            (direction == FORWARD ? next < plan.tiles : next >= plan.layer[1].first_tile);
        if (wanted) find(next);
        fetch(wanted, direction);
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
        if (thread <= last) prefetch_map(args.weights[thread]), expect_weights(thread);
        if (slot < plan.slots) find(slot);
        fetch_targets();
        // With splits, the previous kernel is a GEMM and not the update, so the weights can load
        // before pdl_wait.
        if (!plan.splits) pdl_wait();
        fetch(slot < plan.slots, FORWARD);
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
