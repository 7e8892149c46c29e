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

/* One of the GRAPH_SIZES graphs, which is captured if need be. NULL after a failure. */
cudaGraphExec_t cuda_graph(Cuda *, const GraphRecipe *, int size);

/* A QueueSteps whose context is a GraphRecipe. */
void cuda_queue_graphs(Cuda *, int n, const void *context);
void cuda_forget_graphs(Cuda *);

/* NCCL needs all ranks to launch the same graphs, though each cuts a call at its own windows of
 * streamed rows. So they take the least that any gets from this, which divides every window. */
int cuda_shared_steps(const Cuda *);

#endif
