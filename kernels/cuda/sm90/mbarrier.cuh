// An mbarrier is a barrier in shared memory that counts both arriving threads and arriving bytes.
// TMA loads and stores from other blocks report to one, and their readers wait on it.
#pragma once

#include "kernels/cuda/sm90/cluster.cuh"

// A wait that times out writes `place` to `stalled` and traps, so the host can say where it was.
struct Watchdog {
    int *stalled;                         // pinned host memory, which outlives the trap
    int place;                            // not 0
    uint64_t timeout_ns = 20'000'000'000; // long enough for a card shared with other programs

    __device__ void give_up() const {
        *static_cast<volatile int *>(stalled) = place;
        __threadfence_system();
        __trap();
    }
};

// A phase completes once all its arrivals, and all the bytes that they announced, are in.
struct Mbarrier {
    uint32_t address;

    __device__ void init(int arrivals) const {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
    }
    __device__ void arrive() const {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
    }
    __device__ void arrive_in_block(int block) const {
        asm volatile(
            "mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(map_to_block(address, block))
            : "memory");
    }
    __device__ void arrive_expect_tx(int bytes) const {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address),
                     "r"(bytes)
                     : "memory");
    }
    // Makes the current phase also wait for the cp_async copies that this thread has started.
    __device__ void track_cp_async() const {
        asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address) : "memory");
    }
    // Whether `phase` is complete. With MAY_SUSPEND the hardware may first wait a little for it.
    template <bool MAY_SUSPEND = true>
    __device__ bool test(int phase) const {
        uint32_t passed;
#define TEST(HOW)                                                                                  \
    asm volatile("{ .reg .pred p; mbarrier." HOW "_wait.parity.shared::cta.b64 p, [%1], %2;"       \
                 "selp.b32 %0, 1, 0, p; }"                                                         \
                 : "=r"(passed)                                                                    \
                 : "r"(address), "r"(phase & 1)                                                    \
                 : "memory")
        if constexpr (MAY_SUSPEND)
            TEST("try");
        else
            TEST("test");
#undef TEST
        return passed;
    }
    __device__ void wait(int phase, const Watchdog &watchdog) const {
        if (test(phase)) return;
        const uint64_t start = nanoseconds();
        while (!test(phase)) {
            if (nanoseconds() - start >= watchdog.timeout_ns) watchdog.give_up();
        }
    }
};

// Follows init, before a barrier hands the mbarriers to TMA or to other blocks.
__device__ inline void fence_mbarrier_init() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}
