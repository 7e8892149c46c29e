// stmatrix stores fragments to shared memory, as ldmatrix loads them. Each lane gives the address
// of one row of one 8 x 8 block. The instruction came with TMA. On earlier cards each thread stores
// its own pairs, and for that the blocks must be contiguous, SECOND and THIRD bytes from the first.
#pragma once

#include "kernels/cuda/fused/form.cuh"
#include "kernels/cuda/sm80/mma.cuh"

__device__ inline void store_pair(uint32_t to, uint32_t pair, bool wanted) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.shared.b32 [%0], %1; }" ::"r"(to),
                 "r"(pair), "r"(int(wanted))
                 : "memory");
}

// From the address of this lane's row, to that of its pair in the first block.
template <int SECOND, int THIRD>
__device__ inline uint32_t row_to_pair() {
    const uint32_t lane = threadIdx.x % WARP;
    return lane * 4 - (lane % 8 * 16 + lane / 8 % 2 * SECOND + lane / 16 * THIRD);
}

// Goes between these stores and an ldmatrix of the same bytes, in either order.
__device__ inline void order_with_ldmatrix() {
    if (!HAS_TMA) __syncwarp();
}

// ptxas would gather a long run of arithmetic's stores at its end, where they queue. It moves none
// past this instruction, which only counts an event for profilers.
__device__ inline void keep_stores_above() { asm volatile("pmevent 1;" ::: "memory"); }

// Stores four blocks if `wanted`. That is a predicate because a branch would keep the compiler from
// overlapping the store with the work around it.
template <int SECOND, int THIRD>
__device__ inline void stmatrix_x4(uint32_t row, const Bf16Fragment &pairs, bool wanted) {
#if HAS_TMA
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0;"
                 "@p stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4}; }" ::"r"(row),
                 "r"(pairs.at[0]), "r"(pairs.at[1]), "r"(pairs.at[2]), "r"(pairs.at[3]),
                 "r"(int(wanted))
                 : "memory");
#else
    const uint32_t first = row + row_to_pair<SECOND, THIRD>();
#pragma unroll
    for (int i = 0; i < 4; i++)
        store_pair(first + i % 2 * SECOND + i / 2 * THIRD, pairs.at[i], wanted);
#endif
}

template <int SECOND>
__device__ inline void stmatrix_x2_trans(uint32_t row, uint2 pairs) {
#if HAS_TMA
    asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(row),
                 "r"(pairs.x), "r"(pairs.y)
                 : "memory");
#else
    const uint32_t first = row + row_to_pair<SECOND, 0>();
    store_pair(first, transpose_block(pairs.x), true);
    store_pair(first + SECOND, transpose_block(pairs.y), true);
#endif
}
