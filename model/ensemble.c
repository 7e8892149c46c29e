/* docs/formats.md describes the file. */
#include "model/ensemble.h"

#include <string.h>

#include "base/grow.h"

TensorPrefix member_prefix(int member, const char *rest) {
    TensorPrefix prefix;
    snprintf(prefix.chars, sizeof prefix.chars, "members.%d.%s", member, rest);
    return prefix;
}

static bool same_place(const Column *a, const Column *b) {
    return !strcmp(a->name, b->name) && a->position == b->position && a->type == b->type;
}

static bool fit_together(const Encoding *a, const Encoding *b) {
    bool fit = a->task == b->task && a->features == b->features && a->targets == b->targets &&
               a->file_columns == b->file_columns && a->named == b->named &&
               same_quantiles(&a->quantiles, &b->quantiles);
    for (int i = 0; fit && a->feature != b->feature && i < a->features; i++)
        fit = same_place(&a->feature[i], &b->feature[i]);
    for (int i = 0; fit && i < a->targets; i++)
        fit = same_place(&a->target[i], &b->target[i]) &&
              same_categories(&a->target[i], &b->target[i]);
    return fit;
}

static Status check_members(const Ensemble *ensemble) {
    for (int i = 0; i < ensemble->count; i++) {
        if (!(ensemble_weight(ensemble, i) > 0 && ensemble_weight(ensemble, i) <= 1e30))
            return fail(STATUS_DATA, "member %d has no weight above 0 and up to 1e30", i + 1);
        if (!fit_together(ensemble->members[0].encoding, ensemble->members[i].encoding))
            return fail(STATUS_DATA, "member %d has other columns or outputs than the first",
                        i + 1);
    }
    return STATUS_OK;
}

int ensemble_first_alike(const Ensemble *ensemble, int member) {
    int first = 0;
    while (!encoding_same_inputs(ensemble->members[first].encoding,
                                 ensemble->members[member].encoding))
        first++;
    return first;
}

Status ensemble_copy(Ensemble *copy, const Ensemble *ensemble) {
    *copy = (Ensemble){0};
    TRY(check_members(ensemble));
    TRY(NEW(copy->members, ensemble->count));
    TRY(NEW(copy->weights, ensemble->count));
    copy->count = ensemble->count;
    for (int i = 0; i < ensemble->count; i++) {
        const Model *from = &ensemble->members[i];
        Model *to = &copy->members[i];
        copy->weights[i] = ensemble_weight(ensemble, i);
        to->net = from->net;
        TRY(NEW(to->params, from->net.size));
        memcpy(to->params, from->params, from->net.size * sizeof(float));
        const Encoding *lender = copy->members[ensemble_first_alike(ensemble, i)].encoding;
        TRY(encoding_copy_borrowing(&to->encoding, from->encoding, lender));
    }
    return STATUS_OK;
}

void ensemble_free(Ensemble *ensemble) {
    for (int i = 0; i < ensemble->count; i++) model_free(&ensemble->members[i]);
    free(ensemble->members);
    free(ensemble->weights);
    *ensemble = (Ensemble){0};
}

/* What an earlier member has stored already is replaced by that member's index. `earlier` lists the
 * encodings so far, each without its features. */
static json_t *member_encoding(const Ensemble *ensemble, int member, json_t *earlier) {
    const int first = ensemble_first_alike(ensemble, member);
    const Encoding *encoding = ensemble->members[member].encoding;
    json_t *own = encoding_to_json_borrowing(encoding, first);
    if (json_array_append_new(earlier, own) != 0) return NULL;
    for (int i = first; i < member; i++)
        if (json_equal(json_array_get(earlier, (size_t)i), own)) return json_integer(i);
    return first == member ? encoding_to_json(encoding) : json_incref(own);
}

static Status write_members(const Ensemble *ensemble, const Destination *to, TensorGroup *groups,
                            TensorPrefix *prefixes) {
    json_t *metadata = json_pack("{s:[]}", "members"), *earlier = json_array();
    int failed = 0;
    for (int i = 0; i < ensemble->count; i++) {
        const Model *model = &ensemble->members[i];
        prefixes[i] = member_prefix(i, "");
        groups[i] = (TensorGroup){prefixes[i].chars, &model->net, model->params};
        failed |= json_array_append_new(
            json_object_get(metadata, "members"),
            json_pack("{s:f, s:s, s:o}", "weight", ensemble_weight(ensemble, i), "activation",
                      activation_name(model->net.activation), "encoding",
                      member_encoding(ensemble, i, earlier)));
    }
    const Status status =
        tensors_write(to, &MODEL_FORMAT, failed ? NULL : metadata, groups, ensemble->count);
    json_decref(metadata);
    json_decref(earlier);
    return status;
}

