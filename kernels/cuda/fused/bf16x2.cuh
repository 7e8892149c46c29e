// Arithmetic on two bf16 values in one register.
#pragma once

#include "kernels/cuda/common/device.cuh"
#include "kernels/cuda/fused/form.cuh"

__device__ inline uint32_t multiply_bf16x2(uint32_t a, uint32_t b) {
#if HAS_TMA
    asm("mul.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
#else
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000)); // adds -0
#endif
    return a;
}
