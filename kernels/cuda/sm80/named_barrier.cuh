// A block has 16 hardware barriers, of which __syncthreads uses number 0. Each of the others can
// synchronize a part of the block: it opens once `threads` threads have arrived or are waiting.
// Warps with different jobs reach it at different instructions, which the short `bar` form forbids.
#pragma once

#include "kernels/cuda/common/device.cuh"

__device__ inline void named_barrier_arrive(int number, int threads) {
    asm volatile("barrier.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

__device__ inline void named_barrier_sync(int number, int threads) {
    asm volatile("barrier.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}
