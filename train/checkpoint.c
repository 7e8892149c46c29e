#include "train/checkpoint.h"

#include <string.h>

#include "base/grow.h"

static const Format format = {.name = "mlpc_checkpoint", .version = 2, .checksum = true};

#define FIELD(name)                                                                                \
    { #name, offsetof(Position, name), _Generic(((Position *)0)->name, double : 1, int64_t : 0) }

static const struct {
    const char *name;
    size_t offset;
    bool real;
} fields[] = {
    FIELD(step),           FIELD(steps),         FIELD(steps_per_epoch),
    FIELD(finished),       FIELD(skipped),       FIELD(skipped_in_a_row),
    FIELD(first_loss),     FIELD(epoch_loss),    FIELD(epoch_rows),
    FIELD(validated_step), FIELD(val_loss),      FIELD(val_accuracy),
    FIELD(best_step),      FIELD(best_loss),     FIELD(best_accuracy),
    FIELD(stale_epochs),   FIELD(metrics_bytes), FIELD(data_print),
    FIELD(val_print),
};
enum { FIELDS = sizeof fields / sizeof *fields };
_Static_assert(FIELDS * sizeof(int64_t) == sizeof(Position), "every member is stored");

static json_t *position_to_json(const Position *at) {
    json_t *json = json_object();
    for (int i = 0; i < FIELDS; i++) {
        const void *field = (const char *)at + fields[i].offset;
        json_t *value = fields[i].real ? json_real(*(const double *)field)
                                       : json_integer(*(const int64_t *)field);
        if (json_object_set_new(json, fields[i].name, value) != 0) {
            json_decref(json);
            return NULL;
        }
    }
    return json;
}

static bool position_from_json(Position *at, const json_t *json) {
    for (int i = 0; i < FIELDS; i++) {
        void *field = (char *)at + fields[i].offset;
        const json_t *value = json_object_get(json, fields[i].name);
        if (fields[i].real ? !json_is_real(value) : !json_is_integer(value)) return false;
        if (fields[i].real)
            *(double *)field = json_real_value(value);
        else
            *(int64_t *)field = json_integer_value(value);
    }
    return at->step >= 0 && at->step <= at->steps && at->steps_per_epoch > 0 &&
           at->metrics_bytes >= 0;
}

Status checkpoint_save(const Checkpoint *checkpoint, const char *path) {
    const Net *net = &checkpoint->model.net;
    TensorGroup groups[4] = {{"", net, checkpoint->model.params}};
    int count = 1;
    if (checkpoint->mean) groups[count++] = (TensorGroup){"mean.", net, checkpoint->mean};
    if (checkpoint->square) groups[count++] = (TensorGroup){"square.", net, checkpoint->square};
    if (checkpoint->best) groups[count++] = (TensorGroup){"best.", net, checkpoint->best};

    json_t *metadata = model_metadata(&checkpoint->model);
    const bool whole =
        !json_object_set(metadata, "settings", checkpoint->settings) &&
        !json_object_set_new(metadata, "position", position_to_json(&checkpoint->at));
    const Status status = tensors_save(path, true, &format, whole ? metadata : NULL, groups, count);
    json_decref(metadata);
    return status;
}

static bool has_group(const TensorFile *file, const char *prefix) {
    char first[TENSOR_NAME_BYTES];
    snprintf(first, sizeof first, "%s0.weight", prefix);
    return json_object_get(file->header, first) != NULL;
}

Status checkpoint_read_model(Model *model, TensorFile *file) {
    if (!tensors_text(file, format.name)) return model_read_file(model, file);
    TRY(tensors_check(file, &format));
    TRY(model_read(model, file, true));
    if (!has_group(file, "best.")) return STATUS_OK;
    return tensors_read(file, &model->net, "best.", model->params);
}

static Status read_group(const TensorFile *file, const Net *net, const char *prefix,
                         float **values) {
    if (!has_group(file, prefix)) return STATUS_OK;
    TRY(NEW(*values, net->size));
    return tensors_read(file, net, prefix, *values);
}

static Status read_checkpoint(Checkpoint *checkpoint, TensorFile *file) {
    TRY(tensors_check(file, &format));
    TRY(model_read(&checkpoint->model, file, true));
    const Net *net = &checkpoint->model.net;
    TRY(read_group(file, net, "mean.", &checkpoint->mean));
    TRY(read_group(file, net, "square.", &checkpoint->square));
    TRY(read_group(file, net, "best.", &checkpoint->best));
    TRY(tensors_json(file, "settings", &checkpoint->settings));
    json_t *position = NULL;
    TRY(tensors_json(file, "position", &position));
    const bool whole = position_from_json(&checkpoint->at, position);
    json_decref(position);
    return whole ? STATUS_OK : fail(STATUS_DATA, "%s: its position is damaged", file->path);
}

Status checkpoint_load(Checkpoint *checkpoint, const char *path) {
    *checkpoint = (Checkpoint){0};
    TensorFile file;
    Status status = tensors_open(&file, path);
    if (!status) status = read_checkpoint(checkpoint, &file);
    tensors_close(&file);
    return status;
}

void checkpoint_free(Checkpoint *checkpoint) {
    model_free(&checkpoint->model);
    free(checkpoint->mean);
    free(checkpoint->square);
    free(checkpoint->best);
    json_decref(checkpoint->settings);
    *checkpoint = (Checkpoint){0};
}
