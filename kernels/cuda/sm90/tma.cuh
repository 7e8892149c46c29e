// The Tensor Memory Accelerator (TMA) copies from global to shared memory on one thread's request,
// and counts the bytes on an mbarrier as they arrive.
#pragma once

#include <cuda.h>

#include "kernels/cuda/sm90/mbarrier.cuh"

// Starts a copy of contiguous bytes. With MULTICAST they land in both blocks of a cluster of two.
template <bool MULTICAST>
__device__ inline void tma_load_bytes(uint32_t to, const void *from, int bytes, Mbarrier done) {
#define BULK "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
#define OPERANDS ::"r"(to), "l"(from), "r"(bytes), "r"(done.address), "h"(uint16_t(3)) : "memory"
    if (MULTICAST)
        asm volatile(BULK ".multicast::cluster [%0], [%1], %2, [%3], %4;" OPERANDS);
    else
        asm volatile(BULK " [%0], [%1], %2, [%3];" OPERANDS);
#undef BULK
#undef OPERANDS
}

// The same for a tile of one of the row-major matrices that a tensor map describes. What lies past
// the matrix's edges arrives as zeros.
template <bool MULTICAST>
__device__ inline void tma_load_tile(uint32_t to, const CUtensorMap &from, int matrix, int row,
                                     int column, Mbarrier done) {
#define BULK "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define OPERANDS                                                                                   \
    ::"r"(to), "l"(&from), "r"(column), "r"(row), "r"(matrix), "r"(done.address),                  \
        "h"(uint16_t(3)) : "memory"
    if (MULTICAST)
        asm volatile(BULK ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" OPERANDS);
    else
        asm volatile(BULK " [%0], [%1, {%2, %3, %4}], [%5];" OPERANDS);
#undef BULK
#undef OPERANDS
}

__device__ inline void tma_prefetch_map(const CUtensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

__device__ inline void tma_prefetch_to_l2(const void *from, int bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}
