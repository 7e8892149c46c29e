/* For laying things out in shared memory. */
#ifndef MLPC_KERNELS_CUDA_FUSED_SHARED_MEMORY_H
#define MLPC_KERNELS_CUDA_FUSED_SHARED_MEMORY_H

#include "kernels/cuda/common/launch.h"

/* Moves `end` on by `size`, and returns where it was. */
static inline int take(int *end, int size) {
    *end += size;
    return *end - size;
}

/* What copy_target writes for one row. */
static inline int target_bytes(const Layer *last, Loss loss) {
    return loss == LOSS_MSE ? ceil_div(last->out, 4) * 16 : 4;
}

#endif
