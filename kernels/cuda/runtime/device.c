#include "kernels/cuda/runtime/device.h"

#include <cuda.h>
#include <dlfcn.h>

#include "kernels/backend.h"

Status cuda_status(cudaError_t error) {
    if (error == cudaSuccess) return STATUS_OK;
    (void)cudaGetLastError(); /* or a host program would take this failure for its own */
    if (error == cudaErrorNoKernelImageForDevice)
        return fail(STATUS_DEVICE, "this build has no code for the GPU: run make without CARDS");
    return fail(error == cudaErrorMemoryAllocation ? STATUS_MEMORY : STATUS_DEVICE,
                "CUDA failed: %s", cudaGetErrorString(error));
}

/* The runtime's own lookup asks for the runtime's version, which an older driver refuses. */
Status find_in_driver(const char *name, void **function) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    __typeof__(cuGetProcAddress_v2) *find = NULL;
    if (driver) *(void **)&find = dlsym(driver, "cuGetProcAddress_v2");
    *function = NULL;
    if (find) (void)find(name, function, 12000, CU_GET_PROC_ADDRESS_DEFAULT, NULL);
    if (driver) (void)dlclose(driver); /* the runtime keeps it loaded */
    return *function ? STATUS_OK : fail(STATUS_DEVICE, "the NVIDIA driver has no %s", name);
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
    int major = 0, minor = 0;
    TRY(cuda_status(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu)));
    TRY(cuda_status(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu)));
    if (10 * major + minor < 75)
        return fail(STATUS_DEVICE, "GPU %d has compute capability %d.%d, and mlpc needs 7.5", gpu,
                    major, minor);
    return STATUS_OK;
}

Status cuda_start(int gpu) {
    TRY(cuda_check_gpu(gpu));
    return cuda_status(cudaSetDevice(gpu));
}
