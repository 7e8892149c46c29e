/* The order of a step's work, written once for every back end. */
#ifndef MLPC_MODEL_WALK_H
#define MLPC_MODEL_WALK_H

#include "kernels/backend.h"

struct Reducer;

/* The slots that summing a batch's micro-batches needs on one device. */
C_API int walk_slots(int batch, int micro_batch);

/* Runs up to MAX_RUN_STEPS training or validation steps and waits for their results. */
C_API Status walk_steps(Backend *backend, Split split, const Step *steps, StepResult *results,
                        int n);

/* The same on all ranks at once, each of which gets every result. */
C_API Status walk_shared_steps(struct Reducer *reducer, Split split, const Step *steps,
                               StepResult *results, int n);

#endif
