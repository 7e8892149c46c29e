/* The layers path's buffers, on which the tiles path builds. */
#ifndef MLPC_KERNELS_CUDA_LAYERS_PATH_H
#define MLPC_KERNELS_CUDA_LAYERS_PATH_H

#include "kernels/cuda/layers/plan.h"

typedef struct {
    LayersPlan plan;
    int parts;               /* the most micro-batches side by side */
    void *input[MAX_LAYERS]; /* in tiles, like the deltas */
    void *delta[MAX_LAYERS]; /* below the strips, holds the slope until the backward pass */
    char weights[MAX_LAYERS][sizeof(WeightsMap)]; /* as bytes: calloc does not align a map */
    float *outputs;                               /* [splits, rows, units] from GEMM_OUTPUTS */
    float *partials;                              /* [splits, net.size] of a split-K gradient */
    float *split_sums;                            /* for reduce_split_k, like `arrivals` */
    unsigned *arrivals;
    LossParts losses;
    SquareParts squares;
} LayersPath;

#endif
