#include "api/model.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/grow.h"
#include "model/file/export.h"
#include "model/net.h"
#include "train/engine.h"
#include "train/folder.h"

void mlpc_model_free(mlpc_model *model) {
    if (!model) return;
    predictor_close(model->predictor);
    if (model->gpu) model->gpu->close(model->gpu);
    model_free(&model->model);
    free(model->scaling);
    free(model);
}

static Status gather_scaling(mlpc_model *handle) {
    const Encoding *encoding = handle->model.encoding;
    for (int i = 0; i < encoding->features; i++)
        if (!only_scales(&encoding->feature[i].code)) return STATUS_OK;
    TRY(NEW(handle->scaling, 2 * encoding->features));
    for (int i = 0; i < encoding->features; i++) {
        handle->scaling[i] = encoding->feature[i].code.center;
        handle->scaling[encoding->features + i] = encoding->feature[i].code.scale;
    }
    return STATUS_OK;
}

/* Finishes a handle whose model was filled with `status`, or frees it. */
static Status finish_handle(mlpc_model **handle, const Settings *settings, Status status) {
    mlpc_model *made = *handle;
    if (!status) status = gather_scaling(made);
    if (!status) status = predictor_open(&made->predictor, &made->model.net, made->model.params);
    const bool on_gpu = settings->device == DEVICE_AUTO ? settings_has(settings, "gpu")
                                                        : settings->device == DEVICE_CUDA;
    if (!status && on_gpu)
        status = lanes_open(&made->gpu, &made->model.net, made->model.params, settings->gpu);
    /* Only on request, since they spin between calls. */
    if (!status) status = predictor_add_threads(made->predictor, settings->threads);
    made->threads = threads_wanted(settings);
    if (status) {
        mlpc_model_free(made);
        *handle = NULL;
    }
    return status;
}

static Status copy_model(Model *copy, const Model *model) {
    copy->net = model->net;
    TRY(NEW(copy->params, model->net.size));
    memcpy(copy->params, model->params, model->net.size * sizeof(float));
    json_t *json = encoding_to_json(model->encoding);
    if (!json) return fail(STATUS_MEMORY, "out of memory for the model's encoding");
    const Status status = encoding_from_json(&copy->encoding, json);
    json_decref(json);
    return status;
}

Status model_publish(mlpc_model **handle, const Model *model) {
    TRY(NEW(*handle, 1));
    return finish_handle(handle, settings_or_none(NULL), copy_model(&(*handle)->model, model));
}

Status model_find(Model *model, const char *path, const Settings *settings) {
    char inside[PATH_MAX];
    struct stat info;
    if (stat(path, &info) == 0 && S_ISDIR(info.st_mode)) {
        TRY(folder_path(inside, path, MODEL_FILE));
        if (access(inside, F_OK) != 0)
            return fail(STATUS_IO,
                        "%s has no " MODEL_FILE
                        ": finish a stopped run with --resume, or name its checkpoint.safetensors",
                        path);
        path = inside;
    }
    TRY(model_load(model, path));
    if (!model->encoding) {
        model->net.activation = settings->activation;
        return STATUS_OK;
    }
    if (settings_has(settings, "activation") && settings->activation != model->net.activation)
        return fail(STATUS_USAGE, "%s uses %s: drop --activation", path,
                    activation_names[model->net.activation]);
    if (settings->columns.task && settings->columns.task != model->encoding->task)
        return fail(STATUS_USAGE, "%s was trained for the other task: drop --task", path);
    return STATUS_OK;
}

static Status load(Model *model, const char *path, const Settings *settings) {
    if (!path) return fail(STATUS_USAGE, "mlpc_model_load needs a path");
    TRY(model_find(model, path, settings));
    if (model->encoding) return STATUS_OK;
    if (!settings_has(settings, "activation"))
        return fail(STATUS_USAGE,
                    "%s does not name its activation: pass --activation, and --task"
                    " classify if its outputs are classes",
                    path);
    const Net *net = &model->net;
    return encoding_identity(&model->encoding, net->layer[0].in, net->layer[net->layers - 1].out,
                             settings->columns.task ? settings->columns.task : TASK_REGRESS);
}

