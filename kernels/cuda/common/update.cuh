// The optimizer on four neighbouring parameters.
#pragma once

#include "kernels/cuda/common/device.cuh"

__device__ inline uint2 pack_bf16(float4 v) { return {pack_bf16(v.x, v.y), pack_bf16(v.z, v.w)}; }

struct FourParams {
    float4 value, mean, square;

    // From two pairs of the flat arrays, as a thread has them of an accumulator.
    static __device__ FourParams load_pairs(const Update &u, size_t first, size_t second) {
        const auto read = [&](State state) {
            const float2 *pairs = reinterpret_cast<const float2 *>(u.state[state]);
            const float2 low = pairs[first / 2], high = pairs[second / 2];
            return float4{low.x, low.y, high.x, high.y};
        };
        return {read(STATE_PARAMS), read(STATE_MEAN), read(STATE_SQUARE)};
    }
    // Also refreshes the bf16 copy.
    __device__ void store_pairs(const Update &u, size_t first, size_t second) const {
        const auto write = [&](State state, float4 v) {
            float2 *pairs = reinterpret_cast<float2 *>(u.state[state]);
            pairs[first / 2] = {v.x, v.y}, pairs[second / 2] = {v.z, v.w};
        };
        write(STATE_PARAMS, value), write(STATE_MEAN, mean), write(STATE_SQUARE, square);
        uint32_t *rounded = static_cast<uint32_t *>(u.bf16_params);
        rounded[first / 2] = pack_bf16(value).x, rounded[second / 2] = pack_bf16(value).y;
    }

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

// The update of this block's seat.
__device__ inline Update seat_update(Update u) {
    const Seats &seats = u.step.seats;
    if (!seats.stride) return u;
    for (float *&array : u.state) array = in_seat(seats, array);
    u.bf16_params = in_seat(seats, u.bf16_params), u.gradient = in_seat(seats, u.gradient);
    u.squares.part = in_seat(seats, u.squares.part), u.losses.part = in_seat(seats, u.losses.part);
    u.rule = in_seat(seats, u.step.seat_plan)->rule;
    return u;
}
