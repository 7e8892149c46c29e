// stmatrix stores fragments to shared memory, as ldmatrix loads them. Each lane gives the address
// of one row of one 8 x 8 block.
#pragma once

#include "kernels/cuda/sm80/mma.cuh"

// Stores four blocks if `wanted`. That is a predicate because a branch would keep the compiler from
// overlapping the store with the work around it.
__device__ inline void stmatrix_x4(uint32_t row, const Bf16Fragment &pairs, bool wanted) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0;"
                 "@p stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4}; }" ::"r"(row),
                 "r"(pairs.at[0]), "r"(pairs.at[1]), "r"(pairs.at[2]), "r"(pairs.at[3]),
                 "r"(int(wanted))
                 : "memory");
}

__device__ inline void stmatrix_x2_trans(uint32_t row, uint2 pairs) {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(row),
                 "r"(pairs.x), "r"(pairs.y)
                 : "memory");
}
