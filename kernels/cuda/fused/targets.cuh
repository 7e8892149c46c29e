// Brings a row's targets into shared memory, so that the loss need not wait for global memory.
#pragma once

#include "kernels/cuda/sm80/cp_async.cuh"

// Starts copying a row's target record. SHARE neighbouring threads call this for the same row,
// and divide the work. `source` comes from source_row.
template <int SHARE>
__device__ inline void copy_target(uint32_t to, const Objective &objective, const Batch &batch,
                                   int source) {
    const float *from = target_record(objective, batch, source);
    const int part = threadIdx.x % SHARE;
    if (target_is_label(&objective)) {
        if (part == 0) cp_async<4>(to, from, source >= 0);
        if (part == 0 && objective.weighted) cp_async<4>(to + 4, from + 1, source >= 0);
        return;
    }
#pragma unroll 1
    for (int word = part * 4; word < target_words(&objective); word += SHARE * 4)
        cp_async<16>(to + 4 * word, from + word, source >= 0);
}
