/* The forward pass of an exported model. Like its includes, it is copied into the file. */
#ifndef MLPC_MODEL_FILE_EXPORTED_H
#define MLPC_MODEL_FILE_EXPORTED_H

#include "data/encode/formula.h"
#include "model/activation.h"
#include "model/link.h"

typedef struct {
    int in, out;
    const float *weight; /* [in, out] */
    const float *bias;
} ExportedLayer;

typedef struct {
    int features, layers;
    int each; /* outputs for a target */
    Activation activation;
    LinkFunction link;
    const Code *feature;
    const Code *target; /* NULL unless it is a regression */
    const ExportedLayer *layer;
    const char *const *const *categories; /* [features], each NULL for a number */
} Exported;

static inline void exported_linear(float *restrict y, const float *restrict x,
                                   const ExportedLayer *layer) {
    for (int o = 0; o < layer->out; o++) y[o] = layer->bias[o];
    for (int i = 0; i < layer->in; i++) {
        const float *weight = layer->weight + (size_t)i * (size_t)layer->out;
        for (int o = 0; o < layer->out; o++) y[o] += x[i] * weight[o];
    }
}

/* `x` and `y` are scratch, each as long as the widest layer. */
static inline int exported_run(const Exported *model, const double *inputs, double *outputs,
                               float *x, float *y) {
    for (int i = 0, at = 0; i < model->features; at += code_width(&model->feature[i++]))
        code_apply(x + at, inputs[i], &model->feature[i]);
    const ExportedLayer *layer = model->layer;
    for (; layer < model->layer + model->layers - 1; layer++) {
        exported_linear(y, x, layer);
        for (int o = 0; o < layer->out; o++) x[o] = activate(model->activation, y[o]).value;
    }
    exported_linear(y, x, layer);
    for (int o = 0; o < layer->out; o++) outputs[o] = y[o];
    const int best = link_invert(model->link, outputs, layer->out);
    for (int o = 0; model->target && o < layer->out; o += model->each)
        code_unscale(outputs + o, model->each, &model->target[o / model->each]);
    return best;
}

static inline int exported_find(const Exported *model, int input, const char *text) {
    if (input < 0 || input >= model->features) return -1;
    return code_find(model->categories[input], model->feature[input].categories, text);
}

#endif
