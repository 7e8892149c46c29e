// What a strip's mover and multipliers share; strip.h has the layout.
#pragma once

#include "kernels/cuda/hopper/async.cuh"
#include "kernels/cuda/hopper/fragment.cuh"
#include "kernels/cuda/hopper/strip.h"

constexpr int MULTIPLIERS = STRIP_GROUPS * WARPGROUP;

// Values and deltas are stored as [unit chunks][ROWS][8 units].
template <int ROWS>
struct Strip {
    const Strips &work;
    const StripPlan &plan;
    char *shared;
    const uint32_t base = kept_address(shared), slots = base + sizeof(StripPost);
    const int first_row = blockIdx.x * ROWS, last = plan.layers - 1;

    __device__ StripPost &post() const { return *reinterpret_cast<StripPost *>(shared); }
    __device__ Barrier filled(int i, Direction direction) const {
        constexpr uint32_t FIRST = offsetof(StripPost, filled);
        return {base + FIRST + (2 * i + direction) * 8};
    }
    // Where 16 bytes of the strip belong in a matrix of tiles.
    __device__ uint4 *cell_in(void *tiles, int tiles_across, unsigned cell) const {
        return static_cast<uint4 *>(tiles) + size_t(first_row / TILE) * tiles_across * TILE * 8 +
               (first_row % TILE + cell / ROWS * TILE + cell % ROWS);
    }

    // All threads start with this.
    __device__ void prepare() const {
        if (const int i = threadIdx.x; i <= last) {
            post().layer[i] = plan.layer[i];
            filled(i, UP).init(1), filled(i, BACK).init(1);
            publish_barriers();
        }
        // The loss leaves its tiles' padding as it is.
        const StripLayer &top = plan.layer[last];
        for (int cell = threadIdx.x; cell < top.down * 8 * ROWS; cell += blockDim.x)
            reinterpret_cast<uint4 *>(shared + top.delta)[cell] = {};
        publish_to_tensor_cores();
        __syncthreads();
    }
};
