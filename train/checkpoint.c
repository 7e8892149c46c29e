#include "train/checkpoint.h"

#include <string.h>

#include "base/grow.h"
#include "model/ensemble.h"

static const Format format = {.name = "mlpc_checkpoint", .version = 2, .checksum = true};

/* ---- Positions ---- */

typedef struct {
    const char *name;
    size_t offset;
    bool real;
    bool optional; /* version 1 lacks it, and it is then 0 */
} PositionField;

#define FIELD_OF(type, name, optional)                                                             \
    { #name, offsetof(type, name), _Generic(((type *)0)->name, double : 1, int64_t : 0), optional }
#define FIELD(name) FIELD_OF(Position, name, false)
#define LATER_FIELD(name) FIELD_OF(Position, name, true)
#define RUN_FIELD(name) FIELD_OF(RunPosition, name, false)

/* Each list ends in a NULL name. */
static const PositionField member_fields[] = {
    FIELD(step),
    FIELD(steps),
    FIELD(steps_per_epoch),
    FIELD(skipped),
    FIELD(skipped_in_a_row),
    FIELD(first_loss),
    FIELD(epoch_loss),
    FIELD(epoch_rows),
    FIELD(validated_step),
    FIELD(val_loss),
    FIELD(val_accuracy),
    FIELD(best_step),
    FIELD(best_loss),
    FIELD(best_accuracy),
    FIELD(stale_epochs),
    LATER_FIELD(retired),
    LATER_FIELD(polished),
    LATER_FIELD(logit_factor),
    LATER_FIELD(undone),
    LATER_FIELD(trial_step),
    LATER_FIELD(trial_steps),
    {0},
};
static const PositionField run_fields[] = {
    RUN_FIELD(finished),  RUN_FIELD(metrics_bytes),          RUN_FIELD(data_print),
    RUN_FIELD(val_print), FIELD_OF(RunPosition, race, true), {0},
};
#define LISTS_ALL(list, type) ((sizeof(list) / sizeof *(list)-1) * sizeof(int64_t) == sizeof(type))
_Static_assert(LISTS_ALL(member_fields, Position) && LISTS_ALL(run_fields, RunPosition),
               "every field is stored");

/* Adds to `json`, and returns it. NULL means that memory ran out. */
static json_t *add_fields(json_t *json, const PositionField *fields, const void *position) {
    for (; fields->name; fields++) {
        const void *field = (const char *)position + fields->offset;
        json_t *value = fields->real ? json_real(*(const double *)field)
                                     : json_integer(*(const int64_t *)field);
        if (json_object_set_new(json, fields->name, value) != 0) {
            json_decref(json);
            return NULL;
        }
    }
    return json;
}

static bool read_fields(void *position, const PositionField *fields, const json_t *json) {
    for (; fields->name; fields++) {
        void *field = (char *)position + fields->offset;
        const json_t *value = json_object_get(json, fields->name);
        if (!value && fields->optional) continue;
        if (fields->real ? !json_is_real(value) : !json_is_integer(value)) return false;
        if (fields->real)
            *(double *)field = json_real_value(value);
        else
            *(int64_t *)field = json_integer_value(value);
    }
    return true;
}

static bool read_member(Member *member, const json_t *json) {
    const Position *at = &member->at;
    const char *failure = json_string_value(json_object_get(json, "failure"));
    snprintf(member->failure, sizeof member->failure, "%s", failure ? failure : "");
    member->reported = member_dropped(member);
    return read_fields(&member->at, member_fields, json) && at->step >= 0 &&
           at->step <= at->steps && at->steps_per_epoch > 0 && at->trial_step >= 0 &&
           at->trial_step <= at->trial_steps &&
           (!at->trial_step || at->best_step <= at->trial_step);
}

/* ---- Saving ---- */

static TensorPrefix prefix_of(const Checkpoint *checkpoint, int member, State state) {
    static const char *const names[MEMBER_STATES] = {"", "mean.", "square.", "best.", "earlier."};
    if (checkpoint->count > 1) return member_prefix(member, names[state]);
    TensorPrefix prefix;
    snprintf(prefix.chars, sizeof prefix.chars, "%s", names[state]);
    return prefix;
}

/* A lone net's checkpoint is laid out as a model is, so that it can serve as one. */
static json_t *describe_lone(const Checkpoint *checkpoint) {
    const Model model = member_model(checkpoint->members, checkpoint->encodings[0]);
    return model_metadata(&model);
}

static json_t *describe_leader(const Checkpoint *checkpoint) {
    const Member *leader = checkpoint->leader;
    if (!leader || !leader->state[STATE_PARAMS]) return NULL;
    const TensorPrefix prefix = prefix_of(checkpoint, (int)(leader - checkpoint->members),
                                          leader->state[STATE_KEPT] ? STATE_KEPT : STATE_PARAMS);
    return json_pack("{s:s, s:s, s:o}", "prefix", prefix.chars, "activation",
                     activation_name(leader->net.activation), "encoding",
                     encoding_to_json(member_training(leader)->encoding));
}

static json_t *describe_several(const Checkpoint *checkpoint) {
    json_t *encodings = json_array(), *members = json_array();
    int failed = 0;
    for (int i = 0; i < checkpoint->encoding_count; i++)
        failed |= json_array_append_new(encodings, encoding_to_json(checkpoint->encodings[i]));
    for (int i = 0; i < checkpoint->count; i++) {
        const Member *member = &checkpoint->members[i];
        json_t *failure = json_pack("{s:s}", "failure", member->failure);
        failed |= json_array_append_new(members, add_fields(failure, member_fields, &member->at));
    }
    return json_pack("{s:o, s:o, s:O, s:o*}", "encodings", encodings, "positions", members,
                     "candidates", failed ? NULL : checkpoint->candidates, "leader",
                     describe_leader(checkpoint));
}

static json_t *describe(const Checkpoint *checkpoint) {
    const bool lone = checkpoint->count == 1;
    json_t *metadata = lone ? describe_lone(checkpoint) : describe_several(checkpoint);
    json_t *position = json_object();
    if (lone) position = add_fields(position, member_fields, &checkpoint->members->at);
    position = add_fields(position, run_fields, &checkpoint->at);
    int failed = json_object_set(metadata, "settings", checkpoint->settings) |
                 json_object_set_new(metadata, "position", position);
    if (checkpoint->race_results)
        failed |= json_object_set(metadata, "race", checkpoint->race_results);
    if (failed) json_decref(metadata);
    return failed ? NULL : metadata;
}

Status checkpoint_save(const Checkpoint *checkpoint, const char *path) {
    TensorGroup *groups = NULL;
    TensorPrefix *prefixes = NULL;
    Status status = NEW(groups, checkpoint->count * MEMBER_STATES);
    if (!status) status = NEW(prefixes, checkpoint->count * MEMBER_STATES);
    int count = 0;
    for (int i = 0; i < checkpoint->count * MEMBER_STATES && !status; i++) {
        const Member *member = &checkpoint->members[i / MEMBER_STATES];
        const float *values = member->state[i % MEMBER_STATES];
        prefixes[i] = prefix_of(checkpoint, i / MEMBER_STATES, i % MEMBER_STATES);
        if (values) groups[count++] = (TensorGroup){prefixes[i].chars, &member->net, values};
    }
    json_t *metadata = describe(checkpoint);
    if (!status) status = tensors_save(path, true, &format, metadata, groups, count);
    json_decref(metadata);
    free(groups);
    free(prefixes);
    return status;
}

/* ---- Loading ---- */

static bool has_group(const TensorFile *file, const char *prefix) {
    char first[TENSOR_NAME_BYTES];
    snprintf(first, sizeof first, "%s0.weight", prefix);
    return json_object_get(file->header, first) != NULL;
}

static bool holds_several(const TensorFile *file) { return tensors_text(file, "positions"); }

static Status read_leader(Model *model, TensorFile *file, json_t *leader) {
    const char *prefix = NULL, *name = NULL;
    json_t *encoding = NULL;
    if (json_unpack(leader, "{s:s, s:s, s:o}", "prefix", &prefix, "activation", &name, "encoding",
                    &encoding) != 0 ||
        strlen(prefix) >= sizeof(TensorPrefix))
        return fail(STATUS_DATA, "%s: the entry of its leader is damaged", file->path);
    TRY(model_read_weights(model, file, name, prefix));
    TRY(encoding_from_json(&model->encoding, encoding));
    return model_check_encoding(model, file);
}

Status checkpoint_read_model(Model *model, TensorFile *file) {
    if (!tensors_text(file, format.name)) return model_read_file(model, file);
    TRY(tensors_check(file, &format));
    if (tensors_text(file, "leader")) {
        json_t *leader = NULL;
        TRY(tensors_json(file, "leader", &leader));
        const Status status = read_leader(model, file, leader);
        json_decref(leader);
        return status;
    }
    if (holds_several(file))
        return fail(STATUS_DATA,
                    "%s holds several members, and no model: use the one that its run ends with",
                    file->path);
    TRY(model_read(model, file, true));
    if (!has_group(file, "best.")) return STATUS_OK;
    return tensors_read(file, &model->net, "best.", model->params);
}

/* Those that the members do not have yet. */
static Status read_states(Checkpoint *checkpoint, const TensorFile *file) {
    for (int i = 0; i < checkpoint->count; i++) {
        Member *member = &checkpoint->members[i];
        for (int state = 0; state < MEMBER_STATES; state++) {
            const TensorPrefix prefix = prefix_of(checkpoint, i, state);
            if (member->state[state] || !has_group(file, prefix.chars)) continue;
            TRY(NEW(member->state[state], member->net.size));
            TRY(tensors_read(file, &member->net, prefix.chars, member->state[state]));
        }
        if (member->at.step && !member_dropped(member) && !member->state[STATE_PARAMS])
            return fail(STATUS_DATA, "%s: it has no weights for member %d", file->path, i);
    }
    return STATUS_OK;
}

static Status damaged_position(const TensorFile *file) {
    return fail(STATUS_DATA, "%s: its position is damaged", file->path);
}

static Status make_room(Checkpoint *checkpoint, size_t members, size_t encodings) {
    TRY(NEW(checkpoint->members, members));
    checkpoint->count = (int)members;
    TRY(NEW(checkpoint->encodings, encodings));
    checkpoint->encoding_count = (int)encodings;
    return STATUS_OK;
}

static Status read_lone(Checkpoint *checkpoint, TensorFile *file, const json_t *position) {
    TRY(make_room(checkpoint, 1, 1));
    Member *member = checkpoint->members;
    Model model = {0};
    const Status status = model_read(&model, file, true);
    member->net = model.net;
    member->state[STATE_PARAMS] = model.params;
    checkpoint->encodings[0] = model.encoding;
    TRY(status);
    return read_member(member, position) ? read_states(checkpoint, file) : damaged_position(file);
}

static Status read_lists(Checkpoint *checkpoint, const TensorFile *file, const json_t *members,
                         const json_t *encodings) {
    const size_t count = json_array_size(members), encoding_count = json_array_size(encodings);
    if (count < 2 || count > MAX_MEMBERS || !encoding_count) return damaged_position(file);
    TRY(make_room(checkpoint, count, encoding_count));
    for (size_t i = 0; i < count; i++)
        if (!read_member(&checkpoint->members[i], json_array_get(members, i)))
            return damaged_position(file);
    for (size_t i = 0; i < encoding_count; i++) {
        const Status status =
            encoding_from_json(&checkpoint->encodings[i], json_array_get(encodings, i));
        if (status) return fail(status, "%s: %s", file->path, error_message());
    }
    return STATUS_OK;
}

static Status read_several(Checkpoint *checkpoint, const TensorFile *file) {
    json_t *members = NULL, *encodings = NULL;
    Status status = tensors_json(file, "candidates", &checkpoint->candidates);
    if (!status) status = tensors_json(file, "positions", &members);
    if (!status) status = tensors_json(file, "encodings", &encodings);
    if (!status) status = read_lists(checkpoint, file, members, encodings);
    json_decref(members);
    json_decref(encodings);
    return status;
}

/* A version 1 run goes on as it began: with none of what these settings turn on by default. */
static Status add_later_settings(json_t *settings) {
    if (!json_is_object(settings) || json_object_get(settings, "calibrate")) return STATUS_OK;
    json_t *off = json_pack("{ss ss ss ss ss}", "calibrate", "no", "race", "no", "refit", "no",
                            "group", "none", "time", "none");
    const int failed = json_object_update_missing(settings, off);
    json_decref(off);
    return failed ? fail(STATUS_MEMORY, "out of memory for the settings") : STATUS_OK;
}

static Status read_checkpoint(Checkpoint *checkpoint, TensorFile *file) {
    TRY(tensors_check(file, &format));
    TRY(tensors_json(file, "settings", &checkpoint->settings));
    TRY(add_later_settings(checkpoint->settings));
    if (tensors_text(file, "race")) TRY(tensors_json(file, "race", &checkpoint->race_results));
    json_t *position = NULL;
    TRY(tensors_json(file, "position", &position));
    const bool whole =
        read_fields(&checkpoint->at, run_fields, position) && checkpoint->at.metrics_bytes >= 0;
    const Status status = !whole                ? damaged_position(file)
                          : holds_several(file) ? read_several(checkpoint, file)
                                                : read_lone(checkpoint, file, position);
    json_decref(position);
    return status;
}

Status checkpoint_load(Checkpoint *checkpoint, const char *path) {
    *checkpoint = (Checkpoint){0};
    TensorFile file;
    Status status = tensors_open(&file, path);
    if (!status) status = read_checkpoint(checkpoint, &file);
    tensors_close(&file);
    return status;
}

Status checkpoint_load_weights(Checkpoint *checkpoint, const char *path) {
    TensorFile file;
    Status status = tensors_open(&file, path);
    for (int l = 0; l < MAX_LAYERS; l++) file.numbers[l] = 2 * l;
    if (!status) status = read_states(checkpoint, &file);
    tensors_close(&file);
    return status;
}

void checkpoint_clear_members(Checkpoint *checkpoint) {
    for (int i = 0; i < checkpoint->count; i++) member_free(&checkpoint->members[i]);
    for (int i = 0; i < checkpoint->encoding_count; i++) encoding_free(checkpoint->encodings[i]);
    free(checkpoint->members);
    free((void *)checkpoint->encodings);
    json_decref(checkpoint->candidates);
    *checkpoint = (Checkpoint){checkpoint->settings, .at = checkpoint->at,
                               .race_results = checkpoint->race_results};
}

void checkpoint_free(Checkpoint *checkpoint) {
    checkpoint_clear_members(checkpoint);
    json_decref(checkpoint->settings);
    json_decref(checkpoint->race_results);
    *checkpoint = (Checkpoint){0};
}
