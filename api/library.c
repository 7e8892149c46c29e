/* Errors, versions, data sets and whole-file writes. */
#include "api/api.h"
#include "base/file.h"
#include "predict/pieces.h"
#include "train/engine.h"

const char *mlpc_error(void) { return error_message(); }
const char *mlpc_version(void) { return MLPC_VERSION; }
const char *mlpc_backends(void) { return cuda_paths[0] ? "cpu, cuda" : "cpu"; }

void mlpc_free(void *memory) { free(memory); }

static Status to_array(Array *array, const mlpc_array *from) {
    static const CellType types[] = {CELL_F32, CELL_F64, CELL_U8,  CELL_I32, CELL_I64, CELL_I8,
                                     CELL_I16, CELL_U16, CELL_U32, CELL_U64, CELL_F16};
    if (!from->values || (size_t)from->type >= sizeof types / sizeof *types)
        return fail(STATUS_USAGE, "an mlpc_array needs values and one of the mlpc_type types");
    *array = (Array){from->values, types[from->type], from->columns};
    return STATUS_OK;
}

mlpc_status mlpc_data_from_arrays(mlpc_data **data, size_t rows, const mlpc_array *inputs,
                                  const mlpc_array *targets) {
    REQUIRE_EMPTIED(data);
    REQUIRE(inputs);
    Dataset *dataset = NULL;
    Array x, y;
    Status status = to_array(&x, inputs);
    if (!status && targets) status = to_array(&y, targets);
    if (!status) status = dataset_from_arrays(&dataset, (int64_t)rows, &x, targets ? &y : NULL);
    *data = (mlpc_data *)dataset;
    return (mlpc_status)status;
}

static Status to_table(MemoryTable *table, const mlpc_table *from) {
    *table = (MemoryTable){from->stream, .rows = (int64_t)from->rows};
    return from->stream ? STATUS_OK : to_array(&table->array, &from->array);
}

mlpc_status mlpc_data_from_tables(mlpc_data **data, const mlpc_table *inputs,
                                  const mlpc_table *targets, const mlpc_model *model,
                                  const Settings *settings) {
    REQUIRE_EMPTIED(data);
    REQUIRE(inputs);
    settings = settings_or_none(settings);
    const Schema schema = {.missing = model ? model->encoding->missing : NULL};
    const Source source = {NULL, NULL, settings->dialect, &schema, threads_wanted(settings)};
    Dataset *dataset = NULL;
    MemoryTable x, y;
    Status status = to_table(&x, inputs);
    if (!status && targets) status = to_table(&y, targets);
    if (!status) status = dataset_from_tables(&dataset, &x, targets ? &y : NULL, &source);
    *data = (mlpc_data *)dataset;
    return (mlpc_status)status;
}

mlpc_status mlpc_predict_table(const mlpc_model *model, const mlpc_table *table,
                               const Settings *settings, mlpc_sink sink, void *context) {
    REQUIRE(model);
    REQUIRE(table);
    settings = settings_or_none(settings);
    const Schema schema = {.missing = model->encoding->missing};
    const Source source = {NULL, NULL, settings->dialect, &schema, threads_wanted(settings)};
    MemoryTable rows;
    Text notes = {0};
    Status status = to_table(&rows, table);
    if (!status)
        status = predict_table(model, &rows, &source, sink, context, settings->log ? &notes : NULL);
    return (mlpc_status)settings_say(settings, &notes, status);
}

mlpc_status mlpc_data_load(mlpc_data **data, const char *path, const char *labels,
                           const Settings *settings) {
    REQUIRE_EMPTIED(data);
    REQUIRE(path);
    settings = settings_or_none(settings);
    Dataset *dataset = NULL;
    Text notes = {0};
    const Source source = {path, labels, settings->dialect, NULL, threads_wanted(settings)};
    const Status status = dataset_load(&dataset, &source, &notes);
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
    REQUIRE(path);
    REQUIRE(write);
    return (mlpc_status)file_write(path, overwrite, call_writer, &(Writer){write, context});
}
