// A warpgroup multiplies two bf16 operands into a 64 x N fp32 accumulator in its registers. Thread
// t's value 4 j + e sits at row 16 (t / 32) + t % 32 / 4 + 8 (e / 2) and at column 8 j + 2 (t % 4)
// + e % 2. That is wgmma's layout, and also that of four warps' mma.sync.
//
// Kernels are written for wgmma, which they start and later wait for.
#pragma once

#include "kernels/cuda/fused/warpgroup.cuh"

#if HAS_WGMMA
#include "kernels/cuda/sm90/wgmma.cuh"
#else
#include "kernels/cuda/sm80/warpgroup_mma.cuh"
#endif

template <int COUNT, Major A, Major B>
__device__ inline void mma_tile(float (&sum)[COUNT], SharedOperand<A> a, SharedOperand<B> b) {
#pragma unroll
    for (int k = 0; k < TILE / 16; k++) mma(sum, a, b, k);
}

// Starts sum = a b.
template <int COUNT, int DEPTH, Major B>
__device__ __forceinline__ void mma_start(float (&sum)[COUNT], Bf16Fragment (&a)[DEPTH],
                                          SharedOperand<B> b) {
#pragma unroll
    for (Bf16Fragment &pairs : a) fence_operand(pairs);
    mma_group([&] {
        mma<false>(sum, a[0], b, 0);
#pragma unroll
        for (int k = 1; k < DEPTH; k++) mma<true>(sum, a[k], b, k);
    });
}

template <int COUNT>
__device__ inline void mma_finish(float (&sum)[COUNT]) {
    mma_wait<0>();
    fence_operand(sum);
}

// Starts sum += a b over the first `terms` values of K, as one group for each 16 of them.
template <int COUNT, Major A, Major B>
__device__ __forceinline__ void mma_start_depth(float (&sum)[COUNT], SharedOperand<A> a,
                                                SharedOperand<B> b, int terms) {
    int k = 0;
#pragma unroll 1
    do mma_group([&] { mma(sum, a, b, k); });
    while (16 * ++k < terms);
}

// Starts a weight gradient (wgrad) over a tile of rows: sum += deltas' inputs, where ' transposes.
// With `biases`, also bias += deltas' selector. A selector is a block with a column of ones, so
// that column of `bias` gets the deltas' sums over the rows, which are the bias gradient.
template <int COUNT>
__device__ __forceinline__ void mma_start_wgrad(float (&sum)[COUNT], float (&bias)[4], bool biases,
                                                uint32_t deltas, SharedOperand<MN_MAJOR> inputs,
                                                uint32_t selector) {
    const auto a = chunked<MN_MAJOR>(deltas);
    if (biases)
        mma_group([&] { mma_tile_and_sums(sum, bias, a, inputs, selector); });
    else
        mma_group([&] { mma_tile(sum, a, inputs); });
}

// wgmma and TMA reach shared memory through the async proxy. Ordinary stores need this fence before
// a barrier hands their data to wgmma, and ldmatrix before one lets TMA overwrite what it has read.
__device__ inline void fence_async_proxy() {
    if constexpr (HAS_TMA) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Where this thread's first accumulator value sits.
__device__ inline int fragment_row() {
    return threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % WARP / 4;
}
__device__ inline int fragment_column() { return threadIdx.x % 4 * 2; }
