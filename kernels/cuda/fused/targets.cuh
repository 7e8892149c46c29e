// Brings a row's targets into shared memory, so that the loss need not wait for global memory.
#pragma once

#include "kernels/cuda/sm80/cp_async.cuh"

// Starts copying a row's label or values. SHARE neighbouring threads call this for the same row,
// and divide the work. `source` comes from source_row.
template <int SHARE>
__device__ inline void copy_target(uint32_t to, const Objective &objective, const DeviceRows &data,
                                   int source) {
    const float *targets = static_cast<const float *>(data.y);
    const size_t row = max(source, 0);
    const int part = threadIdx.x % SHARE;
    if (objective.loss == LOSS_CROSS_ENTROPY) {
        if (part == 0) cp_async<4>(to, targets + row, source >= 0);
        return;
    }
#pragma unroll 1
    for (int column = part * 4; column < objective.outputs; column += SHARE * 4)
        cp_async<16>(to + 4 * column, targets + row * objective.out_pad + column, source >= 0);
}
