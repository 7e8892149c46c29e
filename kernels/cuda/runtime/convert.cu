#include "kernels/cuda/runtime/convert.h"

#include <type_traits>

#include "kernels/cuda/common/device.cuh"

constexpr int WARPS = BLOCK / WARP, WIDENED_ROWS = 512;

// A block takes WARP inputs of a band of rows. Each lane keeps to one input, so its look-ups stay
// in one bank of shared memory.
template <class T>
static __global__ void widen_kernel(T *__restrict__ x, int rows, int width,
                                    const uint8_t *__restrict__ bytes,
                                    const int32_t *__restrict__ picks, Levels levels) {
    __shared__ float level[BYTE_LEVELS][WARP];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const int input = blockIdx.x * WARP + lane;
#pragma unroll 8
    for (int byte = warp; byte < BYTE_LEVELS; byte += WARPS)
        level[byte][lane] = input < width ? levels.values[size_t(byte) * width + input] : 0;
    __syncthreads();
    if (input >= width) return;
    const uint8_t *column = bytes + levels.columns[input];
    const int first = blockIdx.y * WIDENED_ROWS, end = min(rows, first + WIDENED_ROWS);
#pragma unroll 8
    for (int row = first + warp; row < end; row += WARPS) {
        const size_t source = picks ? picks[row] : row;
        x[size_t(row) * width + input] = T(level[column[source * levels.row_bytes]][lane]);
    }
}

cudaError_t launch_widen(Queue queue, DeviceMatrix x, const uint8_t *bytes, const int32_t *picks,
                         Levels levels) {
    const LaunchShape grid = {dim3(ceil_div(x.width, WARP), ceil_div(x.rows, WIDENED_ROWS))};
    const auto as = [&](auto *to) {
        return launch(queue, grid, widen_kernel<std::remove_pointer_t<decltype(to)>>, to, x.rows,
                      x.width, bytes, picks, levels);
    };
    return x.format == FORMAT_FP32 ? as(static_cast<float *>(x.data))
                                   : as(static_cast<bf16 *>(x.data));
}

// Calls finish(row, column, values) on every eight values of the padded rows, and stores them.
template <class T, class Finish>
static __device__ void pad_rows(const DeviceMatrix &to, const float *from, int width,
                                Finish finish) {
    const size_t across = to.width / 8, stride = size_t(gridDim.x) * BLOCK;
    for (size_t item = blockIdx.x * BLOCK + threadIdx.x; item < to.rows * across; item += stride) {
        const int row = item / across, column = item % across * 8;
        Eight values;
        for (int i = 0; i < 8; i++)
            values.at[i] = column + i < width ? from[size_t(row) * width + column + i] : 0;
        finish(row, column, values);
        store_eight(eight_at<T>(to, row, column), values);
    }
}

// The host cannot see the labels. One that is out of range makes its row NaN, which skips the step.
template <class T>
static __global__ void import_kernel(const __grid_constant__ RowImport in) {
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
    const Objective &objective = in.objective;
    pad_rows<T>(in.padded_x, in.x, in.inputs, [&](int row, int column, Eight &values) {
        if (column > 0 || objective.loss == LOSS_MSE) return;
        const int32_t label = static_cast<const int32_t *>(in.y)[row];
        const bool is_bad = label < 0 || label >= objective.outputs;
        static_cast<int32_t *>(in.padded_y)[row] = is_bad ? 0 : label;
        if (is_bad) values.at[0] = NAN, atomicAdd(&in.outcome->strays, 1);
    });
    if (objective.loss == LOSS_MSE)
        pad_rows<float>({in.padded_y, in.step.rows, objective.out_pad, FORMAT_FP32},
                        static_cast<const float *>(in.y), objective.outputs,
                        [](int, int, Eight &) {});
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == BLOCK - 1) {
        *in.first_step = in.step;
        *in.cursor = 0;
        int32_t &skipped = in.outcome->skipped_before;
        skipped = norm_is_finite(in.last_result->norm) ? 0 : skipped + 1;
    }
    __threadfence(); // under PDL, the next kernel reads the step and rows before its pdl_wait
}

cudaError_t launch_import(Queue queue, const RowImport *import) {
    const DeviceMatrix &x = import->padded_x;
    const size_t items = size_t(x.rows) * max_int(x.width, import->objective.out_pad) / 8;
    return launch(queue, {striding_blocks(queue, items + 1)},
                  x.format == FORMAT_FP32 ? import_kernel<float> : import_kernel<bf16>, *import);
}
