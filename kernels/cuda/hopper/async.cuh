// Copies that run beside the threads, and the barriers that announce them.
#pragma once

#include <cuda.h>

#include "kernels/cuda/device.cuh"

__device__ inline uint32_t shared_address(const void *pointer) {
    return __cvta_generic_to_shared(pointer);
}

// For use in loops. The compiler would rather work the address out anew at each use, from a slow
// special register, and a shuffle hides where it came from.
__device__ inline uint32_t kept_address(const void *pointer) {
    return same_in_warp(shared_address(pointer));
}

// The same shared address in another block of the cluster.
__device__ inline uint32_t in_block(uint32_t address, int block) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
    return address;
}

// Blocks of a cluster run together, so this barrier cannot wait for one that never starts.
__device__ inline void cluster_sync() {
    asm volatile("barrier.cluster.arrive;\n barrier.cluster.wait;" ::: "memory");
}

// True in one lane. Unlike a test of the lane's number, it tells the compiler of that.
__device__ inline bool one_lane() {
    uint32_t chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
                 : "=r"(chosen));
    return chosen;
}

// How a wait that would never end tells the host where it was.
struct Alarm {
    int *stalled;                          // pinned host memory, which outlives the trap
    int place;                             // not 0
    uint64_t patience_ns = 20'000'000'000; // long enough for a card shared with other programs
};

// A phase ends once all its arrivals, and all the bytes that they announced, are in.
struct Barrier {
    uint32_t address;

    __device__ void init(int arrivals) const {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
    }
    __device__ void arrive() const {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
    }
    __device__ void arrive_in_block(int block) const {
        asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address, block))
                     : "memory");
    }
    __device__ void arrive_expecting(int bytes) const {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address),
                     "r"(bytes)
                     : "memory");
    }
    // The current phase also waits for this thread's copy_async calls so far.
    __device__ void expect_own_copies() const {
        asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address) : "memory");
    }
    // A PATIENT test may wait a little for the phase to end.
    template <bool PATIENT = true>
    __device__ bool has_passed(int phase) const {
        uint32_t passed;
#define TEST(HOW)                                                                                  \
    asm volatile("{ .reg .pred p; mbarrier." HOW "_wait.parity.shared::cta.b64 p, [%1], %2;"       \
                 "selp.b32 %0, 1, 0, p; }"                                                         \
                 : "=r"(passed)                                                                    \
                 : "r"(address), "r"(phase & 1)                                                    \
                 : "memory")
        if constexpr (PATIENT)
            TEST("try");
        else
            TEST("test");
#undef TEST
        return passed;
    }
    __device__ void wait(int phase, const Alarm &alarm) const {
        if (has_passed(phase)) return;
        const uint64_t start = nanoseconds();
        while (!has_passed(phase)) {
            if (nanoseconds() - start < alarm.patience_ns) continue;
            *static_cast<volatile int *>(alarm.stalled) = alarm.place;
            __threadfence_system();
            __trap();
        }
    }
    static __device__ uint64_t nanoseconds() {
        uint64_t now;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        return now;
    }
};

__device__ inline void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Stores to the same address in another block of the cluster, and tells that block's barrier.
#define SEND(TYPE, VALUES, ...)                                                                    \
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes" TYPE                 \
                 " [%0], " VALUES ", [%1];" ::"r"(in_block(to, block)),                            \
                 "r"(in_block(done.address, block)), __VA_ARGS__                                   \
                 : "memory")
__device__ inline void send(int block, uint32_t to, uint32_t bits, Barrier done) {
    SEND(".b32", "%2", "r"(bits));
}
__device__ inline void send(int block, uint32_t to, float value, Barrier done) {
    SEND(".f32", "%2", "f"(value));
}
__device__ inline void send(int block, uint32_t to, double value, Barrier done) {
    SEND(".f64", "%2", "d"(value));
}
__device__ inline void send(int block, uint32_t to, float4 v, Barrier done) {
    SEND(".v4.f32", "{%2, %3, %4, %5}", "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w));
}
#undef SEND

// A copy by the copy engine. With PAIRED it lands in both blocks of a cluster of two.
template <bool PAIRED>
__device__ inline void copy_bytes(uint32_t to, const void *from, int bytes, Barrier done) {
#define BULK "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
#define OPERANDS ::"r"(to), "l"(from), "r"(bytes), "r"(done.address), "h"(uint16_t(3)) : "memory"
    if (PAIRED)
        asm volatile(BULK ".multicast::cluster [%0], [%1], %2, [%3], %4;" OPERANDS);
    else
        asm volatile(BULK " [%0], [%1], %2, [%3];" OPERANDS);
#undef BULK
#undef OPERANDS
}

// The same for a tile of a row-major matrix, with zeros past its edges.
template <bool PAIRED>
__device__ inline void copy_box(uint32_t to, const CUtensorMap &from, int row, int column,
                                Barrier done) {
#define BULK "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define OPERANDS                                                                                   \
    ::"r"(to), "l"(&from), "r"(column), "r"(row), "r"(done.address), "h"(uint16_t(3)) : "memory"
    if (PAIRED)
        asm volatile(BULK ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" OPERANDS);
    else
        asm volatile(BULK " [%0], [%1, {%2, %3}], [%4];" OPERANDS);
#undef BULK
#undef OPERANDS
}

__device__ inline void prefetch_map(const CUtensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// One thread's own copy of 4 or 16 bytes, or of zeros unless `live`.
template <int BYTES>
__device__ inline void copy_async(uint32_t to, const void *from, bool live = true) {
    if (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                     "r"(live ? 16 : 0)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
                     "r"(live ? 4 : 0)
                     : "memory");
}

// Starts copying a row's label or values, which SHARE neighbouring threads do together. `source`
// comes from source_row.
template <int SHARE>
__device__ inline void copy_target(uint32_t to, const Objective &objective, const DeviceRows &data,
                                   int source) {
    const float *targets = static_cast<const float *>(data.y);
    const size_t row = max(source, 0);
    const int part = threadIdx.x % SHARE;
    if (objective.loss == LOSS_CROSS_ENTROPY) {
        if (part == 0) copy_async<4>(to, targets + row, source >= 0);
        return;
    }
#pragma unroll 1
    for (int column = part * 4; column < objective.outputs; column += SHARE * 4)
        copy_async<16>(to + 4 * column, targets + row * objective.out_pad + column, source >= 0);
}

__device__ inline void await_own_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
