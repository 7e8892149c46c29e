#include "model/model.h"

#include <string.h>

#include "base/grow.h"
#include "model/net.h"

/* No checksum, so that other tools may change the weights and keep the metadata. */
const Format MODEL_FORMAT = {.name = "mlpc_model", .version = 2};

json_t *model_metadata(const Model *model) {
    return json_pack("{s:s, s:o}", "activation", activation_name(model->net.activation), "encoding",
                     encoding_to_json(model->encoding));
}

Status model_write(const Model *model, const Destination *to) {
    json_t *metadata = model_metadata(model);
    const TensorGroup weights = {"", &model->net, model->params};
    const Status status = tensors_write(to, &MODEL_FORMAT, metadata, &weights, 1);
    json_decref(metadata);
    return status;
}

Status model_check_encoding(const Model *model, const TensorFile *file) {
    const Net *net = &model->net;
    if (model->encoding->inputs != net->layer[0].in ||
        model->encoding->outputs != net->layer[net->layers - 1].out)
        return fail(STATUS_DATA, "%s: its encoding does not fit its layers", file->path);
    return STATUS_OK;
}

static Status read_encoding(Model *model, const TensorFile *file) {
    json_t *json = NULL;
    TRY(tensors_json(file, "encoding", &json));
    const Status status = encoding_from_json(&model->encoding, json);
    json_decref(json);
    if (status) return fail(status, "%s: %s", file->path, error_message());
    return model_check_encoding(model, file);
}

Status model_read_weights(Model *model, TensorFile *file, const char *name, const char *prefix) {
    Activation activation = 0;
    while (name && (int)activation < ACTIVATIONS && strcmp(name, activation_name(activation)) != 0)
        activation++;
    if (!name || (int)activation == ACTIVATIONS)
        return fail(STATUS_DATA, "%s: its activation is missing or unknown", file->path);
    TRY(tensors_net(file, &model->net, activation, prefix));
    TRY(NEW(model->params, model->net.size));
    touch_pages(model->params, model->net.size * sizeof *model->params);
    return tensors_read(file, &model->net, prefix ? prefix : "", model->params);
}

Status model_read(Model *model, TensorFile *file, bool groups) {
    TRY(model_read_weights(model, file, tensors_text(file, "activation"), groups ? "" : NULL));
    return read_encoding(model, file);
}

Status model_read_file(Model *model, TensorFile *file) {
    if (!tensors_text(file, MODEL_FORMAT.name) && !tensors_text(file, "encoding"))
        return model_read_weights(model, file, "gelu", NULL);
    TRY(tensors_check(file, &MODEL_FORMAT));
    return model_read(model, file, false);
}

void model_free(Model *model) {
    free(model->params);
    encoding_free(model->encoding);
    *model = (Model){0};
}

void net_describe(const Net *net, Text *text) {
    text_add(text, "%d", net->layer[0].in);
    for (int l = 0; l < net->layers; l++) text_add(text, "-%d", net->layer[l].out);
    text_add(text, ", %s, %zu parameters", activation_name(net->activation), net_param_count(net));
}
