// Arithmetic on two bf16 values in one register.
#pragma once

#include "kernels/cuda/common/device.cuh"

__device__ inline uint32_t multiply_bf16x2(uint32_t a, uint32_t b) {
    asm("mul.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}
