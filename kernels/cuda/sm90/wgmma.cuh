// fused/multiply.cuh through Hopper's warpgroup matrix multiply-accumulate (wgmma). It is
// asynchronous: the threads go on with other work until they wait for it.
#pragma once

#include "kernels/cuda/fused/operand.cuh"

// clang-format off
#define REGISTERS_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define REGISTERS_16 REGISTERS_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define REGISTERS_32 REGISTERS_16 ", " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define REGISTERS_64 REGISTERS_32 ", " \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define REGISTERS_128 REGISTERS_64 ", " \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
    "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, " \
    "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
    "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define SUMS_4(i) "+f"(sum[i]), "+f"(sum[(i) + 1]), "+f"(sum[(i) + 2]), "+f"(sum[(i) + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4((i) + 4), SUMS_4((i) + 8), SUMS_4((i) + 12)
#define SUMS_64(i) SUMS_16(i), SUMS_16((i) + 16), SUMS_16((i) + 32), SUMS_16((i) + 48)
#define WGMMA(N, REGISTERS, INPUTS, ...) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.bf16.bf16 {" REGISTERS "}, " INPUTS \
                 : __VA_ARGS__ : OPERANDS)

// sum += a b over the k-th 16 values of K.
template <int COUNT, Major A, Major B>
__device__ inline void mma(float (&sum)[COUNT], SharedOperand<A> a, SharedOperand<B> b, int k) {
#define OPERANDS "l"(a.descriptor(k)), "l"(b.descriptor(k)), "n"(int(A)), "n"(int(B))
    if constexpr (COUNT == 4) WGMMA(8, "%0, %1, %2, %3", "%4, %5, 1, 1, 1, %6, %7;", SUMS_4(0));
    if constexpr (COUNT == 8) WGMMA(16, REGISTERS_8, "%8, %9, 1, 1, 1, %10, %11;", SUMS_4(0), SUMS_4(4));
    if constexpr (COUNT == 16) WGMMA(32, REGISTERS_16, "%16, %17, 1, 1, 1, %18, %19;", SUMS_16(0));
    if constexpr (COUNT == 32) WGMMA(64, REGISTERS_32, "%32, %33, 1, 1, 1, %34, %35;", SUMS_16(0), SUMS_16(16));
    if constexpr (COUNT == 64) WGMMA(128, REGISTERS_64, "%64, %65, 1, 1, 1, %66, %67;", SUMS_64(0));
    if constexpr (COUNT == 128) WGMMA(256, REGISTERS_128, "%128, %129, 1, 1, 1, %130, %131;", SUMS_64(0), SUMS_64(64));
#undef OPERANDS
}

// The same with `a` in registers. Unless ADDS, the product replaces `sum`.
template <bool ADDS, int COUNT, Major B>
__device__ inline void mma(float (&sum)[COUNT], const Bf16Fragment &a, SharedOperand<B> b, int k) {
#define OPERANDS "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b.descriptor(k)), "n"(int(ADDS)), "n"(int(B))
    if constexpr (COUNT == 8) WGMMA(16, REGISTERS_8, "{%8, %9, %10, %11}, %12, %13, 1, 1, %14;", SUMS_4(0), SUMS_4(4));
    if constexpr (COUNT == 32) WGMMA(64, REGISTERS_32, "{%32, %33, %34, %35}, %36, %37, 1, 1, %38;", SUMS_16(0), SUMS_16(16));
    if constexpr (COUNT == 64) WGMMA(128, REGISTERS_64, "{%64, %65, %66, %67}, %68, %69, 1, 1, %70;", SUMS_64(0));
#undef OPERANDS
}
// clang-format on

template <int COUNT, Major A, Major B>
__device__ inline void mma_tile_and_sums(float (&sum)[COUNT], float (&sums)[4], SharedOperand<A> a,
                                         SharedOperand<B> b, uint32_t selector) {
#pragma unroll
    for (int k = 0; k < TILE / 16; k++) mma(sum, a, b, k);
#pragma unroll
    for (int k = 0; k < TILE / 16; k++) mma(sums, a, repeated_block(selector), k);
}

// Keeps the compiler from moving uses of an accumulator across the start of a wgmma or the wait for
// it, which it cannot tell are related.
template <int COUNT>
__device__ inline void fence_operand(float (&sum)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sum[i])::"memory");
}

__device__ inline void fence_operand(Bf16Fragment &pairs) {
    asm volatile("" : "+r"(pairs.at[0]), "+r"(pairs.at[1]), "+r"(pairs.at[2]), "+r"(pairs.at[3]));
}

// Commits the mma calls that `issue` makes as one wgmma group. `issue` must not branch: ptxas ends
// a group at every branch, and mma_wait would then count the groups wrongly.
template <class Issue>
__device__ __forceinline__ void mma_group(Issue issue) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    issue();
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the last IN_FLIGHT groups.
template <int IN_FLIGHT>
__device__ inline void mma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(IN_FLIGHT) : "memory");
}
