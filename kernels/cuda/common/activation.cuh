// Activations for bf16 results. Those named here go through the hardware's tanh, since `erff` or
// `tanhf` alone would take longer than a small net's GEMMs. Any other keeps its exact formula.
// tests/test_cuda_device.cu bounds the error of each over every finite bf16 input.
#pragma once

#include "kernels/cuda/common/device.cuh"
#include "model/activation.h"

// These have the form x (1 + tanh(x (linear + cubic x^2))) / 2, and so share their machine code.
__host__ __device__ constexpr bool is_tanh_gate(Activation activation) {
    return activation == ACTIVATION_GELU || activation == ACTIVATION_GELU_TANH ||
           activation == ACTIVATION_SILU;
}

struct GateCurve {
    float linear, cubic;
};

// For GELU's erf form, the cubic that comes closest to it: within 2.8e-4 everywhere.
__device__ inline GateCurve gate_curve(Activation activation) {
    if (activation == ACTIVATION_GELU) return {0.80015708F, 0.03470089F};
    if (activation == ACTIVATION_SILU) return {0.5F, 0};
    return {GELU_TANH_LINEAR, GELU_TANH_CUBIC};
}

__device__ inline float fast_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

// An activation as a compile-time constant.
template <Activation ACTIVATION>
struct FastActivation {
    static constexpr float PLAIN_FACTOR = is_tanh_gate(ACTIVATION) ? 0.5F : 1;
    // The value and slope, each times `factor` / PLAIN_FACTOR. A tanh gate takes that at no cost.
    static __device__ __forceinline__ Activated of(GateCurve curve, float x,
                                                   float factor = PLAIN_FACTOR) {
        if (!is_tanh_gate(ACTIVATION)) {
            const Activated whole =
                ACTIVATION == ACTIVATION_TANH ? tanh_unit(fast_tanh(x)) : activate(ACTIVATION, x);
            return {whole.value * factor, whole.slope * factor};
        }
        // Rounding down never reaches infinity, so the slope stays finite.
        const float square = __fmul_rz(x, x);
        return tanh_gate(factor, x, fast_tanh(x * (curve.linear + curve.cubic * square)),
                         curve.linear + 3 * curve.cubic * square);
    }
};

// GELU stands for every tanh gate.
template <Activation ACTIVATION>
using FastForm = FastActivation<is_tanh_gate(ACTIVATION) ? ACTIVATION_GELU : ACTIVATION>;

// Calls work(FastForm), which keeps the choice out of the arithmetic.
template <class Work>
__device__ __forceinline__ void with_activation(Activation activation, Work work) {
    if (is_tanh_gate(activation)) return work(FastActivation<ACTIVATION_GELU>{});
#define WITH_OTHER(constant, ...)                                                                  \
    if constexpr (!is_tanh_gate(constant))                                                         \
        if (is_chosen(activation, constant)) return work(FastActivation<constant>{});
    EACH_ACTIVATION(WITH_OTHER)
    __builtin_unreachable();
}
