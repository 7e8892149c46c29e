// A thread block cluster is a set of blocks that run at the same time and can address each other's
// shared memory, which NVIDIA calls distributed shared memory.
#pragma once

#include "kernels/cuda/common/device.cuh"

// Where `address` is in the shared memory of another block of the cluster.
__device__ inline uint32_t map_to_block(uint32_t address, int block) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
    return address;
}

// Blocks of a cluster run together, so this barrier cannot wait for one that never starts.
__device__ inline void cluster_sync() {
    asm volatile("barrier.cluster.arrive;\n barrier.cluster.wait;" ::: "memory");
}
