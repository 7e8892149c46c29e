// The element-wise kernels between cuBLASLt's GEMMs. Each reads and writes its matrix once.
#include "kernels/cuda/common/activation.cuh"
#include "kernels/cuda/common/gather.cuh"

template <class T>
static __global__ void gather_kernel(DeviceMatrix x, Batch batch) {
    pdl_wait();
    gather_rows<T>(x, batch, blockIdx.x, gridDim.x);
}

cudaError_t kernels_architecture(int *architecture) {
    cudaFuncAttributes kernel = {};
    const cudaError_t error = cudaFuncGetAttributes(&kernel, gather_kernel<bf16>);
    *architecture = kernel.ptxVersion;
    return error;
}

cudaError_t launch_gather(Queue queue, DeviceMatrix x, Batch batch) {
    return launch(queue, {striding_blocks(queue, gather_items(x))},
                  x.format == FORMAT_FP32 ? gather_kernel<float> : gather_kernel<bf16>, x, batch);
}

template <class T>
static __global__ void activate_kernel(DeviceMatrix out, void *z, const float *bias,
                                       UnitOptions units, int layer, Batch batch) {
    pdl_wait();
    const size_t item = size_t(blockIdx.x) * BLOCK + threadIdx.x, across = out.width / 8;
    if (item >= out.rows * across) return;
    const int row = item / across, column = item % across * 8;
    T *sums = static_cast<T *>(z) + item * 8;
    const Eight sum = load_eight(sums), shift = load_eight(bias + column);
    Eight value, slope;
    const auto apply = [&](auto formula) {
        for (int i = 0; i < 8; i++) {
            const Activated unit = formula(sum.at[i] + shift.at[i]);
            value.at[i] = unit.value;
            slope.at[i] = unit.slope;
        }
    };
    if constexpr (sizeof(T) == sizeof(float))
        apply([&](float x) { return activate(units.activation, x); });
    else
        with_activation(units.activation, [&](auto fast) {
            apply([&](float x) { return fast.of(gate_curve(units.activation), x); });
        });
    if (units.dropout.threshold) {
        const uint32_t key =
            dropout_row_key(current_step(batch.step).dropout_key, layer, batch.offset + row);
        for (int i = 0; i < 8; i++) {
            const float factor = dropout_factor(units.dropout, key, column + i);
            value.at[i] *= factor;
            slope.at[i] *= factor;
        }
    }
    store_eight(static_cast<T *>(out.data) + item * 8, value);
    store_eight(sums, slope);
}

cudaError_t launch_activate(Queue queue, DeviceMatrix out, void *z, const float *bias,
                            UnitOptions units, int layer, Batch batch) {
    return launch(queue, {ceil_div(int64_t(out.rows) * out.width / 8, BLOCK)},
                  out.format == FORMAT_FP32 ? activate_kernel<float> : activate_kernel<bf16>, out,
                  z, bias, units, layer, batch);
}

// A block takes a band of rows and TILE columns, ROWS_AT_ONCE rows at a time.
constexpr int BAND_ROWS = 256, ROWS_AT_ONCE = BLOCK / (TILE / 8);

int bias_parts(int rows) { return ceil_div(rows, BAND_ROWS); }

template <class T>
static __global__ void backward_kernel(DeviceMatrix delta, float *sums, const void *slopes) {
    __shared__ float column_sums[ROWS_AT_ONCE][TILE];
    pdl_wait();
    const int across = ceil_div(delta.width, TILE), band = blockIdx.x / across;
    const int left = blockIdx.x % across * TILE, first_row = threadIdx.x / 8,
              within = threadIdx.x % 8 * 8;
    const int end = left + within < delta.width ? min(delta.rows, (band + 1) * BAND_ROWS) : 0;
    Eight sum = {};
    for (int row = band * BAND_ROWS + first_row; row < end; row += ROWS_AT_ONCE) {
        const size_t at = size_t(row) * delta.width + left + within;
        Eight value = load_eight(static_cast<T *>(delta.data) + at);
        if (slopes) {
            const Eight slope = load_eight(static_cast<const T *>(slopes) + at);
            for (int i = 0; i < 8; i++) value.at[i] *= slope.at[i];
            store_eight(static_cast<T *>(delta.data) + at, value);
        }
        for (int i = 0; i < 8; i++) sum.at[i] += value.at[i];
    }
    for (int i = 0; i < 8; i++) column_sums[first_row][within + i] = sum.at[i];
    __syncthreads();
    if (threadIdx.x >= TILE || left + threadIdx.x >= delta.width) return;
    float total = 0;
    for (const auto &part : column_sums) total += part[threadIdx.x];
    sums[size_t(band) * delta.width + left + threadIdx.x] = total;
}

cudaError_t launch_backward(Queue queue, DeviceMatrix delta, float *sums, const void *slope) {
    return launch(queue, {bias_parts(delta.rows) * ceil_div(delta.width, TILE)},
                  delta.format == FORMAT_FP32 ? backward_kernel<float> : backward_kernel<bf16>,
                  delta, sums, slope);
}
