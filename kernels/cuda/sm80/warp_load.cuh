// fused/load.cuh without TMA: a warp makes each load out of cp.async copies of 16 bytes.
#pragma once

#include "kernels/cuda/fused/warpgroup.cuh"
#include "kernels/cuda/fused/weights_map.h"
#include "kernels/cuda/sm80/cp_async.cuh"
#include "kernels/cuda/sm80/mbarrier.cuh"

constexpr int LOADER_THREADS = WARP;

// A whole warp calls this, and it becomes a loader for each lane that `wants` one, in turn. In
// load(its), its(value) is that lane's value.
template <class Load>
__device__ inline void as_loader(bool wants, Load load) {
    for (unsigned lanes = __ballot_sync(ALL_LANES, wants); lanes; lanes &= lanes - 1)
        load([&](int value) { return __shfl_sync(ALL_LANES, value, __ffs(lanes) - 1); });
}

__device__ inline void expect_loads(Mbarrier, int) {}
__device__ inline void finish_loads(Mbarrier done) { done.arrive_after_cp_async(); }

// `bytes` is a multiple of a tile's 16 columns.
template <bool MULTICAST>
__device__ inline void load_bytes(uint32_t to, const void *from, int bytes, Mbarrier) {
    constexpr int WARP_BYTES = 16 * WARP, GROUP_BYTES = TILE_BYTES / 4;
    const int own = threadIdx.x % WARP * 16;
#pragma unroll 1
    for (int at = own; at < bytes; at += GROUP_BYTES)
#pragma unroll
        for (int i = 0; i < GROUP_BYTES; i += WARP_BYTES)
            cp_async<16>(to + at + i, static_cast<const char *>(from) + at + i);
}

template <bool MULTICAST>
__device__ inline void load_tile(uint32_t to, const WeightsMap &map, int seat, int row, int column,
                                 Mbarrier) {
    const auto &matrix = map.plain;
    const int own_row = threadIdx.x % WARP / 8, own_column = column + threadIdx.x % 8 * 8;
    const int rows = own_column < matrix.columns ? matrix.rows - row : 0;
    const bf16 *from = reinterpret_cast<const bf16 *>(static_cast<const char *>(matrix.data) +
                                                      seat * matrix.seat_bytes) +
                       size_t(row + own_row) * matrix.columns + own_column;
#pragma unroll
    for (int down = 0; down < TILE; down += 4, from += 4 * matrix.columns)
        cp_async<16>(to + swizzled_byte(down + own_row, threadIdx.x % 8), from, down < rows);
}

// A whole warpgroup calls this.
__device__ inline void prefetch_to_l2(const char *from, int bytes) {
    constexpr int LINE = 128;
    for (int at = threadIdx.x % WARPGROUP * LINE; at < bytes; at += WARPGROUP * LINE)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(from + at));
}

__device__ inline void prefetch_map(const WeightsMap &) {}
