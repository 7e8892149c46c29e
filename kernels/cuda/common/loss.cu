// The loss as a kernel of its own. It reads the outputs from global memory, so it takes any number.
#include "kernels/cuda/common/loss.cuh"

constexpr int HALF_WARP = WARP / 2;
constexpr int HELD = 4; // how many groups of eight outputs a thread keeps in registers

// A row gets enough threads to hold it in their registers, and more while the card is not full.
static int threads_per_row(const DeviceMatrix &delta) {
    constexpr int ENOUGH_THREADS = 1 << 16;
    int threads = PAD / 8;
    while (threads < BLOCK / 2 && threads * 8 < delta.width &&
           (threads < HALF_WARP || threads * 8 * HELD < delta.width ||
            delta.rows < ENOUGH_THREADS / threads))
        threads *= 2;
    return threads;
}

int loss_parts(DeviceMatrix delta) { return ceil_div(delta.rows, BLOCK / threads_per_row(delta)); }

// Maps threads to rows. At least two rows share each warp, so that together they write whole
// 32-byte sectors of a tile.
struct RowInBlock {
    const unsigned threads;

    __device__ unsigned in_warp() const { return min(threads, HALF_WARP); }
    __device__ unsigned pair() const { return threadIdx.x / (2 * threads); }
    __device__ int row() const {
        return blockIdx.x * (BLOCK / threads) + 2 * pair() + threadIdx.x / in_warp() % 2;
    }
    __device__ int lane() const {
        return threadIdx.x % (2 * threads) / WARP * HALF_WARP + threadIdx.x % in_warp();
    }
    template <class T, class Combine>
    __device__ T across(T value, Combine combine) const {
        __shared__ T of_half[BLOCK / WARP][2];
        value = shuffle_reduce(value, in_warp(), combine);
        if (threads <= HALF_WARP) return value;
        const unsigned warps = threads / HALF_WARP, half = threadIdx.x / HALF_WARP % 2;
        if (threadIdx.x % HALF_WARP == 0) of_half[threadIdx.x / WARP][half] = value;
        __syncthreads();
        value = of_half[pair() * warps][half];
        for (unsigned i = 1; i < warps; i++)
            value = combine(value, of_half[pair() * warps + i][half]);
        __syncthreads();
        return value;
    }
};

// A row in global memory, with the interface that loss.cuh describes.
template <class T>
struct StoredRow : RowInBlock {
    const DeviceMatrix &delta;
    const float *sums, *bias;
    int own_row = row(), first = lane() * 8, stride = threads * 8;
    int width = own_row < delta.rows ? delta.width : 0;
    Eight held[HELD] = {};

    __device__ Eight load(int column) const {
        Eight outputs = load_eight(sums + size_t(own_row) * width + column);
        const Eight shift = load_eight(bias + column);
        for (int i = 0; i < 8; i++) outputs.at[i] += shift.at[i];
        return outputs;
    }
    __device__ void hold() {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (first + i * stride < width) held[i] = load(first + i * stride);
    }
    template <class Visit>
    __device__ void each_eight(Visit visit) const {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (first + i * stride < width) visit(first + i * stride, held[i]);
#pragma unroll 2
        for (int column = first + HELD * stride; column < width; column += stride)
            visit(column, load(column));
    }
    template <class Visit>
    __device__ void each(Visit visit) const {
        each_eight([&](int column, Eight outputs) {
            for (int i = 0; i < 8; i++) visit(column + i, outputs.at[i]);
        });
    }
    template <class Visit>
    __device__ void replace(Visit visit) const {
        each_eight([&](int column, Eight outputs) {
            for (int i = 0; i < 8; i++) outputs.at[i] = visit(column + i, outputs.at[i]);
            store_eight(eight_at<T>(delta, own_row, column), outputs);
        });
    }
};

template <class T>
static __global__ void __launch_bounds__(BLOCK, 3)
    loss_kernel(DeviceMatrix delta, int log_threads, LossPart *parts, const float *sums,
                const float *bias, Objective objective, Batch batch) {
    const Seats &seats = batch.step.seats;
    delta.data = in_seat(seats, delta.data), parts = in_seat(seats, parts);
    sums = in_seat(seats, sums), bias = in_seat(seats, bias);
    StoredRow<T> row = {{1U << log_threads}, delta, sums, bias};
    const Step step = current_step(batch.step);
    const Target target = find_target(objective, batch, source_row(batch, step, row.own_row));
    pdl_wait();
    row.hold();
    LossPart part = {};
    with_loss(objective, step.rows, [&](auto take) { take(part, row, target); });
    part = {block_sum(part.loss), block_sum(part.hits)};
    if (threadIdx.x == 0) parts[blockIdx.x] = part;
}

cudaError_t launch_loss(Queue queue, DeviceMatrix delta, LossPart *parts, const float *sums,
                        const float *bias, Objective objective, Batch batch) {
    return launch(queue, {loss_parts(delta)},
                  delta.format == FORMAT_FP32 ? loss_kernel<float> : loss_kernel<bf16>, delta,
                  __builtin_ctz(threads_per_row(delta)), parts, sums, bias, objective, batch);
}

static __global__ void total_loss_kernel(float *total, LossParts parts, StepRef step) {
    pdl_wait();
    parts.part = in_seat(step.seats, parts.part);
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
