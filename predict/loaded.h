/* A model that is ready to predict. */
#ifndef MLPC_PREDICT_LOADED_H
#define MLPC_PREDICT_LOADED_H

#include "data/encode/scaling.h"
#include "kernels/cpu/predict.h"
#include "kernels/gpu_predict.h"
#include "mlpc.h"
#include "model/model.h"

typedef struct mlpc_model {
    Model model;
    Predictor *predictor;
    GpuPredictor *gpu; /* or NULL; it serves all but gradients */
    int threads;       /* the most that share the caller's arrays */
    Scaling scaling;   /* empty unless every column only scales; it speeds up images by a third */
} LoadedModel;

/* Moves what `model` holds into a new model on the CPU. Free `model` even if this succeeds. */
Status loaded_open(LoadedModel **loaded, Model *model, int threads);
/* The same, from copies of the parameters and the encoding. */
Status loaded_copy(LoadedModel **loaded, const Model *model, int threads);
/* Takes NULL. */
void loaded_free(LoadedModel *loaded);

mlpc_shape loaded_shape(const LoadedModel *loaded);

#endif
