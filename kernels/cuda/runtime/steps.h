/* Runs many steps with one copy to the GPU, one copy back and one wait. */
#ifndef MLPC_KERNELS_CUDA_RUNTIME_STEPS_H
#define MLPC_KERNELS_CUDA_RUNTIME_STEPS_H

#include "kernels/cuda/runtime/context.h"

/* Uploads the steps, has QueueSteps queue their kernels, and waits for the results. */
Status cuda_run_queued(Cuda *, Split, const Step *, StepResult *, int n, QueueSteps,
                       const void *context);
/* Ops.run and Ops.fused_steps, through graphs. */
Status cuda_run(Backend *, Split, const Step *, StepResult *, int n, StepBody, void *context);
Status cuda_whole_steps(Backend *, const Step *, StepResult *, int n);

#endif
