// One warp's use of the tensor cores: fragments, ldmatrix to load them, and mma.sync.
#pragma once

#include "kernels/cuda/common/device.cuh"

// A GEMM sums over its K dimension. An operand is K-major if its memory runs along K, and else
// MN-major, which the tensor cores transpose as they read it.
enum Major { K_MAJOR, MN_MAJOR };

// A fragment is one thread's share of a matrix that a warp holds in registers. This one covers 16
// columns, as pairs of bf16: rows r and r + 8 of the first eight columns, then of the next eight.
// Eight accumulator values round to exactly this, and it is also the layout of an A operand.
struct alignas(16) Bf16Fragment {
    uint32_t at[4];
};

// Loads four 8 x 8 blocks from shared memory. Each lane gives the address of one row of one.
template <Major MAJOR>
__device__ inline Bf16Fragment ldmatrix_x4(uint32_t row) {
    Bf16Fragment p;
#define LOAD(FORM)                                                                                 \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" FORM ".shared.b16 {%0, %1, %2, %3}, [%4];"        \
                 : "=r"(p.at[0]), "=r"(p.at[1]), "=r"(p.at[2]), "=r"(p.at[3])                      \
                 : "r"(row)                                                                        \
                 : "memory")
    if constexpr (MAJOR == MN_MAJOR)
        LOAD(".trans");
    else
        LOAD("");
#undef LOAD
    return p;
}

// The same for two blocks, transposed. Only the first 16 lanes' addresses count.
__device__ inline uint2 ldmatrix_x2_trans(uint32_t row) {
    uint2 pairs;
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(pairs.x), "=r"(pairs.y)
                 : "r"(row)
                 : "memory");
    return pairs;
}

// Transposes an 8 x 8 block, of which each lane holds a pair.
__device__ inline uint32_t transpose_block(uint32_t pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

// One warp's sum += a b, of 16 x 16 by 16 x 8.
__device__ inline void mma_sync(float *sum, const Bf16Fragment &a, uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, "
                 "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                 : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1));
}
