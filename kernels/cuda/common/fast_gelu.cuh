// GELU for bf16 results, through the hardware's tanh: `erff` alone would take longer than a small
// net's GEMMs. tests/test_cuda_device.cu bounds the error over every finite bf16 input.
#pragma once

#include "model/activation.h"

struct GeluCurve {
    float linear, cubic;
};

// For the erf form, the cubic that comes closest to it: within 2.8e-4 everywhere.
__device__ inline GeluCurve gelu_curve(Activation activation) {
    if (activation == ACTIVATION_GELU) return {0.80015708F, 0.03470089F};
    return {GELU_TANH_LINEAR, GELU_TANH_CUBIC};
}

__device__ inline Activated fast_gelu(GeluCurve curve, float x) {
    // Rounding down never reaches infinity, so the slope stays finite.
    const float square = __fmul_rz(x, x);
    float t;
    asm("tanh.approx.f32 %0, %1;" : "=f"(t) : "f"(x * (curve.linear + curve.cubic * square)));
    return tanh_gate(x, t, curve.linear + 3 * curve.cubic * square);
}
