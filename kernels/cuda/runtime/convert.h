/* The kernels that turn rows, as they arrive, into the DeviceRows that every path reads. */
#ifndef MLPC_KERNELS_CUDA_RUNTIME_CONVERT_H
#define MLPC_KERNELS_CUDA_RUNTIME_CONVERT_H

#include "kernels/cuda/common/launch.h"

/* What ByteRows.describe wrote, on the device. */
typedef struct {
    int32_t *columns;
    float *values;
    int row_bytes;
} Levels;

/* Row r of `x` comes from row picks[r] of `bytes`, or from row r if `picks` is NULL. */
C_API cudaError_t launch_widen(Queue, DeviceMatrix x, const uint8_t *bytes, const int32_t *picks,
                               Levels);

/* What a step on the caller's rows needs first: the rows are padded and rounded, and the step is
 * written as step 0, with the cursor on it. */
typedef struct {
    CallerRows given;
    int inputs;
    Objective objective;
    Step step;

    DeviceMatrix padded_x;
    void *padded_y;
    Step *first_step;
    int *cursor;
    const StepResult *last_result;
    QueuedOutcome *outcome;
} RowImport;

C_API cudaError_t launch_import(Queue, const RowImport *);

#endif
