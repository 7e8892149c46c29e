/* The planner: which kernels make a step of the layers path, and how each cuts up its work. The
 * choices rest on a cost model and never on timing, so the order of sums follows from the shape and
 * the card. */
#ifndef MLPC_KERNELS_CUDA_LAYERS_PLAN_H
#define MLPC_KERNELS_CUDA_LAYERS_PLAN_H

#include "kernels/cuda/gemm/gemm.h"
#include "kernels/cuda/strips/strips.h"

typedef struct {
    const Net *net;
    Card card;
    Loss loss;
    int seats;    /* nets that share the card */
    int rows;     /* of a micro-batch, in whole tiles */
    bool gathers; /* the first layer's GEMMs read the data itself, not a copy of the batch */
    StripPlan strips;
    bool round_trip; /* in training, one GEMM_ROUND_TRIP takes the last layer both ways */
    BlockShape gradient_shape;
    int gradient_splits;
} LayersPlan;

C_API LayersPlan plan_layers(const Plan *, const Card *, int seats);
/* Whether the general path would beat any such plan. */
C_API bool blas_is_faster(const Plan *, const Card *);

/* These give a launch's shape, and leave its addresses to the caller. A `count` of 0 means that the
 * strips or the round trip do the work. */
C_API GemmArgs forward_gemm(const LayersPlan *, int layer);
C_API GemmArgs round_trip_gemm(const LayersPlan *);
C_API GemmArgs backward_gemm(const LayersPlan *, int layer);
/* The weight gradients of up to `most` layers from `first` on. */
C_API GemmArgs gradient_gemms(const LayersPlan *, int first, int most);
/* The same launch for several micro-batches side by side. Each has its own splits of a gradient. */
C_API GemmArgs side_by_side(GemmArgs, int parts);

#endif
