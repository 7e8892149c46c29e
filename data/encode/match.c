#include "data/encode/match.h"

#include "base/grow.h"
#include "data/read/reader.h"

/* Points the source at the schema, whose columns the caller frees. */
static Status tell_reader(Source *source, Schema *schema, const Encoding *encoding) {
    if (!encoding) return STATUS_OK;
    *schema = (Schema){.features = encoding->features,
                       .targets = encoding->targets,
                       .file_columns = encoding->file_columns,
                       .named = encoding->named,
                       .decimal = encoding->decimal,
                       .missing = encoding->missing,
                       .version_1 = encoding->version_1};
    const int columns = schema->features + schema->targets;
    schema->weights = encoding->weight && source->dialect.purpose != PURPOSE_PREDICT;
    TRY(NEW(schema->column, columns + schema->weights));
    for (int i = 0; i < columns + schema->weights; i++) {
        const Column *column = i < columns ? encoding_column(encoding, i) : encoding->weight;
        schema->column[i] = (SchemaColumn){column->name, column->position};
    }
    source->model = schema;
    return STATUS_OK;
}

Status dataset_load_for(Dataset **dataset, const Source *source, const Encoding *encoding,
                        Text *notes) {
    Source told = *source;
    Schema schema = {0};
    *dataset = NULL;
    Status status = tell_reader(&told, &schema, encoding);
    if (!status) status = dataset_load(dataset, &told, notes);
    free(schema.column);
    return status;
}

Status dataset_stream_for(const Source *source, const Encoding *encoding,
                          Status (*visit)(const Dataset *, void *), void *context, Text *notes) {
    Source told = *source;
    Schema schema = {0};
    Status status = tell_reader(&told, &schema, encoding);
    if (!status) status = dataset_stream(&told, visit, context, notes);
    free(schema.column);
    return status;
}

/* The targets that were in the training file itself, and not in its labels file. */
static int targets_in_file(const Encoding *encoding) {
    int count = 0;
    for (int i = 0; i < encoding->targets; i++)
        count += encoding->target[i].position < encoding->file_columns;
    return count;
}

static bool by_name(const Table *table, const Encoding *encoding) {
    return encoding->named && table->names.count > 0;
}

/* Every column of the training file, and perhaps those of its labels file after them. */
static bool is_whole(const Table *table, const Encoding *encoding) {
    const int apart = encoding->targets - targets_in_file(encoding);
    return table->columns == encoding->file_columns ||
           table->columns == encoding->file_columns + apart;
}

static void mark_exact_names(bool *exact, const Table *table, const Column *columns, int count) {
    for (int i = 0; i < count; i++) {
        const int index = words_find(&table->names, columns[i].name);
        if (index >= 0) exact[index] = true;
    }
}

/* A name matches in any case, but where the model has both t and T, neither stands in for the
 * other. */
static Status match_names(Place *places, const Table *table, const Encoding *encoding,
                          const Column *columns, int count, const char *role) {
    bool *exact = NULL;
    TRY(NEW(exact, table->names.count));
    mark_exact_names(exact, table, encoding->feature, encoding->features);
    mark_exact_names(exact, table, encoding->target, encoding->targets);
    Status status = STATUS_OK;
    for (int i = 0; i < count && !status; i++) {
        const char *name = columns[i].name;
        const int index = table_find(table, name, columns[i].position);
        places[i] = (Place){table, index};
        if (index < 0 || (exact[index] && strcmp(words_text(&table->names, index), name) != 0))
            status = fail(STATUS_DATA, "%s: there is no column '%s', which is the model's %s",
                          table->name, name, role);
    }
    free(exact);
    return status;
}

/* Turns positions in the training file into those in a copy that lacks the targets. */
static Status close_gaps_of_targets(Place *places, const Encoding *encoding) {
    int *before = NULL;
    TRY(NEW(before, encoding->file_columns));
    for (int i = 0; i < encoding->targets; i++)
        if (encoding->target[i].position < encoding->file_columns)
            before[encoding->target[i].position] = 1;
    for (int i = 1; i < encoding->file_columns; i++) before[i] += before[i - 1];
    for (int i = 0; i < encoding->features; i++) places[i].index -= before[places[i].index];
    free(before);
    return STATUS_OK;
}

