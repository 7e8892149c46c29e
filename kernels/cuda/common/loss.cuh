// One row's loss and output gradient, for any way of spreading the row over threads.
#pragma once

#include "kernels/cuda/common/device.cuh"

struct Target {
    bool live; // false past the batch's end
    const float *values;
    int label;
    float weight;

    __device__ float value(int column) const { return values[column]; }
};

// For outputs from which the target's values have been taken already.
struct SubtractedTarget : Target {
    __device__ float value(int) const { return 0; }
};

// `y` is the row's label or values.
__device__ inline Target read_target(const Objective &objective, const void *y, bool live) {
    const bool labelled = live && objective.loss == LOSS_CROSS_ENTROPY;
    const int label = labelled ? *static_cast<const int32_t *>(y) : 0;
    return {live, static_cast<const float *>(y), label,
            labelled && objective.class_weights ? objective.class_weights[label] : 1};
}

// `source` comes from source_row.
__device__ inline Target find_target(const Objective &objective, const DeviceRows &data,
                                     int source) {
    const size_t stride = objective.loss == LOSS_MSE ? objective.out_pad : 1;
    return read_target(objective, static_cast<const float *>(data.y) + max(source, 0) * stride,
                       source >= 0);
}

// The base of any row that is spread over LANES neighbouring lanes of one warp.
template <int LANES>
struct RowInWarp {
    static __device__ int lane() { return threadIdx.x % LANES; }
    template <class T, class Combine>
    static __device__ T across(T value, Combine combine) {
        return shuffle_reduce(value, LANES, combine);
    }
};

// `row.each(f)` calls f(column, output) on this lane's columns, and `row.replace(f)` also stores
// what f returns as the delta. Both include padding. `row.across` combines its lanes' values.
template <class Row, class AnyTarget>
__device__ inline LossPart row_squared_error(const Row &row, const Objective &objective,
                                             const AnyTarget &target, float scale) {
    float loss = 0;
    row.replace([&](int column, float output) {
        const bool counts = target.live && column < objective.outputs;
        const LossTerm term = squared_error(counts ? output : 0, counts ? target.value(column) : 0);
        loss += term.loss;
        return term.slope * scale;
    });
    return {loss * scale, 0};
}

template <class Row>
__device__ inline LossPart row_cross_entropy(const Row &row, const Objective &objective,
                                             const Target &target, float scale) {
    const int outputs = objective.outputs;
    float largest = -INFINITY, sum = 0, loss = 0;
    row.each([&](int column, float output) {
        largest = fmaxf(largest, column < outputs ? output : -INFINITY);
    });
    largest = row.across(largest, [](float a, float b) { return fmaxf(a, b); });
    int guess = outputs;
    row.each([&](int column, float output) {
        sum += expf(column < outputs ? output - largest : -INFINITY);
        guess = min(guess, output == largest ? column : outputs);
    });
    const float log_sum = logf(row.across(sum, [](float a, float b) { return a + b; }));
    guess = row.across(guess, [](int a, int b) { return min(a, b); });
    scale *= target.weight;
    row.replace([&](int column, float output) {
        const LossTerm term =
            cross_entropy(output - largest - log_sum, column == target.label, objective.smoothing);
        const bool counts = target.live && column < outputs;
        loss += counts ? term.loss : 0;
        return counts ? term.slope * scale : 0;
    });
    return {loss * scale, target.live && guess == target.label && row.lane() == 0};
}

// Calls work(take), where take(part, row, target) adds this lane's share of a row's loss to `part`.
// The branch on the loss is taken once, out here, so the compiler can interleave several rows.
template <class Work>
__device__ __forceinline__ void with_loss(const Objective &objective, int batch_rows, Work work) {
    const float scale = loss_scale(objective.loss, batch_rows, objective.outputs);
    if (objective.loss == LOSS_MSE)
        work([&](LossPart &part, const auto &row, const auto &target) {
            part.loss += row_squared_error(row, objective, target, scale).loss;
        });
    else
        work([&](LossPart &part, const auto &row, const Target &target) {
            const LossPart share = row_cross_entropy(row, objective, target, scale);
            part.loss += share.loss, part.hits += share.hits;
        });
}

// Every thread of the block gets the total.
__device__ inline LossPart total_loss(const LossParts &parts) {
    double loss = 0;
    int hits = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < parts.count; i += BLOCK) {
        loss += parts.part[i].loss;
        hits += parts.part[i].hits;
    }
    return {float(block_sum(loss)), block_sum(hits)};
}
