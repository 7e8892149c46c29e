/* What stands behind the handles mlpc_model and mlpc_data. */
#ifndef MLPC_API_MODEL_H
#define MLPC_API_MODEL_H

#include "api/settings.h"
#include "data/encode/examples.h"
#include "kernels/cpu/predict.h"
#include "kernels/lanes.h"
#include "model/model.h"

/* An mlpc_data is a Dataset under its public name. */
#define DATASET(data) ((const Dataset *)(data))

struct mlpc_model {
    Model model;
    Predictor *predictor;
    Lanes *gpu;  /* or NULL; it serves all but gradients */
    int threads; /* the most that share the caller's arrays */
    /* [inputs] centers, then [inputs] scales, where the encoding does nothing else; or NULL. Laid
     * out like this they vectorise, which saves a third of an image's prediction. */
    double *scaling;
};

static inline bool only_scales(const Code *code) {
    return code_width(code) == 1 && !code->categories && !code->clip;
}

/* A new handle, with copies of the net, the parameters and the encoding. */
Status model_publish(mlpc_model **handle, const Model *model);

/* model_load, for a model file or a run's folder. A bare state_dict takes its activation from the
 * settings; any other model refuses settings that contradict it. */
Status model_find(Model *model, const char *path, const Settings *settings);

/* Scores `count` evenly spaced examples. `sink` may be NULL. */
Status score_examples(const mlpc_model *model, const Examples *examples, int32_t count,
                      mlpc_score *score, mlpc_sink sink, void *context);

#endif
