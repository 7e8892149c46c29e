// One row's loss and output gradient, for any way of spreading the row over neighbouring lanes.
#pragma once

#include "kernels/cuda/device.cuh"

struct Target {
    bool live; // false past the batch's end
    int label;
    const float *values;
};

// `source` comes from source_row.
__device__ inline Target find_target(const Objective &objective, const DeviceRows &data,
                                     int source) {
    if (source < 0) return {false, 0, nullptr};
    if (objective.loss == LOSS_CROSS_ENTROPY)
        return {true, static_cast<const int32_t *>(data.y)[source], nullptr};
    return {true, 0, static_cast<const float *>(data.y) + size_t(source) * objective.out_pad};
}

// `row.each(f)` calls f(column, output) on this lane's columns, and `row.replace(f)` also stores
// what f returns as the delta. Both may include padding. Adds this lane's share to `part`.
template <class Row>
__device__ inline void row_loss(LossPart &part, Row row, int lanes, const Objective &objective,
                                const Target &target, int batch_rows) {
    const int outputs = objective.outputs;
    float scale = loss_scale(objective.loss, batch_rows, outputs), loss = 0;
    if (objective.loss == LOSS_MSE) {
        row.replace([&](int column, float output) {
            if (!target.live || column >= outputs) return 0.0F;
            const LossTerm term = squared_error(output, target.values[column]);
            loss += term.loss;
            return term.slope * scale;
        });
        part.loss += loss * scale;
        return;
    }
    float largest = -INFINITY, sum = 0;
    row.each([&](int column, float output) {
        largest = fmaxf(largest, column < outputs ? output : -INFINITY);
    });
    largest = across_lanes(largest, lanes, [](float a, float b) { return fmaxf(a, b); });
    int guess = outputs;
    row.each([&](int column, float output) {
        sum += column < outputs ? expf(output - largest) : 0;
        guess = min(guess, output == largest ? column : outputs);
    });
    const float log_sum = logf(lanes_sum(sum, lanes));
    guess = across_lanes(guess, lanes, [](int a, int b) { return min(a, b); });
    if (objective.class_weights && target.live) scale *= objective.class_weights[target.label];
    row.replace([&](int column, float output) {
        const LossTerm term = cross_entropy(output - largest - log_sum, column == target.label,
                                            objective.smoothing, outputs);
        const bool counts = target.live && column < outputs;
        loss += counts ? term.loss : 0;
        return counts ? term.slope * scale : 0;
    });
    part.loss += loss * scale;
    part.hits += target.live && guess == target.label && threadIdx.x % lanes == 0;
}

// Every thread of the block gets the total.
__device__ inline LossPart total_loss(const LossParts &parts) {
    double loss = 0;
    int hits = 0;
    for (int i = threadIdx.x; i < parts.count; i += BLOCK) {
        loss += parts.part[i].loss;
        hits += parts.part[i].hits;
    }
    return {float(block_sum(loss)), block_sum(hits)};
}
