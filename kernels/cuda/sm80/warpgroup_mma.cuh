// fused/multiply.cuh without wgmma. Each warp of the warpgroup fetches its operands with ldmatrix,
// and works out its 16 rows with mma.sync. Every call has finished when it returns.
#pragma once

#include "kernels/cuda/fused/operand.cuh"

// Loads four 8 x 8 blocks from the k-th 16 values of K. This lane addresses the `block`-th eight of
// M or N from the `group`-th 16 on, in the earlier or `later` half of those values.
template <Major MAJOR>
__device__ __forceinline__ Bf16Fragment load_blocks(SharedOperand<MAJOR> from, int k, int group,
                                                    uint32_t block, uint32_t later) {
    const uint32_t row = threadIdx.x % 8;
    uint32_t own, common; // cells
    if (!from.swizzled) {
        own = later * from.leading + block * from.outer + row;
        common = k * from.next + 2 * group * from.outer;
    } else if (MAJOR == K_MAJOR) {
        own = block * from.outer + row * 8 + (2 * k ^ later ^ row);
        common = 2 * group * from.outer;
    } else {
        own = later * from.outer + row * 8 + (group % 4 * 2 ^ block ^ row);
        common = k * from.next + group / 4 * from.leading;
    }
    // Kept apart from the lane's part, the common one becomes a constant in the instruction.
    uint32_t address = (from.cell + own) * 16;
    asm("" : "+r"(address));
    return ldmatrix_x4<MAJOR>(address + common * 16);
}

template <Major A>
__device__ __forceinline__ Bf16Fragment load_own_rows(SharedOperand<A> a, int k) {
    return load_blocks(a, k, 0, threadIdx.x / WARP % 4 * 2 + threadIdx.x / 8 % 2,
                       threadIdx.x / 16 % 2);
}

// The `group`-th 16 columns, in the order that gives each mma.sync two neighbouring registers.
// Without WHOLE there are only eight, and they are loaded twice.
template <bool WHOLE, Major B>
__device__ __forceinline__ Bf16Fragment load_columns(SharedOperand<B> b, int group, int k) {
    return load_blocks(b, k, group, WHOLE ? threadIdx.x / 16 % 2 : 0, threadIdx.x / 8 % 2);
}

template <bool ADDS, int COUNT, Major B>
__device__ __forceinline__ void mma(float (&sum)[COUNT], const Bf16Fragment &a, SharedOperand<B> b,
                                    int k) {
#pragma unroll
    for (int i = 0; !ADDS && i < COUNT; i++) sum[i] = 0;
#pragma unroll
    for (int i = 0; i < COUNT; i += 8) {
        const Bf16Fragment pairs = load_columns<(COUNT > 4)>(b, i / 8, k);
        mma_sync(sum + i, a, pairs.at[0], pairs.at[1]);
        if (COUNT > 4) mma_sync(sum + i + 4, a, pairs.at[2], pairs.at[3]);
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
    const Bf16Fragment ones = load_columns<false>(repeated_block(selector), 0, 0);
#pragma unroll
    for (int k = 0; k < TILE / 16; k++) {
        const Bf16Fragment rows = load_own_rows(a, k);
        mma<true>(sum, rows, b, k);
        mma_sync(sums, rows, ones.at[0], ones.at[1]);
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
