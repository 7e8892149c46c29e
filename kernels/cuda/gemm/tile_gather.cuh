// One warp's copy of TILE rows of the batch, straight from the data into tiles in shared memory.
#pragma once

#include "kernels/cuda/sm80/cp_async.cuh"

struct TileGather {
    int sources[TILE / WARP]; // each lane finds two rows

    __device__ void find(const Batch &batch, const Step &step, int first_row) {
#pragma unroll
        for (int i = 0; i < TILE / WARP; i++)
            sources[i] = source_row(batch, step, first_row + i * WARP + threadIdx.x % WARP);
    }

    // Starts copying TILES tiles from column `first` on, with zeros past the batch and past
    // `width`. Eight neighbouring lanes must read one row, or the copies are several times slower.
    template <int TILES>
    __device__ void copy(uint32_t to, const DeviceRows &data, int width, int first) const {
        const int chunk = threadIdx.x % 8;
        first += chunk * 8;
#pragma unroll
        for (int down = 0; down < TILE; down += 4) {
            const int row = down + threadIdx.x % WARP / 8;
            const int source = __shfl_sync(ALL_LANES, sources[down / WARP], row % WARP);
            const bf16 *from =
                static_cast<const bf16 *>(data.x) + size_t(max(source, 0)) * width + first;
#pragma unroll
            for (int i = 0; i < TILES; i++)
                cp_async<16>(to + i * TILE_BYTES + swizzled_byte(row, chunk), from + i * TILE,
                             source >= 0 && first + i * TILE < width);
        }
    }
};
