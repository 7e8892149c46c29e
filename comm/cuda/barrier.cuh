// Waiting for other GPUs, with a time limit.
#pragma once

#include "comm/cuda/clique.h"
#include "kernels/cuda/common/device.cuh"

// Once a wait has timed out, later ones soon give up too, so the queued kernels end.
template <class Ready>
__device__ inline void clique_poll(const Clique &clique, int blame, Ready ready) {
    constexpr unsigned TRIES_A_LOOK = 64;
    int *late = &clique.signals[clique.rank]->late;
    uint64_t start = 0;
#pragma unroll 1
    for (unsigned tries = 1; !ready(); tries++) {
        if (tries % TRIES_A_LOOK) continue;
        if (*(volatile int *)late) {
            atomicCAS(late, NO_GRADIENT, blame); // a barrier can tell whose it was
            return;
        }
        if (!start) start = nanoseconds();
        if (nanoseconds() - start > clique.timeout_ns) atomicCAS(late, 0, blame);
    }
}

// Synchronizes this block with the block of the same number on every rank. Counts only grow, so
// none needs a reset.
struct CliqueBarrier {
    const Clique &clique;
    const unsigned block = blockIdx.x;
    Signals *own = clique.signals[clique.rank];
    uint32_t count = own->passed[block];

    // Says that the block is here, and nothing of its writes.
    __device__ void announce() {
        count++;
        if (threadIdx.x < clique.ranks)
            *(volatile uint32_t *)&clique.signals[threadIdx.x]->arrived[block][clique.rank] = count;
    }
    __device__ void wait(bool acquire) const {
        if (const int peer = threadIdx.x; peer < clique.ranks) {
            uint32_t *arrived = &own->arrived[block][peer], seen;
            clique_poll(clique, 1 + peer, [&] {
                if (acquire)
                    asm volatile("ld.acquire.sys.u32 %0, [%1];"
                                 : "=r"(seen)
                                 : "l"(arrived)
                                 : "memory");
                else
                    seen = *(volatile uint32_t *)arrived;
                return int32_t(seen - count) >= 0;
            });
        }
        __syncthreads();
        if (threadIdx.x == 0) own->passed[block] = count;
    }
    __device__ void sync() {
        __syncthreads();
        if (threadIdx.x < clique.ranks) asm volatile("fence.acq_rel.sys;" ::: "memory");
        announce();
        wait(true);
    }
};
