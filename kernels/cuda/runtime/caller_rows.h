/* Steps on rows in the caller's memory, which is how mlpc_learner trains. */
#ifndef MLPC_KERNELS_CUDA_RUNTIME_CALLER_ROWS_H
#define MLPC_KERNELS_CUDA_RUNTIME_CALLER_ROWS_H

#include "kernels/cuda/runtime/context.h"

Status cuda_set_rows(Backend *, const CallerRows *);
/* Queues one step on the rows that were set last, and does not wait for it. */
Status cuda_queue_caller_step(Cuda *, const Step *, QueueSteps, const void *context);
Status cuda_synchronize(Backend *, QueuedOutcome *);
void cuda_close_caller_steps(Cuda *);

#endif
