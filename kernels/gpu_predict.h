/* Trained nets on a GPU, in fp32. Each thread acquires a workspace, which has pinned buffers and a
 * stream of its own, so that one thread's rows travel while others' are encoded or multiplied. */
#ifndef MLPC_KERNELS_GPU_PREDICT_H
#define MLPC_KERNELS_GPU_PREDICT_H

#include "kernels/backend.h"

enum { MAX_WORKSPACE_ROWS = 8192 };

typedef struct {
    float *x; /* [GpuPredictor.rows, any net's in_pad]; starts as zeros, as padding must be */
    float *y; /* [GpuPredictor.rows, out_pad] */
} GpuWorkspace;

typedef struct GpuPredictor GpuPredictor;
struct GpuPredictor {
    int rows;
    Status (*acquire)(GpuWorkspace **, GpuPredictor *); /* waits if all are in use */
    /* From the first `rows` of x through one net to y, the outputs before any softmax. Without
     * `new_inputs`, it takes the rows of the workspace's last call again. */
    Status (*forward)(GpuWorkspace *, int net, int rows, bool new_inputs);
    void (*release)(GpuWorkspace *);
    void (*close)(GpuPredictor *);
};

typedef struct {
    const Net *net;
    const float *params; /* [net.size] */
} TrainedNet;

/* Copies the nets, which all have the same number of outputs. */
Status gpu_predictor_open(GpuPredictor **predictor, const TrainedNet *nets, int count, int gpu);

#endif
