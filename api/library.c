/* The calls that need no file of their own. */
#include <string.h>

#include "api/model.h"
#include "base/file.h"
#include "train/engine.h"

#define SAME(name) ((int)MLPC_##name == (int)STATUS_##name)
_Static_assert(SAME(OK) && SAME(USAGE) && SAME(DATA) && SAME(IO) && SAME(MEMORY) && SAME(DEVICE) &&
                   SAME(DIVERGED),
               "a Status is cast to an mlpc_status");

const char *mlpc_error(void) { return error_message(); }
const char *mlpc_version(void) { return MLPC_VERSION; }
const char *mlpc_backends(void) { return cuda_paths[0] ? "cpu, cuda" : "cpu"; }

static Status to_array(Array *array, const mlpc_array *from) {
    static const CellType types[] = {CELL_F32, CELL_F64, CELL_U8, CELL_I32, CELL_I64};
    if (!from || !from->values || (size_t)from->type >= sizeof types / sizeof *types)
        return fail(STATUS_USAGE, "an mlpc_array needs values and one of the mlpc_type types");
    *array = (Array){from->values, types[from->type], from->columns};
    return STATUS_OK;
}

mlpc_status mlpc_data_from_arrays(mlpc_data **data, size_t rows, const mlpc_array *inputs,
                                  const mlpc_array *targets) {
    Dataset *dataset = NULL;
    Array x, y;
    Status status = to_array(&x, inputs);
    if (!status && targets) status = to_array(&y, targets);
    if (!status) status = dataset_from_arrays(&dataset, (int64_t)rows, &x, targets ? &y : NULL);
    *data = (mlpc_data *)dataset;
    return (mlpc_status)status;
}

mlpc_status mlpc_data_load(mlpc_data **data, const char *path, const char *labels,
                           const Settings *settings) {
    settings = settings_or_none(settings);
    Dataset *dataset = NULL;
    Text notes = {0};
    const Source source = {path, labels, settings->dialect, NULL, threads_wanted(settings)};
    const Status status = path ? dataset_load(&dataset, &source, &notes)
                               : fail(STATUS_USAGE, "mlpc_data_load needs a path");
    *data = (mlpc_data *)dataset;
    return (mlpc_status)settings_say(settings, &notes, status);
}

void mlpc_data_free(mlpc_data *data) { dataset_free((Dataset *)data); }

typedef struct {
    mlpc_writer write;
    void *context;
} Writer;

static Status call_writer(FILE *stream, const void *context) {
    const Writer *writer = context;
    return (Status)writer->write(stream, writer->context);
}

mlpc_status mlpc_write_file(const char *path, bool overwrite, mlpc_writer write, void *context) {
    return (mlpc_status)file_write(path, overwrite, call_writer, &(Writer){write, context});
}