static Status write_model(const Ensemble *ensemble, const Destination *to) {
    if (ensemble->count == 1) return model_write(ensemble->members, to);
    TRY(check_members(ensemble));
    TensorGroup *groups = NULL;
    TensorPrefix *prefixes = NULL;
    Status status = NEW(groups, ensemble->count);
    if (!status) status = NEW(prefixes, ensemble->count);
    if (!status) status = write_members(ensemble, to, groups, prefixes);
    free(groups);
    free(prefixes);
    return status;
}

Status ensemble_save(const Ensemble *ensemble, const char *path, bool overwrite) {
    return write_model(ensemble, &(Destination){path, overwrite, NULL});
}

Status ensemble_to_bytes(const Ensemble *ensemble, char **bytes, size_t *size) {
    FILE *stream = open_memstream(bytes, size);
    Status status = STATUS_OK;
    if (stream) status = write_model(ensemble, &(Destination){"the model", .stream = stream});
    const bool lost = !stream || ferror(stream);
    if (((stream && fclose(stream) != 0) || lost) && !status)
        status = fail(STATUS_MEMORY, "out of memory for the model's bytes");
    if (status && stream) free(*bytes);
    if (status) *bytes = NULL;
    return status;
}

bool ensemble_is_file(const TensorFile *file) {
    return tensors_text(file, MODEL_FORMAT.name) && tensors_text(file, "members");
}

static Status read_encoding(Ensemble *ensemble, int member, const json_t *json) {
    Encoding **encoding = &ensemble->members[member].encoding;
    const json_t *index = json_is_object(json) ? json_object_get(json, "features") : json;
    if (!json_is_integer(index)) return encoding_from_json(encoding, json);
    if (json_integer_value(index) < 0 || json_integer_value(index) >= member)
        return fail(STATUS_DATA, "member %d shares the encoding of no earlier member", member + 1);
    const Encoding *lender = ensemble->members[json_integer_value(index)].encoding;
    return index == json ? encoding_copy_borrowing(encoding, lender, lender)
                         : encoding_from_json_borrowing(encoding, json, lender);
}

static Status read_member(Ensemble *ensemble, int member, json_t *json, TensorFile *file) {
    Model *model = &ensemble->members[member];
    const char *name = NULL;
    json_t *encoding = NULL;
    if (json_unpack(json, "{s:F, s:s, s:o!}", "weight", &ensemble->weights[member], "activation",
                    &name, "encoding", &encoding) != 0)
        return fail(STATUS_DATA, "%s: the entry of member %d is damaged", file->path, member + 1);
    TRY(model_read_weights(model, file, name, member_prefix(member, "").chars));
    const Status status = read_encoding(ensemble, member, encoding);
    if (status) return fail(status, "%s: %s", file->path, error_message());
    return model_check_encoding(model, file);
}

static Status read_members(Ensemble *ensemble, json_t *list, TensorFile *file) {
    const size_t count = json_array_size(list);
    if (count < 1 || count > tensors_count(file) / 2)
        return fail(STATUS_DATA, "%s: its list of members does not fit its tensors", file->path);
    TRY(NEW(ensemble->members, count));
    TRY(NEW(ensemble->weights, count));
    ensemble->count = (int)count;
    size_t tensors = 0;
    for (int i = 0; i < ensemble->count; i++) {
        TRY(read_member(ensemble, i, json_array_get(list, (size_t)i), file));
        tensors += 2 * (size_t)ensemble->members[i].net.layers;
    }
    if (tensors != tensors_count(file))
        return fail(STATUS_DATA, "%s: it holds tensors besides those of its %zu members",
                    file->path, count);
    return check_members(ensemble) ? fail(STATUS_DATA, "%s: %s", file->path, error_message())
                                   : STATUS_OK;
}

Status ensemble_read(Ensemble *ensemble, TensorFile *file) {
    *ensemble = (Ensemble){0};
    TRY(tensors_check(file, &MODEL_FORMAT));
    json_t *list = NULL;
    TRY(tensors_json(file, "members", &list));
    const Status status = read_members(ensemble, list, file);
    json_decref(list);
    return status;
}
