// fused/load.cuh through the Tensor Memory Accelerator (TMA), which copies on one thread's request,
// and counts the bytes on an mbarrier as they arrive.
#pragma once

#include "kernels/cuda/fused/warpgroup.cuh"
#include "kernels/cuda/fused/weights_map.h"
#include "kernels/cuda/sm80/mbarrier.cuh"

constexpr int LOADER_THREADS = 1;

// Makes each thread that `wants` it a loader. In load(its), its(value) is that thread's value.
template <class Load>
__device__ inline void as_loader(bool wants, Load load) {
    if (wants) load([](int value) { return value; });
}

__device__ inline void expect_loads(Mbarrier done, int bytes) { done.arrive_expect_tx(bytes); }
__device__ inline void finish_loads(Mbarrier) {}

// Where loads land. sm_120 serves the cluster's space through a call into the driver. The block's
// own needs CUDA 12.8, as that card does, while Hopper builds with older toolkits.
#if HAS_WGMMA
#define TMA_SPACES ".shared::cluster.global"
#else
#define TMA_SPACES ".shared::cta.global"
#endif

// Starts a copy of contiguous bytes. With MULTICAST they land in both blocks of a cluster of two.
template <bool MULTICAST>
__device__ inline void load_bytes(uint32_t to, const void *from, int bytes, Mbarrier done) {
#define BULK "cp.async.bulk" TMA_SPACES ".mbarrier::complete_tx::bytes"
#define OPERANDS ::"r"(to), "l"(from), "r"(bytes), "r"(done.address), "h"(uint16_t(3)) : "memory"
    if (MULTICAST)
        asm volatile(BULK ".multicast::cluster [%0], [%1], %2, [%3], %4;" OPERANDS);
    else
        asm volatile(BULK " [%0], [%1], %2, [%3];" OPERANDS);
#undef BULK
#undef OPERANDS
}

// The same for a tile of a seat's weights, which lands swizzled. What lies past the matrix's
// edges arrives as zeros.
template <bool MULTICAST>
__device__ inline void load_tile(uint32_t to, const WeightsMap &from, int seat, int row, int column,
                                 Mbarrier done) {
#define BULK "cp.async.bulk.tensor.3d" TMA_SPACES ".mbarrier::complete_tx::bytes"
#define OPERANDS                                                                                   \
    ::"r"(to), "l"(&from), "r"(column), "r"(row), "r"(seat), "r"(done.address),                    \
        "h"(uint16_t(3)) : "memory"
    if (MULTICAST)
        asm volatile(BULK ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" OPERANDS);
    else
        asm volatile(BULK " [%0], [%1, {%2, %3, %4}], [%5];" OPERANDS);
#undef BULK
#undef OPERANDS
}

__device__ inline void prefetch_map(const WeightsMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// A whole warpgroup calls this.
__device__ inline void prefetch_to_l2(const char *from, int bytes) {
    if (threadIdx.x % WARPGROUP == 0)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}
