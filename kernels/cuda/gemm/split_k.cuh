// The reduction of a split-K GEMM within its own kernel, so that an epilogue can follow.
#pragma once

#include "kernels/cuda/gemm/epilogue.cuh"

// Each warp stores its partial sums in global memory and counts itself in. Of the warps that have
// the same part of the result, the last to arrive adds them all and is the only one to get true. It
// adds in the order of the splits and not of arrival, so the bits never depend on timing.
template <int COUNT>
__device__ inline bool reduce_split_k(float (&sum)[COUNT], const GemmArgs &p,
                                      const WarpgroupTile &part) {
    constexpr int FOURS = COUNT / 4;
    const int lane = threadIdx.x % WARP;
    const auto four = [&](int i) {
        return float4{sum[4 * i], sum[4 * i + 1], sum[4 * i + 2], sum[4 * i + 3]};
    };
    float4 *split_sums = reinterpret_cast<float4 *>(in_seat(part.seat, p.split_sums)) +
                         part.warp_index * p.splits * FOURS * WARP + lane;
#pragma unroll
    for (int i = 0; i < FOURS; i++) split_sums[(part.split * FOURS + i) * WARP] = four(i);
    __syncwarp();
    __threadfence();
    const int last = p.splits - 1;
    if (warp_uniform(lane == 0 ? atomicInc(in_seat(part.seat, p.arrivals) + part.warp_index, last)
                               : 0) != last)
        return false;
    __threadfence();
    __syncwarp();
    start_at_zero(sum);
#pragma unroll 2
    for (int split = 0; split <= last; split++) {
#pragma unroll
        for (int i = 0; i < FOURS; i++) {
            const float4 total = four(i) + __ldcg(split_sums + (split * FOURS + i) * WARP);
            sum[4 * i] = total.x, sum[4 * i + 1] = total.y;
            sum[4 * i + 2] = total.z, sum[4 * i + 3] = total.w;
        }
    }
    return true;
}
