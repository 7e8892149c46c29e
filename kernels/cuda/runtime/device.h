/* CUDA's errors as ours, and the driver's own functions. device.c also defines cuda_device_count
 * and cuda_start, which kernels/backend.h declares. */
#ifndef MLPC_KERNELS_CUDA_RUNTIME_DEVICE_H
#define MLPC_KERNELS_CUDA_RUNTIME_DEVICE_H

#include <cuda_runtime_api.h>

#include "kernels/backend.h"

C_API Status cuda_status(cudaError_t error);

/* Finds the driver's function as CUDA 12.0 defined it, so that nothing links against the driver. */
C_API Status find_in_driver(const char *name, void **function);

#endif
