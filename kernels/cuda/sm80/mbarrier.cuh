// An mbarrier is a barrier in shared memory that counts arriving threads, and from sm_90 on also
// arriving bytes. Loads, and stores from other blocks, report to one, and their readers wait on it.
#pragma once

#include "kernels/cuda/fused/form.cuh"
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
    // Arrives and waits, as at a named barrier. All who take part are threads of this block. It
    // spins, since a suspended thread is slow to wake.
    __device__ void sync() const {
        asm volatile(
            "{ .reg .pred p; .reg .b64 phase; mbarrier.arrive.shared::cta.b64 phase, [%0];"
            "again: mbarrier.test_wait.shared::cta.b64 p, [%0], phase; @!p bra again; }" ::"r"(
                address)
            : "memory");
    }
    // Makes the current phase also wait for the cp_async copies that this thread has started.
    __device__ void track_cp_async() const {
        asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address) : "memory");
    }
    // One of the phase's arrivals, made once those copies are done.
    __device__ void arrive_after_cp_async() const {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address)
                     : "memory");
    }
    // Whether `phase` is complete. With MAY_SUSPEND the hardware may first wait a little for it.
    // Data that other blocks wrote must be acquired at the scope of the CLUSTER.
    template <bool MAY_SUSPEND = HAS_TMA, bool CLUSTER = false>
    __device__ bool test(int phase) const {
        uint32_t passed;
#define TEST(HOW)                                                                                  \
    asm volatile("{ .reg .pred p; mbarrier." HOW ".shared::cta.b64 p, [%1], %2;"                   \
                 "selp.b32 %0, 1, 0, p; }"                                                         \
                 : "=r"(passed)                                                                    \
                 : "r"(address), "r"(phase & 1)                                                    \
                 : "memory")
        if constexpr (CLUSTER)
            TEST("try_wait.parity.acquire.cluster");
        else if constexpr (MAY_SUSPEND)
            TEST("try_wait.parity");
        else
            TEST("test_wait.parity");
#undef TEST
        return passed;
    }
    // The clock also runs while a debugger holds the GPU, so a late barrier gets one more test.
    template <bool CLUSTER = false>
    __device__ void wait(int phase, const Watchdog &watchdog) const {
        if (test<HAS_TMA, CLUSTER>(phase)) return;
        const uint64_t start = nanoseconds();
        for (bool late = false; !test<HAS_TMA, CLUSTER>(phase);
             late = nanoseconds() - start >= watchdog.timeout_ns)
            if (late) watchdog.give_up();
    }
};

// Follows init, before a barrier hands the mbarriers to TMA or to other blocks.
__device__ inline void fence_mbarrier_init() {
    if constexpr (HAS_TMA) asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}
