#include "train/find.h"

#include <sys/stat.h>
#include <unistd.h>

#include "train/checkpoint.h"
#include "train/engine.h"
#include "train/folder.h"

static Status load_file(Model *model, const char *path) {
    *model = (Model){0};
    TensorFile file;
    Status status = tensors_open(&file, path);
    if (!status) status = checkpoint_read_model(model, &file);
    tensors_close(&file);
    return status;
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
    TRY(load_file(model, path));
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

static Status find_complete(Model *model, const char *path, const Settings *settings) {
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

static Status place(LoadedModel *loaded, const Settings *settings) {
    const Model *model = &loaded->model;
    const bool on_gpu = settings->device == DEVICE_AUTO ? settings_has(settings, "gpu")
                                                        : settings->device == DEVICE_CUDA;
    if (on_gpu) TRY(lanes_open(&loaded->gpu, &model->net, model->params, settings->gpu));
    /* Only on request, since these threads spin between calls. */
    return predictor_add_threads(loaded->predictor, settings->threads);
}

Status model_find_loaded(LoadedModel **loaded, const char *path, const Settings *settings) {
    Model model = {0};
    *loaded = NULL;
    Status status = find_complete(&model, path, settings);
    if (!status) status = loaded_open(loaded, &model, threads_wanted(settings));
    if (!status) status = place(*loaded, settings);
    model_free(&model);
    if (status) {
        loaded_free(*loaded);
        *loaded = NULL;
    }
    return status;
}
