// fused/multiply.cuh without wgmma. Each warp of the warpgroup fetches its operands with ldmatrix,
// and works out its 16 rows with mma.sync. Every call has finished when it returns.
#pragma once

#include "kernels/cuda/fused/operand.cuh"

// The 16 x 16 block of an operand at the `group`-th 16 of M or N, and the k-th 16 of K. Without
// WHOLE, the operand has only eight of the former, and they are loaded twice.
template <bool WHOLE = true, Major MAJOR>
__device__ __forceinline__ Bf16Fragment load_fragment(SharedOperand<MAJOR> from, int group, int k) {
    const uint32_t row = threadIdx.x % 8, later = threadIdx.x % WARP / 16;
    const uint32_t block = 2 * group + (WHOLE ? threadIdx.x / 8 % 2 : 0);
    uint32_t cell;
    if (!from.swizzled)
        cell = k * from.next + later * from.leading + block * from.outer + row;
    else if (MAJOR == K_MAJOR)
        cell = block * from.outer + row * 8 + (2 * k ^ later ^ row);
    else
        cell = k * from.next + later * from.outer + group / 4 * from.leading + row * 8 +
               (block % 8 ^ row);
    return ldmatrix_x4<MAJOR>(from.cell * 16 + cell * 16);
}

template <Major A>
__device__ __forceinline__ Bf16Fragment load_own_rows(SharedOperand<A> a, int k) {
    return load_fragment(a, threadIdx.x / WARP % 4, k);
}

template <bool ADDS, int COUNT, Major B>
__device__ __forceinline__ void mma(float (&sum)[COUNT], const Bf16Fragment &a, SharedOperand<B> b,
                                    int k) {
#pragma unroll
    for (int i = 0; !ADDS && i < COUNT; i++) sum[i] = 0;
#pragma unroll
    for (int i = 0; i < COUNT; i += 8) {
        const Bf16Fragment pairs = load_fragment<(COUNT > 4)>(b, i / 8, k);
        mma_sync(sum + i, a, pairs.at[0], pairs.at[2]);
        if (COUNT > 4) mma_sync(sum + i + 4, a, pairs.at[1], pairs.at[3]);
    }
}

template <int COUNT, Major A, Major B>
__device__ __forceinline__ void mma(float (&sum)[COUNT], SharedOperand<A> a, SharedOperand<B> b,
                                    int k) {
    mma<true>(sum, load_own_rows(a, k), b, k);
}

// Two products of the same `a` load it once.
template <int COUNT, Major A, Major B>
__device__ __forceinline__ void mma_tile_and_sums(float (&sum)[COUNT], float (&sums)[4],
                                                  SharedOperand<A> a, SharedOperand<B> b,
                                                  uint32_t selector) {
    const Bf16Fragment ones = load_fragment(repeated_block(selector), 0, 0);
#pragma unroll
    for (int k = 0; k < TILE / 16; k++) {
        const Bf16Fragment rows = load_own_rows(a, k);
        mma<true>(sum, rows, b, k);
        mma_sync(sums, rows, ones.at[0], ones.at[0]);
    }
}

template <class Issue>
__device__ __forceinline__ void mma_group(Issue issue) {
    issue();
}

template <int IN_FLIGHT>
__device__ inline void mma_wait() {}
template <class Registers>
__device__ inline void fence_operand(Registers &) {}
__device__ inline void fence_async_proxy() {}
