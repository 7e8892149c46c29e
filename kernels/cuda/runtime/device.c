#include "kernels/cuda/runtime/device.h"

#include "kernels/backend.h"

Status cuda_status(cudaError_t error) {
    if (error == cudaSuccess) return STATUS_OK;
    (void)cudaGetLastError(); /* or a host program would take this failure for its own */
    return fail(error == cudaErrorMemoryAllocation ? STATUS_MEMORY : STATUS_DEVICE,
                "CUDA failed: %s", cudaGetErrorString(error));
}

int cuda_device_count(void) {
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaErrorInsufficientDriver)
        error_set("no NVIDIA driver for CUDA %d was found", CUDART_VERSION / 1000);
    else if (error != cudaSuccess)
        error_set("%s", cudaGetErrorString(error));
    return error == cudaSuccess ? count : 0;
}

Status cuda_check_gpu(int gpu) {
    const int count = cuda_device_count();
    if (count == 0) return fail(STATUS_DEVICE, "no GPU: %s", error_message());
    if (gpu >= count) return fail(STATUS_DEVICE, "no GPU %d: this machine has %d", gpu, count);
    int major = 0;
    TRY(cuda_status(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu)));
    if (major < 8)
        return fail(STATUS_DEVICE, "GPU %d has compute capability %d.x, and mlpc needs 8.0", gpu,
                    major);
    return STATUS_OK;
}

Status cuda_start(int gpu) {
    TRY(cuda_check_gpu(gpu));
    return cuda_status(cudaSetDevice(gpu));
}
