// Element-wise work on accumulators, done where the tensor cores left them.
#pragma once

#include "kernels/cuda/fast_gelu.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"
#include "kernels/cuda/loss.cuh"

// A thread's share of 16 columns in bf16: rows r and r + 8 of one chunk, then of the next.
struct Pairs {
    uint32_t at[4];
};

__device__ inline Pairs pack_pairs(const float *sum) {
    return {{pack_bf16(sum[0], sum[1]), pack_bf16(sum[2], sum[3]), pack_bf16(sum[4], sum[5]),
             pack_bf16(sum[6], sum[7])}};
}

// The gradient by a layer's sums, from the gradient by its outputs.
__device__ inline Pairs times_slope(const float *sum, const Pairs &slope) {
    Pairs delta = pack_pairs(sum);
#pragma unroll
    for (int i = 0; i < 4; i++)
        asm("mul.bf16x2 %0, %0, %1;" : "+r"(delta.at[i]) : "r"(slope.at[i]));
    return delta;
}

template <int COUNT>
__device__ inline void start_at_zero(float (&sum)[COUNT]) {
#pragma unroll
    for (float &value : sum) value = 0;
}

// Starting at the bias spares adding it. Columns from `width` on start at zero.
template <int COUNT>
__device__ inline void start_at_bias(float (&sum)[COUNT], const float *bias, int width) {
    const float2 *pairs = reinterpret_cast<const float2 *>(bias + fragment_column());
#pragma unroll
    for (int j = 0; j < COUNT / 4; j++) {
        const float2 pair = j / 2 * 16 < width ? pairs[4 * j] : float2{0, 0};
        sum[4 * j] = sum[4 * j + 2] = pair.x;
        sum[4 * j + 1] = sum[4 * j + 3] = pair.y;
    }
}

// The dropout keys of this thread's two rows; `position` is the tile's first row's in the batch.
__device__ inline uint2 dropout_keys(const Units &units, uint32_t key, int layer, int position) {
    if (!units.dropout.threshold) return {};
    return {dropout_row_key(key, layer, position + fragment_row()),
            dropout_row_key(key, layer, position + fragment_row() + 8)};
}

// 32 columns at a time: enough independent work to cover the latency of tanh.
struct Activations {
    Pairs value[2], slope[2];
};

__device__ __forceinline__ Activations activate_columns(const float *sum, const Units &units,
                                                        uint2 keys, int column) {
    float value[16], slope[16];
    const auto apply = [&](auto formula) {
#pragma unroll
        for (int i = 0; i < 16; i++) {
            const Activated unit = formula(sum[i]);
            value[i] = unit.value, slope[i] = unit.slope;
        }
    };
    if (units.activation == ACTIVATION_RELU)
        apply([](float x) { return relu(x); });
    else
        apply([curve = gelu_curve(units.activation)](float x) { return fast_gelu(curve, x); });
    if (units.dropout.threshold) {
#pragma unroll
        for (int i = 0; i < 16; i++) {
            const int pair = (column + fragment_column()) / 2 + i / 4 * 4;
            const float factor =
                dropout_factor(units.dropout, i & 2 ? keys.y : keys.x, 2 * pair + i % 2);
            value[i] *= factor, slope[i] *= factor;
        }
    }
    return {{pack_pairs(value), pack_pairs(value + 8)}, {pack_pairs(slope), pack_pairs(slope + 8)}};
}

// One of this thread's two rows, as row_loss takes it. Four lanes share a row.
template <int COLUMNS, int HALF>
struct FragmentRow {
    float (&sum)[32];

    template <class Visit>
    __device__ void each(Visit visit) const {
#pragma unroll
        for (int i = 0; i < COLUMNS / 4; i++)
            visit(i / 2 * 8 + fragment_column() + i % 2, sum[i / 2 * 4 + 2 * HALF + i % 2]);
    }
    template <class Visit>
    __device__ void replace(Visit visit) const {
        each([&](int column, float &output) { output = visit(column, output); });
    }
};

// Turns up to TILE outputs into their deltas, and adds this thread's share of the loss to `part`.
__device__ __forceinline__ void fragment_loss(LossPart &part, float (&sum)[32],
                                              const Objective &objective, const Target (&target)[2],
                                              int batch_rows) {
    if (objective.out_pad == PAD) {
        row_loss(part, FragmentRow<PAD, 0>{sum}, 4, objective, target[0], batch_rows);
        row_loss(part, FragmentRow<PAD, 1>{sum}, 4, objective, target[1], batch_rows);
    } else {
        row_loss(part, FragmentRow<TILE, 0>{sum}, 4, objective, target[0], batch_rows);
        row_loss(part, FragmentRow<TILE, 1>{sum}, 4, objective, target[1], batch_rows);
    }
}

__device__ inline LossPart warp_total(LossPart part) {
    return {lanes_sum(part.loss), __reduce_add_sync(ALL_LANES, part.hits)};
}

// Writes the first `rows` x `columns` of an accumulator to a row-major fp32 matrix. With SQUARES
// it returns this thread's sum of their squares.
template <bool SQUARES, int COUNT>
__device__ inline double store_floats(float *to, int stride, int rows, int columns,
                                      const float (&sum)[COUNT]) {
    if (fragment_row() >= rows) return 0;
    to += size_t(fragment_row()) * stride + fragment_column();
    double squares[2] = {};
#pragma unroll
    for (int j = 0; j < COUNT / 4; j++) {
        if (j / 2 * 16 >= columns) break;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float2 pair = {sum[4 * j + 2 * half], sum[4 * j + 2 * half + 1]};
            *reinterpret_cast<float2 *>(to + half * 8 * stride + 8 * j) = pair;
            if (SQUARES) squares[half] = add_square(add_square(squares[half], pair.x), pair.y);
        }
    }
    return squares[0] + squares[1];
}

constexpr uint32_t BF16_ONE = 0x3f80;