mlpc_status mlpc_model_load(mlpc_model **model, const char *path, const Settings *settings) {
    Status status = NEW(*model, 1);
    settings = settings_or_none(settings);
    if (!status) status = finish_handle(model, settings, load(&(*model)->model, path, settings));
    return (mlpc_status)status;
}

mlpc_status mlpc_model_save(const mlpc_model *model, const char *path, bool overwrite) {
    if (!model || !path) return (mlpc_status)fail(STATUS_USAGE, "mlpc_model_save was given NULL");
    return (mlpc_status)model_save(&model->model, path, overwrite);
}

static Status write_text(FILE *stream, const void *text) {
    fputs(((const Text *)text)->chars, stream);
    return STATUS_OK;
}

static Status export_to(Text *source, Text *header, const Model *model, const char *path,
                        bool overwrite) {
    TRY(export_c(source, header, path, &model->net, model->params, model->encoding));
    TRY(file_may_write(path, overwrite));
    char header_path[PATH_MAX];
    snprintf(header_path, sizeof header_path, "%.*sh", (int)strlen(path) - 1, path);
    TRY(file_may_write(header_path, overwrite));
    TRY(file_write(path, overwrite, write_text, source));
    return file_write(header_path, overwrite, write_text, header);
}

mlpc_status mlpc_model_export(const mlpc_model *model, const char *path, bool overwrite) {
    if (!model || !path) return (mlpc_status)fail(STATUS_USAGE, "mlpc_model_export was given NULL");
    Text source = {0}, header = {0};
    const Status status = export_to(&source, &header, &model->model, path, overwrite);
    text_free(&source);
    text_free(&header);
    return (mlpc_status)status;
}

/* A float's eight digits, and those that a target's offset takes up before them. */
static int output_digits(const Encoding *encoding) {
    double offset = 1;
    for (int i = 0; encoding->task == TASK_REGRESS && i < encoding->targets; i++) {
        const Code *code = &encoding->target[i].code;
        offset = fmax(offset, code->scale == 0 ? 1e7 : fabs(code->center * code->scale));
    }
    return (int)fmin(17, 8 + ceil(log10(offset)));
}

mlpc_shape mlpc_model_shape(const mlpc_model *model) {
    const Encoding *encoding = model->model.encoding;
    return (mlpc_shape){.classify = encoding->task == TASK_CLASSIFY,
                        .inputs = encoding->features,
                        .outputs = encoding->outputs,
                        .digits = output_digits(encoding),
                        .parameters = net_param_count(&model->model.net)};
}

mlpc_status mlpc_model_describe(const mlpc_model *model, mlpc_log log, void *context) {
    if (!model) return (mlpc_status)fail(STATUS_USAGE, "mlpc_model_describe was given NULL");
    Text text = {0};
    text_add(&text, "net: ");
    net_describe(&model->model.net, &text);
    text_add(&text, "\n");
    encoding_describe(model->model.encoding, &text);
    const Status status = text.failed ? fail(STATUS_MEMORY, "out of memory for text") : STATUS_OK;
    return (mlpc_status)settings_say(&(Settings){.log = log, .log_context = context}, &text,
                                     status);
}

const char *mlpc_input_name(const mlpc_model *model, int input) {
    const Encoding *encoding = model->model.encoding;
    return input >= 0 && input < encoding->features ? encoding->feature[input].name : NULL;
}

const char *mlpc_output_name(const mlpc_model *model, int output) {
    const Encoding *encoding = model->model.encoding;
    return output >= 0 && output < encoding->outputs ? encoding_output_name(encoding, output)
                                                     : NULL;
}

const char *mlpc_target_name(const mlpc_model *model, int target) {
    const Encoding *encoding = model->model.encoding;
    return target >= 0 && target < encoding->targets ? encoding->target[target].name : NULL;
}

int mlpc_category(const mlpc_model *model, int input, const char *name) {
    if (!name || !mlpc_input_name(model, input)) return -1;
    const Column *column = &model->model.encoding->feature[input];
    return code_find((const char *const *)column->categories, column->code.categories, name);
}
