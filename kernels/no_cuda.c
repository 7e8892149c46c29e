/* Stands in for kernels/cuda in a build without the CUDA toolkit. */
#include "kernels/backend.h"

const char *const cuda_paths[] = {NULL};

int cuda_device_count(void) {
    error_set("this build has no CUDA back end");
    return 0;
}

Status cuda_open(Backend **backend, const Plan *plan) {
    (void)plan;
    *backend = NULL;
    return fail(STATUS_DEVICE, "this build has no CUDA back end: put nvcc on PATH and run make");
}
