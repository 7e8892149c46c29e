/* The forward pass of an exported model. Like data/encode/formula.h, it is copied into the file. */
#ifndef MLPC_MODEL_FILE_EXPORTED_H
#define MLPC_MODEL_FILE_EXPORTED_H

#ifndef MLPC_DATA_ENCODE_FORMULA_H
#include "data/encode/formula.h"
#endif

typedef struct {
    int in, out;
    const float *weight; /* [in, out] */
    const float *bias;
} ExportedLayer;

typedef struct {
    int features, layers;
    int activation; /* 0: GELU, 1: its tanh form, 2: ReLU */
    const Code *feature;
    const Code *target; /* NULL for a classifier */
    const ExportedLayer *layer;
    const char *const *const *categories; /* [features], each NULL for a number */
} Exported;

static inline float exported_activate(int activation, float x) {
    if (activation == 0) return 0.5F * x * (1 + erff(x * 0.7071067812F));
    if (activation == 1) return 0.5F * x * (1 + tanhf(0.7978845608F * (x + 0.044715F * x * x * x)));
    return x < 0 ? 0 : x;
}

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
        for (int o = 0; o < layer->out; o++) x[o] = exported_activate(model->activation, y[o]);
    }
    exported_linear(y, x, layer);
    for (int o = 0; o < layer->out; o++)
        outputs[o] = model->target ? code_unscaled(y[o], &model->target[o]) : y[o];
    return model->target ? -1 : code_softmax(outputs, layer->out);
}

static inline int exported_find(const Exported *model, int input, const char *text) {
    if (input < 0 || input >= model->features) return -1;
    return code_find(model->categories[input], model->feature[input].categories, text);
}

#endif
