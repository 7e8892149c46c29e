// Hopper's warpgroup matrix multiply-accumulate (wgmma). A warpgroup multiplies two bf16 operands
// into a 64 x N fp32 accumulator in its registers. It is asynchronous: the threads go on with other
// work until they wait for it.
//
// Thread t's value 4 j + e sits at row 16 (t / 32) + t % 32 / 4 + 8 (e / 2) and at column 8 j + 2
// (t % 4) + e % 2.
#pragma once

#include "kernels/cuda/sm80/mma.cuh"
#include "kernels/cuda/sm90/warpgroup.cuh"

// wgmma addresses a block's shared memory in units of 16 bytes, which we call cells.
__device__ inline uint32_t cell_of(uint32_t address) { return (address & 0x3ffff) / 16; }

// A matrix in shared memory. `leading` and `outer` are the two strides of PTX's matrix descriptor,
// and `next` is the stride to the next 16 values of K. All count cells.
template <Major MAJOR>
struct SharedOperand {
    uint32_t cell, leading, outer, next;
    bool swizzled;

    __device__ uint64_t descriptor(int k) const {
        return uint64_t(outer | uint32_t(swizzled) << 30) << 32 |
               (cell + (leading << 16) + k * next);
    }
};

// An operand stored as [chunks of 8 columns][rows][8 columns]. An 8 x 8 block, which PTX calls a
// core matrix, is then 128 contiguous bytes. That is both what the tensor cores fetch and what a
// warp holds of an accumulator.
template <Major MAJOR>
__device__ inline SharedOperand<MAJOR> chunked(uint32_t cell, uint32_t rows = TILE) {
    if (MAJOR == K_MAJOR) return {cell, rows, 8, 2 * rows, false};
    return {cell, 8, rows, 16, false};
}

// An operand stored as TMA leaves TILE x TILE tiles under its 128-byte swizzle.
template <Major MAJOR>
__device__ inline SharedOperand<MAJOR> swizzled(uint32_t cell) {
    if (MAJOR == K_MAJOR) return {cell, 1, 64, 2, true};
    return {cell, TILE_BYTES / 16, 64, 128, true};
}

// One 8 x 8 block, repeated along K.
__device__ inline SharedOperand<K_MAJOR> repeated_block(uint32_t cell) {
    return {cell, 0, 0, 0, false};
}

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
__device__ inline void mma_tile(float (&sum)[COUNT], SharedOperand<A> a, SharedOperand<B> b) {
#pragma unroll
    for (int k = 0; k < TILE / 16; k++) mma(sum, a, b, k);
}

// Keeps the compiler from moving uses of an accumulator across the start of a wgmma or the wait for
// it, which it cannot tell are related.
template <int COUNT>
__device__ inline void fence_operand(float (&sum)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sum[i])::"memory");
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

// Starts sum += a b, or unless ADDS sum = a b.
template <bool ADDS, int COUNT, int DEPTH, Major B>
__device__ __forceinline__ void mma_start(float (&sum)[COUNT], Bf16Fragment (&a)[DEPTH],
                                          SharedOperand<B> b) {
    if (ADDS) fence_operand(sum);
#pragma unroll
    for (Bf16Fragment &pairs : a)
        asm volatile(""
                     : "+r"(pairs.at[0]), "+r"(pairs.at[1]), "+r"(pairs.at[2]), "+r"(pairs.at[3]));
    mma_group([&] {
        mma<ADDS>(sum, a[0], b, 0);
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
        mma_group([&] { mma_tile(sum, a, inputs), mma_tile(bias, a, repeated_block(selector)); });
    else
        mma_group([&] { mma_tile(sum, a, inputs); });
}

// wgmma reads shared memory through the async proxy. Ordinary stores need this fence before a
// barrier hands their data to it.
__device__ inline void fence_async_proxy() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Where this thread's first accumulator value sits.
__device__ inline int fragment_row() {
    return threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % WARP / 4;
}
__device__ inline int fragment_column() { return threadIdx.x % 4 * 2; }
