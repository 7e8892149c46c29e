#include "train/find.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/grow.h"
#include "train/checkpoint.h"
#include "train/engine.h"
#include "train/folder.h"
#include "train/gpu.h"

static Status read_file(Ensemble *ensemble, TensorFile *file) {
    if (ensemble_is_file(file)) return ensemble_read(ensemble, file);
    TRY(NEW(ensemble->members, 1));
    ensemble->count = 1;
    return checkpoint_read_model(ensemble->members, file);
}

/* A file or a run's folder; or else bytes, for which the path is only a name. */
typedef struct {
    const char *path;
    const void *bytes;
    size_t size;
} Origin;

static Status load_file(Ensemble *ensemble, Origin from) {
    TensorFile file;
    Status status = from.bytes ? tensors_open_bytes(&file, from.path, from.bytes, from.size)
                               : tensors_open(&file, from.path);
    if (!status) status = read_file(ensemble, &file);
    tensors_close(&file);
    return status;
}

/* Version 0.1.0 replaced a run's checkpoint at once, and its model only at the end. */
static void warn_of_unfinished_checkpoint(const char *folder, Text *notes) {
    char path[PATH_MAX];
    if (folder_path(path, folder, CHECKPOINT_FILE) || access(path, R_OK) != 0) return;
    TensorFile file;
    json_t *position = NULL;
    if (!tensors_open(&file, path) && !tensors_json(&file, "position", &position) &&
        !json_integer_value(json_object_get(position, "finished")))
        text_add(notes,
                 "using the model in %s, which may be an earlier run's: the run of its checkpoint "
                 "has not finished (--resume finishes it)\n",
                 folder);
    json_decref(position);
    tensors_close(&file);
}

/* Says so if `file` is part of a run that another has begun to replace, unless that is this one. */
static void say_which_run(const char *file, const Settings *settings) {
    const char *slash = strrchr(file, '/'), *name = slash ? slash + 1 : file;
    if (strcmp(name, MODEL_FILE) != 0 && strcmp(name, CHECKPOINT_FILE) != 0) return;
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", file);
    const char *folder = dirname(copy), *own = settings->resume ? settings->resume : settings->out;
    Text notes = {0};
    if (own && strcmp(own, folder) == 0) return;
    folder_warn_of_pending(folder, &notes);
    if (strcmp(name, MODEL_FILE) == 0) warn_of_unfinished_checkpoint(folder, &notes);
    settings_say(settings, &notes, STATUS_OK);
}

static Status apply_settings(Model *model, const char *path, const Settings *settings) {
    if (!model->encoding) {
        model->net.activation = settings->activation;
        return STATUS_OK;
    }
    if (settings_has(settings, "activation") && settings->activation != model->net.activation)
        return fail(STATUS_USAGE, "%s uses %s: drop --activation", path,
                    activation_name(model->net.activation));
    return encoding_adopt_loss(model->encoding, &settings->columns, path);
}

static Status find_ensemble(Ensemble *ensemble, Origin from, const Settings *settings) {
    char inside[PATH_MAX];
    struct stat info;
    if (!from.bytes && stat(from.path, &info) == 0 && S_ISDIR(info.st_mode)) {
        TRY(folder_path(inside, from.path, MODEL_FILE));
        if (access(inside, F_OK) != 0)
            return fail(STATUS_IO,
                        "%s has no " MODEL_FILE
                        ": finish a stopped run with --resume, or name its checkpoint.safetensors",
                        from.path);
        from.path = inside;
    }
    TRY(load_file(ensemble, from));
    say_which_run(from.path, settings);
    for (int i = 0; i < ensemble->count; i++)
        TRY(apply_settings(&ensemble->members[i], from.path, settings));
    return STATUS_OK;
}

Status model_find(Model *model, const char *path, const Settings *settings) {
    Ensemble found = {0};
    *model = (Model){0};
    Status status = find_ensemble(&found, (Origin){.path = path}, settings);
    if (!status && found.count > 1)
        status = fail(STATUS_USAGE, "%s has %d members, and --init takes a model of one", path,
                      found.count);
    if (!status) {
        *model = *found.members;
        *found.members = (Model){0};
    }
    ensemble_free(&found);
    return status;
}

static Status find_complete(Ensemble *ensemble, Origin from, const Settings *settings) {
    TRY(find_ensemble(ensemble, from, settings));
    Model *model = ensemble->members;
    if (model->encoding) return STATUS_OK;
    if (!settings_has(settings, "activation"))
        return fail(STATUS_USAGE,
                    "%s does not name its activation: pass --activation, and --task"
                    " classify if its outputs are classes",
                    from.path);
    const Net *net = &model->net;
    const int outputs = net->layer[net->layers - 1].out,
              each = max_int(settings->columns.quantiles.count, 1);
    if (outputs % each)
        return fail(STATUS_USAGE, "%s has %d outputs, which %d quantiles do not divide", from.path,
                    outputs, each);
    return encoding_identity(&model->encoding, net->layer[0].in, outputs / each,
                             &settings->columns);
}

static Status use_gpu(int gpu, void *loaded) { return loaded_use_gpu(loaded, gpu); }

static Status place(LoadedModel *loaded, const Settings *settings) {
    const bool on_gpu = settings->device == DEVICE_AUTO ? settings_has(settings, "gpu")
                                                        : settings->device == DEVICE_CUDA;
    Text notes = {0};
    if (on_gpu) TRY(settings_say(settings, &notes, gpu_open(settings, use_gpu, loaded, &notes)));
    /* Only on request and for a lone net, since these threads spin between calls. */
    return predictor_add_threads(*loaded->predictors,
                                 loaded->ensemble.count == 1 ? settings->threads : 0);
}

static Status find_loaded(LoadedModel **loaded, Origin from, const Settings *settings) {
    Ensemble ensemble = {0};
    *loaded = NULL;
    Status status = find_complete(&ensemble, from, settings);
    if (!status) status = loaded_open(loaded, &ensemble, threads_wanted(settings));
    if (!status) status = place(*loaded, settings);
    ensemble_free(&ensemble);
    if (status) {
        loaded_free(*loaded);
        *loaded = NULL;
    }
    return status;
}

Status model_find_loaded(LoadedModel **loaded, const char *path, const Settings *settings) {
    return find_loaded(loaded, (Origin){.path = path}, settings);
}

Status model_from_bytes(LoadedModel **loaded, const void *bytes, size_t size,
                        const Settings *settings) {
    return find_loaded(loaded, (Origin){"the model's bytes", bytes, size}, settings);
}
