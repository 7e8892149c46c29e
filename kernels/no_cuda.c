/* Stands in for kernels/cuda in a build without the CUDA toolkit. */
#include "kernels/backend.h"
#include "kernels/gpu_predict.h"

const char *const cuda_paths[] = {NULL};

int cuda_device_count(void) {
    error_set("this build has no CUDA back end");
    return 0;
}

Status cuda_check_gpu(int gpu) {
    (void)gpu;
    return fail(STATUS_DEVICE, "this build has no CUDA back end: put nvcc on PATH and run make");
}

Status cuda_start(int gpu) { return cuda_check_gpu(gpu); }

Status cuda_open(Backend **backend, const Plan *plan) {
    *backend = NULL;
    return cuda_start(plan->gpu);
}

Status gpu_predictor_open(GpuPredictor **predictor, const TrainedNet *nets, int count, int gpu) {
    (void)nets, (void)count;
    *predictor = NULL;
    return cuda_start(gpu);
}
