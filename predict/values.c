#include "predict/values.h"

#include "base/grow.h"
#include "data/encode/match.h"

static Status read_column(double *values, const LoadedModel *model, const Dataset *dataset,
                          Place place, int input) {
    const size_t features = (size_t)model->encoding->features;
    Column column = model->encoding->feature[input]; /* but with every member's categories */
    column.categories = model->blend.columns[input].categories;
    column.code.categories = model->blend.columns[input].code.categories;
    Lookup lookup;
    const Status status = lookup_open(&lookup, dataset, place, &column);
    for (int32_t row = 0; !status && row < dataset_rows(dataset); row++)
        values[row * features + input] = lookup_value(&lookup, row);
    lookup_free(&lookup);
    return status;
}

static Status read_values(double **values, size_t *rows, const LoadedModel *model,
                          const Dataset *dataset) {
    const int features = model->encoding->features;
    *rows = (size_t)dataset_rows(dataset);
    TRY(NEW(*values, *rows * features));
    Place *places = NULL;
    Status status = match_features(&places, dataset, model->encoding);
    for (int i = 0; i < features && !status; i++)
        status = read_column(*values, model, dataset, places[i], i);
    free(places);
    return dataset_check(dataset, status);
}

Status input_values(double **values, size_t *rows, const LoadedModel *model, const Dataset *dataset,
                    Source source, Text *notes) {
    Dataset *loaded = NULL;
    *values = NULL;
    if (!dataset && !source.path) return fail(STATUS_USAGE, "no data was given");
    source.dialect.purpose = PURPOSE_PREDICT;
    if (!dataset) TRY(dataset_load_for(&loaded, &source, model->encoding, notes));
    const Status status = read_values(values, rows, model, dataset ? dataset : loaded);
    dataset_free(loaded);
    if (!status) return STATUS_OK;
    free(*values);
    *values = NULL;
    return status;
}
