// The loss of outputs that lie in memory, for any number of them.
#include "kernels/cuda/loss.cuh"

// At least two rows share a warp, so that together they write whole sectors of a tile.
static __host__ __device__ int lanes_per_row(int width) {
    int lanes = PAD / 8;
    while (lanes < WARP / 2 && lanes * 8 < width) lanes *= 2;
    return lanes;
}

int loss_parts(Matrix delta) { return ceil_div(delta.rows, BLOCK / lanes_per_row(delta.width)); }

template <class T>
struct StoredRow {
    const Matrix &delta;
    const float *product, *bias;
    int row, lanes;

    template <class Visit>
    __device__ void each_eight(Visit visit) const {
        if (row >= delta.rows) return;
#pragma unroll 4
        for (int column = threadIdx.x % lanes * 8; column < delta.width; column += lanes * 8) {
            Eight outputs = load_eight(product + size_t(row) * delta.width + column);
            const Eight shift = load_eight(bias + column);
            for (int i = 0; i < 8; i++) outputs.at[i] += shift.at[i];
            visit(column, outputs);
        }
    }
    template <class Visit>
    __device__ void each(Visit visit) const {
        each_eight([&](int column, Eight &outputs) {
            for (int i = 0; i < 8; i++) visit(column + i, outputs.at[i]);
        });
    }
    template <class Visit>
    __device__ void replace(Visit visit) const {
        each_eight([&](int column, Eight &outputs) {
            for (int i = 0; i < 8; i++) outputs.at[i] = visit(column + i, outputs.at[i]);
            store_eight(eight_at<T>(delta, row, column), outputs);
        });
    }
};

template <class T>
static __global__ void loss_kernel(Matrix delta, LossPart *parts, const float *product,
                                   const float *bias, Objective objective, Batch batch) {
    const int lanes = lanes_per_row(delta.width);
    const int row = blockIdx.x * (BLOCK / lanes) + threadIdx.x / lanes;
    const Step step = current_step(batch.step);
    const Target target = find_target(objective, batch.data, source_row(batch, step, row));
    follow_previous_kernel();
    LossPart part = {};
    with_loss(objective, step.rows, [&](auto take) {
        take(part, StoredRow<T>{delta, product, bias, row, lanes}, target);
    });
    part = {block_sum(part.loss), block_sum(part.hits)};
    if (threadIdx.x == 0) parts[blockIdx.x] = part;
}

cudaError_t launch_loss(Queue queue, Matrix delta, LossPart *parts, const float *product,
                        const float *bias, Objective objective, Batch batch) {
    return launch(queue, {loss_parts(delta)},
                  delta.format == FORMAT_FP32 ? loss_kernel<float> : loss_kernel<bf16>, delta,
                  parts, product, bias, objective, batch);
}

static __global__ void total_loss_kernel(float *total, LossParts parts, StepRef step) {
    follow_previous_kernel();
    const LossPart sum = total_loss(parts);
    if (threadIdx.x != 0) return;
    if (total)
        *total = sum.loss;
    else
        step.results[step_index(step)] = {0, sum.loss, sum.hits};
}

cudaError_t launch_total_loss(Queue queue, float *total, LossParts parts, StepRef step) {
    return launch(queue, {1}, total_loss_kernel, total, parts, step);
}
