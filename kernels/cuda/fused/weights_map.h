/* Where a kernel finds the 64 x 64 tiles of a layer's bf16 weights, in any seat. */
#ifndef MLPC_KERNELS_CUDA_FUSED_WEIGHTS_MAP_H
#define MLPC_KERNELS_CUDA_FUSED_WEIGHTS_MAP_H

#include <cuda.h>

#include "kernels/cuda/common/launch.h"

typedef union {
    CUtensorMap tensor_map; /* on a card with TMA */
    struct {
        const void *data;
        size_t seat_bytes;
        int rows, columns;
    } plain;
} WeightsMap;

/* For the queue's card and seats. */
C_API Status make_weights_map(WeightsMap *, void *weights, const Layer *, Queue);

#endif
