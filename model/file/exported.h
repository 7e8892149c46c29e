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

/* How some members encode a row. */
typedef struct {
    const Code *feature;
    const int *const *recode; /* [features], as code_recode takes them; or NULL */
} ExportedInputs;

typedef struct {
    double share;
    const ExportedInputs *inputs;
    int layers;
    const ExportedLayer *layer;
    Activation activation;
    LinkFunction link;
    const Code *target; /* NULL unless it is a regression */
} ExportedMember;

typedef struct {
    int count; /* 0 for a number */
    const char *const *names;
} ExportedCategories;

typedef struct {
    int features, outputs, members;
    int each;                             /* outputs for a target */
    const ExportedMember *member;         /* those that share their inputs follow one another */
    const ExportedCategories *categories; /* [features] */
} Exported;

/* The net's inputs, twice the widest layer's outputs, and one member's predictions. */
typedef struct {
    float *encoded, *x, *y;
    double *decoded;
} ExportedScratch;

static inline void exported_add(float *restrict y, const float *restrict weight, float x,
                                int count) {
    for (int o = 0; o < count; o++) y[o] += x * weight[o];
}

/* Most of a category's inputs are 0, and half of a ReLU's outputs. The sums go eight at a time,
 * since at -O2 GCC vectorises only a loop whose length it knows. */
static inline void exported_linear(float *y, const float *x, const ExportedLayer *layer) {
    enum { VECTOR = 8 };
    const int out = layer->out, whole = out - out % VECTOR;
    for (int o = 0; o < out; o++) y[o] = layer->bias[o];
    for (int i = 0; i < layer->in; i++) {
        const float *weight = layer->weight + (size_t)i * (size_t)out, input = x[i];
        if (input == 0) continue;
        for (int o = 0; o < whole; o += VECTOR) exported_add(y + o, weight + o, input, VECTOR);
        exported_add(y + whole, weight + whole, input, out - whole);
    }
}

static inline void exported_encode(const Exported *model, const ExportedInputs *how,
                                   const double *inputs, float *x) {
    for (int i = 0; i < model->features; x += code_width(&how->feature[i++])) {
        const int *recode = how->recode ? how->recode[i] : NULL;
        code_apply(x, code_recode(inputs[i], recode, model->categories[i].count), &how->feature[i]);
    }
}

static inline void exported_member(const Exported *model, const ExportedMember *member,
                                   const ExportedScratch *scratch) {
    const ExportedLayer *layer = member->layer;
    exported_linear(scratch->y, scratch->encoded, layer);
    for (layer++; layer < member->layer + member->layers; layer++) {
        for (int i = 0; i < layer->in; i++)
            scratch->x[i] = activate(member->activation, scratch->y[i]).value;
        exported_linear(scratch->y, scratch->x, layer);
    }
    const int outputs = model->outputs, each = model->each;
    for (int o = 0; o < outputs; o++) scratch->decoded[o] = scratch->y[o];
    link_invert(member->link, scratch->decoded, outputs);
    for (int o = 0; member->target && o < outputs; o += each)
        code_unscale(scratch->decoded + o, each, &member->target[o / each]);
}

static inline int exported_run(const Exported *model, const double *inputs, double *outputs,
                               const ExportedScratch *scratch) {
    for (int m = 0; m < model->members; m++) {
        const ExportedMember *member = &model->member[m];
        if (m == 0 || member->inputs != member[-1].inputs)
            exported_encode(model, member->inputs, inputs, scratch->encoded);
        exported_member(model, member, scratch);
        for (int o = 0; o < model->outputs; o++)
            outputs[o] = (m ? outputs[o] : 0) + member->share * scratch->decoded[o];
    }
    return model->member->link == LINK_SOFTMAX ? code_likeliest(outputs, model->outputs) : -1;
}

static inline int exported_find(const Exported *model, int input, const char *text) {
    if (input < 0 || input >= model->features) return -1;
    return code_find(model->categories[input].names, model->categories[input].count, text);
}

#endif
