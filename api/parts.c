/* What another runtime needs of a model: its bytes, its weights, its encoding and its rows. */
#include "api/api.h"
#include "base/grow.h"
#include "model/net.h"
#include "predict/values.h"
#include "train/engine.h"
#include "train/find.h"

mlpc_status mlpc_model_to_bytes(const mlpc_model *model, void **bytes, size_t *size) {
    REQUIRE_EMPTIED(bytes);
    REQUIRE(model);
    REQUIRE(size);
    char *written = NULL;
    const Status status = ensemble_to_bytes(&model->ensemble, &written, size);
    *bytes = written;
    return (mlpc_status)status;
}

mlpc_status mlpc_model_from_bytes(mlpc_model **model, const void *bytes, size_t size,
                                  const Settings *settings) {
    REQUIRE_EMPTIED(model);
    REQUIRE(bytes);
    if (size > PTRDIFF_MAX) return fail(MLPC_USAGE, "a model cannot be %td bytes", (ptrdiff_t)size);
    return (mlpc_status)model_from_bytes(model, bytes, size, settings_or_none(settings));
}

#define REQUIRE_INDEX(index, count, what)                                                          \
    do {                                                                                           \
        if ((index) < 0 || (index) >= (count))                                                     \
            return fail(MLPC_USAGE, "there is no %s %d, only 0 to %d", what, index, (count)-1);    \
    } while (0)

mlpc_status mlpc_model_net(const mlpc_model *model, int member, mlpc_net *net) {
    REQUIRE(model);
    REQUIRE(net);
    REQUIRE_INDEX(member, model->ensemble.count, "member");
    const Net *own = &model->ensemble.members[member].net;
    const BlendTerm *term = model->blend.term;
    while (term->member != member) term++;
    *net = (mlpc_net){own->layers, activation_name(own->activation), term->share,
                      ensemble_first_alike(&model->ensemble, member)};
    return MLPC_OK;
}

mlpc_status mlpc_model_layer(const mlpc_model *model, int member, int index, mlpc_layer *layer) {
    REQUIRE(model);
    REQUIRE(layer);
    REQUIRE_INDEX(member, model->ensemble.count, "member");
    const Model *own = &model->ensemble.members[member];
    REQUIRE_INDEX(index, own->net.layers, "layer");
    const Layer *at = &own->net.layer[index];
    *layer =
        (mlpc_layer){at->in, at->out, own->params + at->weight, at->in_pad, own->params + at->bias};
    return MLPC_OK;
}

mlpc_status mlpc_model_encoding(const mlpc_model *model, int member, char **json) {
    REQUIRE_EMPTIED(json);
    REQUIRE(model);
    REQUIRE_INDEX(member, model->ensemble.count, "member");
    json_t *value = encoding_to_json(model->ensemble.members[member].encoding);
    *json = value ? json_dumps(value, JSON_COMPACT) : NULL;
    json_decref(value);
    return *json ? MLPC_OK : fail(MLPC_MEMORY, "out of memory for the encoding");
}

mlpc_status mlpc_input_rows(const mlpc_model *model, const mlpc_data *data,
                            const Settings *settings, double **x, size_t *rows) {
    REQUIRE_EMPTIED(x);
    REQUIRE(model);
    REQUIRE(rows);
    settings = settings_or_none(settings);
    const Source source = {settings->data, NULL, settings->dialect, NULL, threads_wanted(settings)};
    Text notes = {0};
    const Status status = input_values(x, rows, model, DATASET(data), source, &notes);
    return (mlpc_status)settings_say(settings, &notes, status);
}
