// Asynchronous copies from global to shared memory, which each thread makes for itself.
#pragma once

#include "kernels/cuda/common/device.cuh"

// Starts a copy of 4 or 16 bytes. Unless `live`, it writes zeros and reads nothing.
template <int BYTES>
__device__ inline void cp_async(uint32_t to, const void *from, bool live = true) {
    if (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                     "r"(live ? 16 : 0)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
                     "r"(live ? 4 : 0)
                     : "memory");
}

// Where a row's chunk of 16 bytes lies in a tile under TMA's 128-byte swizzle, which keeps both
// rows and columns of chunks free of bank conflicts.
__device__ inline int swizzled_byte(int row, int chunk) {
    return row * 128 + (chunk ^ row % 8) * 16;
}

__device__ inline void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }
