/* CUDA's errors as ours, and the driver's own functions. device.c also defines cuda_device_count
 * and cuda_start, which kernels/backend.h declares. */
#ifndef MLPC_KERNELS_CUDA_RUNTIME_DEVICE_H
#define MLPC_KERNELS_CUDA_RUNTIME_DEVICE_H

#include <cuda_runtime_api.h>

#include "kernels/backend.h"

C_API Status cuda_status(cudaError_t error);

/* Through the runtime, so that nothing links against the driver. */
static inline cudaError_t find_in_driver(const char *name, void **function) {
#if CUDART_VERSION < 13000
    return cudaGetDriverEntryPoint(name, function, cudaEnableDefault, NULL);
#else
    return cudaGetDriverEntryPointByVersion(name, function, 12000, cudaEnableDefault, NULL);
#endif
}

#endif
