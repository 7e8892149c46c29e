/* A trained net on a GPU, in fp32. Each thread acquires a workspace, which has pinned buffers and a
 * stream of its own, so that one thread's rows travel while others' are encoded or multiplied. */
#ifndef MLPC_KERNELS_GPU_PREDICT_H
#define MLPC_KERNELS_GPU_PREDICT_H

#include "kernels/backend.h"

enum { MAX_WORKSPACE_ROWS = 8192 };

typedef struct {
    float *x; /* [GpuPredictor.rows, in_pad]; starts as zeros, and its padding must stay so */
    float *y; /* [GpuPredictor.rows, out_pad] */
} GpuWorkspace;

typedef struct GpuPredictor GpuPredictor;
struct GpuPredictor {
    int rows;
    Status (*acquire)(GpuWorkspace **, GpuPredictor *); /* waits if all are in use */
    /* From the first `rows` of x to y, the outputs before any softmax. */
    Status (*forward)(GpuWorkspace *, int rows);
    void (*release)(GpuWorkspace *);
    void (*close)(GpuPredictor *);
};

Status gpu_predictor_open(GpuPredictor **predictor, const Net *net,
                          const float *params /* [net.size] */, int gpu);

#endif
