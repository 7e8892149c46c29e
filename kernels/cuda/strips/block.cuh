// What a strip's producer and consumers share. strips.h has the layout.
#pragma once

#include "kernels/cuda/fused/fragment.cuh"
#include "kernels/cuda/fused/load.cuh"
#include "kernels/cuda/strips/strips.h"

constexpr int CONSUMER_THREADS = STRIP_CONSUMERS * WARPGROUP;

// Values and deltas are stored as [unit chunks][ROWS][8 units].
template <int ROWS>
struct StripBlock {
    const StripArgs &args;
    const StripPlan &plan;
    char *shared;
    const Batch &batch;
    const Objective &objective;
    const Seats &seats = batch.step.seats;
    const uint32_t base = uniform_shared_address(shared), slots = base + sizeof(StripHeader);
    const int first_row = blockIdx.x * ROWS, last = plan.layers - 1;

    __device__ StripHeader &header() const { return *reinterpret_cast<StripHeader *>(shared); }
    __device__ Mbarrier full(int i, Direction direction) const {
        constexpr uint32_t FIRST = offsetof(StripHeader, full);
        return {base + FIRST + (2 * i + direction) * 8};
    }
    // Going back, only the tiles that later ones displaced.
    __device__ int tiles_to_load(const StripLayer &layer, Direction direction) const {
        const int tiles = layer.down * layer.across;
        if (direction == FORWARD) return tiles;
        return min(tiles, max(0, plan.tiles - plan.slots - layer.first_tile));
    }
    // Where the strip's cell number `cell`, of 16 bytes, is in a matrix in FORMAT_BF16_TILES.
    __device__ uint4 *cell_in(void *tiles, int tiles_across, unsigned cell) const {
        return static_cast<uint4 *>(in_seat(seats, tiles)) +
               size_t(first_row / TILE) * tiles_across * TILE * 8 +
               (first_row % TILE + cell / ROWS * TILE + cell % ROWS);
    }

    // All threads start with this.
    __device__ void prepare() const {
        const int warp = warp_uniform(threadIdx.x / WARP);
        if (warp <= last && elect_one()) {
            header().layer[warp] = plan.layer[warp];
            // One thread announces a layer's tiles. Without TMA, each tile's loader arrives too.
            for (const Direction direction : {FORWARD, BACKWARD})
                full(warp, direction)
                    .init(HAS_TMA
                              ? 1
                              : 1 + LOADER_THREADS * tiles_to_load(plan.layer[warp], direction));
            fence_mbarrier_init();
        }
        // The loss does not write the columns that fill up its last tile, so they are zeroed here.
        const StripLayer &top = plan.layer[last];
        for (int cell = threadIdx.x; cell < top.down * 8 * ROWS; cell += blockDim.x)
            reinterpret_cast<uint4 *>(shared + top.delta)[cell] = {};
        fence_async_proxy();
        __syncthreads();
    }
};
