/* A net with its parameters and its encoding, and the file that holds them. */
#ifndef MLPC_MODEL_MODEL_H
#define MLPC_MODEL_MODEL_H

#include "data/encode/encoding.h"
#include "model/file/safetensors.h"

typedef struct {
    Net net;
    float *params;      /* [net.size] */
    Encoding *encoding; /* NULL from a bare state_dict, whose activation is unknown too */
} Model;

extern const Format MODEL_FORMAT;

Status model_write(const Model *model, const Destination *to);
/* From a model file or a bare state_dict. Free the model even if this fails. */
Status model_read_file(Model *model, TensorFile *file);
void model_free(Model *model);

/* What checkpoints share with model files. The metadata is NULL when memory runs out. */
json_t *model_metadata(const Model *model);
Status model_read(Model *model, TensorFile *file, bool groups);

/* The steps of model_read, for files that hold several nets. `name` is the activation's, and is
 * refused if it is NULL. `prefix` is tensors_net's. */
Status model_read_weights(Model *model, TensorFile *file, const char *name, const char *prefix);
Status model_check_encoding(const Model *model, const TensorFile *file);

/* "784-256-128-10, gelu, 235146 parameters" */
void net_describe(const Net *net, Text *text);

#endif
