/* Whether a GPU will do, asked before one is chosen. */
#ifndef MLPC_KERNELS_GPU_CHECK_H
#define MLPC_KERNELS_GPU_CHECK_H

#include "base/error.h"

/* Checks that the GPU exists and is new enough. Unlike cuda_start, it takes none of its memory. */
C_API Status cuda_check_gpu(int gpu);

#endif
