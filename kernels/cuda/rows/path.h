/* What the rows path offers the cluster path, which validates with its kernel. */
#ifndef MLPC_KERNELS_CUDA_ROWS_PATH_H
#define MLPC_KERNELS_CUDA_ROWS_PATH_H

#include "kernels/cuda/rows/rows.h"
#include "kernels/cuda/runtime/context.h"

typedef struct {
    RowsPlan plan;
    int blocks;
    void *boundary_delta;
    float *partials;
    LossParts losses;
} RowsPath;

static inline int rows_tiles(const Cuda *cuda) {
    return ceil_div(cuda->backend.plan.micro_batch, TILE);
}

/* Plans for up to `blocks` blocks. Returns NULL, or why the net does not fit. */
const char *rows_plan_for(RowsPlan *, const Cuda *, int blocks);
int rows_useful_blocks(const RowsPlan *, const Cuda *, int most);
RowsArgs rows_args(const Cuda *, const RowsPlan *, Pass, int segment);
/* Cuda.own must start with a RowsPath. */
Status rows_open(Cuda *);

#endif
