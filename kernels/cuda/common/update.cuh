// The optimizer on four neighbouring parameters.
#pragma once

#include "kernels/cuda/common/device.cuh"

struct FourParams {
    float4 value, mean, square;

    // `gradient` is not yet clipped.
    __device__ void update(float4 gradient, float clip, Rule rule, Coefs coefs, bool is_bias) {
        const float decay = decay_of(rule, coefs, is_bias);
        const auto one = [&](float &v, float &m, float &s, float g) {
            const Param param = update_param({v, m, s}, g * clip, rule, coefs, decay);
            v = param.value, m = param.mean, s = param.square;
        };
        one(value.x, mean.x, square.x, gradient.x);
        one(value.y, mean.y, square.y, gradient.y);
        one(value.z, mean.z, square.z, gradient.z);
        one(value.w, mean.w, square.w, gradient.w);
    }
};

__device__ inline uint2 pack_bf16(float4 v) { return {pack_bf16(v.x, v.y), pack_bf16(v.z, v.w)}; }
