/* Captures steps as CUDA graphs on first use, and replays them. */
#ifndef MLPC_KERNELS_CUDA_RUNTIME_GRAPHS_H
#define MLPC_KERNELS_CUDA_RUNTIME_GRAPHS_H

#include "kernels/cuda/runtime/context.h"

/* What a graph repeats. `recording` names the set of graphs that holds it. */
typedef struct {
    Recording recording;
    Split split;
    StepBody body;
    void *context;
} GraphRecipe;

/* A QueueSteps whose context is a GraphRecipe. */
void cuda_queue_graphs(Cuda *, int n, const void *context);
void cuda_forget_graphs(Cuda *);

#endif
