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
static inline int target_bytes(const Layer *last, Loss loss) {
    return loss == LOSS_MSE ? ceil_div(last->out, 4) * 16 : 4;
}

#endif
