// Hopper's tensor cores. A warpgroup of four warps multiplies two bf16 operands in shared memory
// into a 64 x N fp32 accumulator in its registers, while its threads go on with other work.
//
// Thread t's value 4 j + e sits at row 16 (t / 32) + t % 32 / 4 + 8 (e / 2) and at column
// 8 j + 2 (t % 4) + e % 2.
#pragma once

#include "kernels/cuda/device.cuh"

constexpr int WARPGROUP = 128;

// An operand is read as it is when its memory runs along the summed index, else transposed.
enum Reading { ALONG_K, TRANSPOSED };

// The tensor cores address a block's shared memory in cells of 16 bytes.
__device__ inline uint32_t tensor_place(uint32_t address) { return (address & 0x3ffff) / 16; }

// A matrix in shared memory. `leading` and `outer` are the two strides of PTX's matrix descriptor,
// and `next` leads to the next 16 values of the summed index. All count cells.
template <Reading READING>
struct Operand {
    uint32_t place, leading, outer, next;
    bool swizzled;

    __device__ uint64_t descriptor(int k) const {
        return uint64_t(outer | uint32_t(swizzled) << 30) << 32 |
               (place + (leading << 16) + k * next);
    }
};

// Stored as [column chunks][rows][8 columns]. An 8 x 8 block is then 128 bytes in a row, which is
// both what the tensor cores fetch and what a warp holds of an accumulator.
template <Reading READING>
__device__ inline Operand<READING> chunked(uint32_t place, uint32_t rows = TILE) {
    if (READING == ALONG_K) return {place, rows, 8, 2 * rows, false};
    return {place, 8, rows, 16, false};
}

// Stored as the copy engine leaves TILE x TILE boxes under its 128-byte swizzle.
template <Reading READING>
__device__ inline Operand<READING> swizzled(uint32_t place) {
    if (READING == ALONG_K) return {place, 1, 64, 2, true};
    return {place, TILE_BYTES / 16, 64, 128, true};
}

// One 8 x 8 block, repeated along the summed index.
__device__ inline Operand<ALONG_K> repeated_block(uint32_t place) {
    return {place, 0, 0, 0, false};
}

// A thread's share of 16 columns in bf16: rows r and r + 8 of one chunk, then of the next. It is
// an accumulator's eight values, rounded, and also what the tensor cores take from registers.
struct alignas(16) Pairs {
    uint32_t at[4];
};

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

// sum += a b over the k-th 16 values of the summed index.
template <int COUNT, Reading A, Reading B>
__device__ inline void multiply(float (&sum)[COUNT], Operand<A> a, Operand<B> b, int k) {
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
template <bool ADDS, int COUNT, Reading B>
__device__ inline void multiply(float (&sum)[COUNT], const Pairs &a, Operand<B> b, int k) {
#define OPERANDS "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b.descriptor(k)), "n"(int(ADDS)), "n"(int(B))
    if constexpr (COUNT == 8) WGMMA(16, REGISTERS_8, "{%8, %9, %10, %11}, %12, %13, 1, 1, %14;", SUMS_4(0), SUMS_4(4));
    if constexpr (COUNT == 32) WGMMA(64, REGISTERS_32, "{%32, %33, %34, %35}, %36, %37, 1, 1, %38;", SUMS_16(0), SUMS_16(16));
    if constexpr (COUNT == 64) WGMMA(128, REGISTERS_64, "{%64, %65, %66, %67}, %68, %69, 1, 1, %70;", SUMS_64(0));
#undef OPERANDS
}
// clang-format on

template <int COUNT, Reading A, Reading B>
__device__ inline void multiply_tile(float (&sum)[COUNT], Operand<A> a, Operand<B> b) {
#pragma unroll
    for (int k = 0; k < TILE / 16; k++) multiply(sum, a, b, k);
}

// Keeps the compiler from moving uses of an accumulator across a start or a wait.
template <int COUNT>
__device__ inline void pin(float (&sum)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sum[i])::"memory");
}

// Starts the products that `issue` asks for as one group. It must not branch: the assembler ends a
// group at every branch, and await_products would then count them wrongly.
template <class Issue>
__device__ __forceinline__ void start_products(Issue issue) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    issue();
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the last IN_FLIGHT groups.
template <int IN_FLIGHT>
__device__ inline void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(IN_FLIGHT) : "memory");
}

// Starts sum += a b, or unless ADDS sum = a b.
template <bool ADDS, int COUNT, int DEPTH, Reading B>
__device__ __forceinline__ void start_product(float (&sum)[COUNT], Pairs (&a)[DEPTH],
                                              Operand<B> b) {
    if (ADDS) pin(sum);
#pragma unroll
    for (Pairs &pairs : a)
        asm volatile(""
                     : "+r"(pairs.at[0]), "+r"(pairs.at[1]), "+r"(pairs.at[2]), "+r"(pairs.at[3]));
    start_products([&] {
        multiply<ADDS>(sum, a[0], b, 0);
#pragma unroll
        for (int k = 1; k < DEPTH; k++) multiply<true>(sum, a[k], b, k);
    });
}

template <int COUNT>
__device__ inline void await_product(float (&sum)[COUNT]) {
    await_products<0>();
    pin(sum);
}

// sum += a b over the first `terms`, as one group for each 16 of them.
template <int COUNT, Reading A, Reading B>
__device__ __forceinline__ void start_terms(float (&sum)[COUNT], Operand<A> a, Operand<B> b,
                                            int terms) {
    int k = 0;
#pragma unroll 1
    do start_products([&] { multiply(sum, a, b, k); });
    while (16 * ++k < terms);
}

// sum += deltas' inputs over a tile of rows, and with `biases` also bias += deltas' selector.
template <int COUNT>
__device__ __forceinline__ void start_gradient(float (&sum)[COUNT], float (&bias)[4], bool biases,
                                               uint32_t deltas, Operand<TRANSPOSED> inputs,
                                               uint32_t selector) {
    const auto a = chunked<TRANSPOSED>(deltas);
    if (biases)
        start_products([&] {
            multiply_tile(sum, a, inputs), multiply_tile(bias, a, repeated_block(selector));
        });
    else
        start_products([&] { multiply_tile(sum, a, inputs); });
}

// Ordinary stores to shared memory need this before a barrier hands them to the tensor cores.
__device__ inline void publish_to_tensor_cores() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline int warpgroup_index() { return same_in_warp(threadIdx.x / WARPGROUP); }

// Changes each thread's registers from the launch's FROM. All of a warpgroup must do so together,
// and one that asks for more waits until others have given them up.
template <int FROM, int TO>
__device__ inline void set_registers() {
    if constexpr (TO > FROM) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(TO));
    if constexpr (TO < FROM) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(TO));
}

// Where this thread's first accumulator value sits.
__device__ inline int fragment_row() {
    return threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % WARP / 4;
}
__device__ inline int fragment_column() { return threadIdx.x % 4 * 2; }
