// One row's loss and output gradient, for any way of spreading the row over threads.
#pragma once

#include "kernels/cuda/common/device.cuh"

struct Target {
    bool live; // false past the batch's end
    const float *values;
    int label;
    float weight;

    // `real` is a column that exists, and is `column` wherever the value counts.
    __device__ float value(Loss, int, int real) const { return values[real]; }
};

// For outputs from which the target has been taken already, if the loss allows that.
struct SubtractedTarget : Target {
    __device__ float value(Loss loss, int, int real) const {
        return loss_is_of_error(loss) ? 0 : values[real];
    }
};

// `y` is the row's target record.
__device__ inline Target read_target(const Objective &objective, const void *y, bool live) {
    const float *values = static_cast<const float *>(y);
    return {live, values, live && target_is_label(&objective) ? __float_as_int(values[0]) : 0,
            live && objective.weighted ? values[target_weight_at(&objective)] : 1};
}

// `source` comes from source_row.
__device__ inline Target find_target(const Objective &objective, const Batch &batch, int source) {
    return read_target(objective, target_record(objective, batch, source), source >= 0);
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
template <Loss LOSS, class Row, class AnyTarget>
__device__ inline float row_elementwise(const Row &row, const Objective &objective,
                                        const AnyTarget &target, float scale) {
    float loss = 0;
    scale *= target.weight;
    row.replace([&](auto column, float output) {
        const bool counts = target.live && column < objective.outputs;
        // Padding reads a real column, so that loads from global memory need no branch.
        const int real = min(int(column), objective.outputs - 1);
        const float quantile = LOSS == LOSS_PINBALL ? __ldg(objective.quantiles + real) : 0;
        const float wanted = LOSS != LOSS_MSE ? target.value(LOSS, column, real)
                             : counts         ? target.value(LOSS, column, column)
                                              : 0;
        // Most losses are flat at zero error. Masking the error is then enough, and is cheaper.
        const LossTerm at_zero = loss_term(LOSS, 0, 0, quantile);
        const bool keeps = counts || (at_zero.loss == 0 && at_zero.slope == 0);
        const LossTerm term = loss_term(LOSS, counts ? output : 0, counts ? wanted : 0, quantile);
        loss += keeps ? term.loss : 0;
        return keeps ? term.slope * scale : 0;
    });
    return loss * scale;
}

template <class Row>
__device__ inline LossPart row_cross_entropy(const Row &row, const Objective &objective,
                                             const Target &target, float scale) {
    const int outputs = objective.outputs;
    float largest = -INFINITY, sum = 0, loss = 0;
    row.each([&](auto column, float output) {
        largest = fmaxf(largest, column < outputs ? output : -INFINITY);
    });
    largest = row.across(largest, [](float a, float b) { return fmaxf(a, b); });
    int guess = outputs;
    row.each([&](auto column, float output) {
        sum += expf(column < outputs ? output - largest : -INFINITY);
        guess = min(guess, output - largest == 0 ? int(column) : outputs);
    });
    const float log_sum = logf(row.across(sum, [](float a, float b) { return a + b; }));
    guess = row.across(guess, [](int a, int b) { return min(a, b); });
    scale *= target.weight;
    row.replace([&](auto column, float output) {
        const LossTerm term =
            cross_entropy(output - largest - log_sum, column == target.label, objective.smoothing);
        const bool counts = target.live && column < outputs;
        loss += counts ? term.loss : 0;
        return counts ? term.slope * scale : 0;
    });
    const bool hit = target.live && guess == target.label && row.lane() == 0;
    return {loss * scale, hit ? target.weight : 0};
}

// Each is called as take(part, row, target), and adds this lane's share of a row's loss to `part`.
template <Loss LOSS>
struct TakeLoss {
    const Objective &objective;
    float scale;

    template <class Row, class AnyTarget>
    __device__ __forceinline__ void operator()(LossPart &part, const Row &row,
                                               const AnyTarget &target) const {
        if constexpr (LOSS == LOSS_CROSS_ENTROPY) {
            const LossPart share = row_cross_entropy(row, objective, target, scale);
            part.loss += share.loss, part.hits += share.hits;
        } else {
            part.loss += row_elementwise<LOSS>(row, objective, target, scale);
        }
    }
};

enum LossSet { USUAL_LOSSES, OTHER_LOSSES, ANY_LOSS };

// Calls work(take) for the objective's loss, which must be in the set. The branch is taken once,
// out here, so the compiler can interleave several rows.
template <LossSet SET = ANY_LOSS, class Work>
__device__ __forceinline__ void with_loss(const Objective &objective, int batch_rows, Work work) {
    const float scale = loss_scale(&objective, batch_rows);
    if constexpr (SET == USUAL_LOSSES) {
        objective.loss == LOSS_MSE ? work(TakeLoss<LOSS_MSE>{objective, scale})
                                   : work(TakeLoss<LOSS_CROSS_ENTROPY>{objective, scale});
    } else {
#define WITH_LOSS_IF_CHOSEN(constant, ...)                                                         \
    if constexpr (SET == ANY_LOSS || !is_usual_loss(constant))                                     \
        if (is_chosen(objective.loss, constant)) return work(TakeLoss<constant>{objective, scale});
        EACH_LOSS(WITH_LOSS_IF_CHOSEN)
        __builtin_unreachable();
    }
}

// Every thread of the block gets the total.
__device__ inline LossPart total_loss(const LossParts &parts) {
    double loss = 0, hits = 0;
    add_terms<8>(parts.part, 1, threadIdx.x, parts.count, BLOCK,
                 [&](LossPart part) { loss += part.loss, hits += part.hits; });
    return {float(block_sum(loss)), float(block_sum(hits))};
}
