// Gathering copies a pass's rows out of the data, in the step's shuffled order. It runs as a kernel
// of its own, or in extra blocks of the previous step's update.
#pragma once

#include "kernels/cuda/common/device.cuh"

// A thread copies PAD values, and eight neighbouring threads take eight rows. Reads and writes then
// both fill whole 32-byte sectors, whether the matrix is row-major or in tiles.
__host__ __device__ inline size_t gather_items(const DeviceMatrix &x) {
    return size_t(ceil_div(x.rows, 8)) * 8 * (x.width / PAD);
}

// The loads do not wait for the previous kernel; the stores do.
template <class T>
__device__ inline void gather_rows(DeviceMatrix x, const Batch &batch, int block, int blocks) {
    x.data = in_seat(batch.step.seats, x.data);
    const Step step = current_step(batch.step);
    const unsigned across = x.width / PAD;
    const size_t items = gather_items(x);
    for (size_t item = size_t(block) * BLOCK + threadIdx.x; item < items; item += blocks * BLOCK) {
        const unsigned octet = item / 8;
        const int row = octet / across * 8 + item % 8, column = octet % across * PAD;
        if (row >= x.rows) continue;
        const int source = source_row(batch, step, row);
        Eight low = {}, high = {};
        if (source >= 0) {
            const T *from =
                static_cast<const T *>(batch.data.x) + size_t(source) * x.width + column;
            low = load_eight(from);
            high = load_eight(from + 8);
        }
        pdl_wait();
        store_eight(eight_at<T>(x, row, column), low);
        store_eight(eight_at<T>(x, row, column + 8), high);
    }
}
