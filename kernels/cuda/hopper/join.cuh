// Adding up the splits of a deep product within its own kernel, so that an epilogue can follow.
#pragma once

#include "kernels/cuda/hopper/epilogue.cuh"

// Each warp leaves its sums in memory. The last split's to arrive adds them all, in the order of
// the splits and not of arrival, and it alone gets true.
template <int COUNT>
__device__ inline bool join_splits(float (&sum)[COUNT], const Products &p, const Part &part) {
    constexpr int FOURS = COUNT / 4;
    const int lane = threadIdx.x % WARP;
    float4 *shares =
        reinterpret_cast<float4 *>(p.shares) + part.warp_index * p.splits * FOURS * WARP + lane;
#pragma unroll
    for (int i = 0; i < FOURS; i++)
        shares[(part.split * FOURS + i) * WARP] = {sum[4 * i], sum[4 * i + 1], sum[4 * i + 2],
                                                   sum[4 * i + 3]};
    __syncwarp();
    __threadfence();
    const int last = p.splits - 1;
    if (same_in_warp(lane == 0 ? atomicInc(p.arrivals + part.warp_index, last) : 0) != last)
        return false;
    __threadfence();
    __syncwarp();
    start_at_zero(sum);
#pragma unroll 2
    for (int split = 0; split <= last; split++) {
#pragma unroll
        for (int i = 0; i < FOURS; i++) {
            const float4 share = __ldcg(shares + (split * FOURS + i) * WARP);
            sum[4 * i] += share.x, sum[4 * i + 1] += share.y;
            sum[4 * i + 2] += share.z, sum[4 * i + 3] += share.w;
        }
    }
    return true;
}
