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

// Fills a matrix with read(row, column).
template <class T, class Read>
static __device__ void fill_matrix(const DeviceMatrix &to, Read read) {
    const size_t across = to.width / 8, stride = size_t(gridDim.x) * BLOCK;
    for (size_t item = blockIdx.x * BLOCK + threadIdx.x; item < to.rows * across; item += stride) {
        const int row = item / across, column = item % across * 8;
        Eight values;
        for (int i = 0; i < 8; i++) values.at[i] = read(row, column + i);
        store_eight(eight_at<T>(to, row, column), values);
    }
}

// The host cannot see these values. One that is out of range becomes a NaN, which skips the step.
static __device__ float checked_word(const RowImport &in, size_t row, int word) {
    const float value = caller_target(&in.given, &in.objective, row, word);
    if (!target_word_is_wrong(&in.objective, word, value)) return value;
    atomicAdd(&in.outcome->bad_labels, 1);
    return NAN;
}

// Returns whether the label is a class.
static __device__ bool import_label(const RowImport &in, size_t row) {
    const int32_t label = static_cast<const int32_t *>(in.given.y)[row];
    const bool is_class = label >= 0 && label < in.objective.outputs;
    float *record = static_cast<float *>(in.padded_y) + row * target_stride(&in.objective);
    record[0] = __int_as_float(is_class ? label : 0);
    if (in.objective.weighted) record[1] = checked_word(in, row, 1);
    if (!is_class) atomicAdd(&in.outcome->bad_labels, 1);
    return is_class;
}

template <class T>
static __global__ void import_kernel(const __grid_constant__ RowImport in) {
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
    const bool labels = target_is_label(&in.objective);
    fill_matrix<T>(in.padded_x, [&](size_t row, int column) {
        if (labels && column == 0 && !import_label(in, row)) return NAN;
        return column < in.inputs ? in.given.x[row * in.inputs + column] : 0;
    });
    if (!labels)
        fill_matrix<float>({in.padded_y, in.step.rows, target_stride(&in.objective), FORMAT_FP32},
                           [&](size_t row, int word) { return checked_word(in, row, word); });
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
    const size_t items = size_t(x.rows) * max_int(x.width, target_stride(&import->objective)) / 8;
    return launch(queue, {striding_blocks(queue, items + 1)},
                  x.format == FORMAT_FP32 ? import_kernel<float> : import_kernel<bf16>, *import);
}
