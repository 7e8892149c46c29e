// Tools for warp specialization, in which the warpgroups of one block do different jobs. A
// warpgroup is four consecutive warps.
#pragma once

#include "kernels/cuda/common/device.cuh"
#include "kernels/cuda/fused/form.cuh"

constexpr int WARPGROUP = 128;

__device__ inline int warpgroup_index() { return warp_uniform(threadIdx.x / WARPGROUP); }

// Changes how many registers each thread has, from the launch's FROM to TO. A whole warpgroup must
// do so together, and one that asks for more waits until others have given them up. Only
// Hopper can.
template <int FROM, int TO>
__device__ inline void set_registers() {
    if constexpr (TO > FROM) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(TO));
    if constexpr (TO < FROM) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(TO));
}

// True in one lane of the warp. From sm_90 on, this lets the compiler know that only one lane runs
// what follows, which a test of the lane's number does not.
__device__ inline bool elect_one() {
    if constexpr (!HAS_TMA) return threadIdx.x % WARP == 0;
    uint32_t chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
                 : "=r"(chosen));
    return chosen;
}