/* LIBSVM indices count from 1, unless the training file's counted from 0. Its columns were named
 * after their indices, which shows which it was. */
static int sparse_index(const Encoding *encoding, const Column *column) {
    return column->position +
           (encoding->named || strtol(column->name, NULL, 10) != column->position);
}

Status match_features(Place **places, const Dataset *dataset, const Encoding *encoding) {
    const Table *table = &dataset->main;
    TRY(NEW(*places, encoding->features));
    if (by_name(table, encoding))
        return match_names(*places, table, encoding, encoding->feature, encoding->features,
                           "input");
    for (int i = 0; i < encoding->features; i++) {
        const Column *column = &encoding->feature[i];
        (*places)[i] =
            (Place){table, table->row_ends ? sparse_index(encoding, column) : column->position};
    }
    if (table->row_ends || is_whole(table, encoding)) return STATUS_OK;
    const int without = encoding->file_columns - targets_in_file(encoding);
    if (table->columns == without) return close_gaps_of_targets(*places, encoding);
    if (table->columns != encoding->features)
        return fail(STATUS_DATA, "%s: rows have %d value%s, but the model takes %d%s%s",
                    table->name, table->columns, table->columns == 1 ? "" : "s", without,
                    without < encoding->file_columns ? " beside the target" : "",
                    encoding->named && table->text ? "; no header names its columns" : "");
    for (int i = 0; i < encoding->features; i++) (*places)[i].index = i;
    return STATUS_OK;
}

static Status match_label(Place *place, const Table *labels, const Encoding *encoding, int target) {
    const Column *column = &encoding->target[target];
    *place = (Place){labels, table_find(labels, column->name, target)};
    if (place->index >= 0) return STATUS_OK;
    const bool only_targets = labels->columns == encoding->targets;
    place->index = only_targets ? target : column->position - encoding->file_columns;
    const bool headerless = labels->text && !labels->names.count;
    if (only_targets || (headerless && place->index >= 0 && place->index < labels->columns))
        return STATUS_OK;
    return fail(STATUS_DATA, "%s: rows have %d values, but the model has %d target%s", labels->name,
                labels->columns, encoding->targets, encoding->targets == 1 ? "" : "s");
}

Status match_targets(Place **places, const Dataset *dataset, const Encoding *encoding) {
    TRY(NEW(*places, encoding->targets));
    if (dataset->labels.columns > 0) {
        for (int i = 0; i < encoding->targets; i++)
            TRY(match_label(&(*places)[i], &dataset->labels, encoding, i));
        return STATUS_OK;
    }
    const Table *table = &dataset->main;
    if (by_name(table, encoding))
        return match_names(*places, table, encoding, encoding->target, encoding->targets, "target");
    const bool whole = is_whole(table, encoding);
    for (int i = 0; i < encoding->targets; i++) {
        (*places)[i] = (Place){table, encoding->target[i].position};
        if (!whole || (*places)[i].index >= table->columns)
            return fail(STATUS_DATA,
                        "%s: the target '%s' is not in the data; give it with --labels",
                        table->name, encoding->target[i].name);
    }
    return STATUS_OK;
}

static Place weight_by_name(const Table *table, const Encoding *encoding) {
    const int index = table_find(table, encoding->weight->name, encoding->weight->position);
    bool found = index >= 0;
    /* A name matches in any case, but an input called w does not stand in for W. */
    for (int i = 0; found && i < encoding->features + encoding->targets; i++)
        found = strcmp(words_text(&table->names, index), encoding_column(encoding, i)->name) != 0;
    return (Place){found ? table : NULL, index};
}

Place match_weight(const Dataset *dataset, const Encoding *encoding) {
    const Table *table = &dataset->main;
    const Column *weight = encoding->weight;
    if (!weight) return (Place){0};
    if (weight->position < encoding->file_columns && !by_name(table, encoding)) {
        if (table->row_ends) return (Place){table, sparse_index(encoding, weight)};
        return (Place){is_whole(table, encoding) ? table : NULL, weight->position};
    }
    const Place place = weight_by_name(table, encoding);
    return place.table ? place : weight_by_name(&dataset->labels, encoding);
}
