/* A model that is ready to predict. */
#ifndef MLPC_PREDICT_LOADED_H
#define MLPC_PREDICT_LOADED_H

#include "data/encode/scaling.h"
#include "kernels/cpu/predict.h"
#include "kernels/gpu_predict.h"
#include "mlpc.h"
#include "model/blend.h"

typedef struct mlpc_model {
    Ensemble ensemble;
    const Encoding *encoding; /* the first member's, which names the columns and the outputs */
    Blend blend;
    Predictor **predictors; /* [members] */
    GpuPredictor *gpu;      /* or NULL; it serves all but gradients */
    int threads;            /* the most that share the caller's arrays */
    size_t most_in_pad;     /* of any member */
    Scaling *scalings;      /* [groups] */
} LoadedModel;

/* Moves what `ensemble` owns into a new model on the CPU. Free `ensemble` even if this succeeds. */
Status loaded_open(LoadedModel **loaded, Ensemble *ensemble, int threads);
/* The same, from copies of the parameters and the encodings. */
Status loaded_copy_ensemble(LoadedModel **loaded, const Ensemble *ensemble, int threads);
Status loaded_copy(LoadedModel **loaded, const Model *model, int threads);
/* Takes NULL. */
void loaded_free(LoadedModel *loaded);

/* Before any use, moves prediction to this GPU. */
Status loaded_use_gpu(LoadedModel *loaded, int gpu);

mlpc_shape loaded_shape(const LoadedModel *loaded);

#endif
