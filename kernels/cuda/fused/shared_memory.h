/* Helps the host lay out a block's shared memory. */
#ifndef MLPC_KERNELS_CUDA_FUSED_SHARED_MEMORY_H
#define MLPC_KERNELS_CUDA_FUSED_SHARED_MEMORY_H

#include "kernels/cuda/common/launch.h"

/* Reserves `size` at `end`, and returns where that starts. */
static inline int take(int *end, int size) {
    *end += size;
    return *end - size;
}

/* What copy_target writes for one row. */
static inline int target_bytes(const Objective *objective) {
    const int bytes = 4 * target_words(objective);
    return target_is_label(objective) ? bytes : round_up(bytes, 16);
}

#endif
