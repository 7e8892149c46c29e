#include "data/encode/match.h"

static int targets_before(const Encoding *encoding, int position) {
    int count = 0;
    for (int i = 0; i < encoding->targets; i++) count += encoding->target[i].position < position;
    return count;
}

static bool by_name(const Table *table, const Encoding *encoding) {
    return encoding->named && table->names.count > 0;
}

/* Every column of the training file, and perhaps those of its labels file after them. */
static bool is_whole(const Table *table, const Encoding *encoding) {
    const int apart = encoding->targets - targets_before(encoding, encoding->file_columns);
    return table->columns == encoding->file_columns ||
           table->columns == encoding->file_columns + apart;
}

static bool has_name(const Column *columns, int count, const char *name) {
    for (int i = 0; i < count; i++)
        if (strcmp(columns[i].name, name) == 0) return true;
    return false;
}

/* In any case, unless that would take the column T for the model's other column t. */
static int find_column(const Table *table, const Encoding *encoding, const Column *column) {
    const int index = table_find(table, column->name, column->position);
    const char *name = index < 0 ? column->name : words_text(&table->names, index);
    const bool taken =
        strcmp(name, column->name) != 0 && (has_name(encoding->feature, encoding->features, name) ||
                                            has_name(encoding->target, encoding->targets, name));
    return taken ? -1 : index;
}

static Status find_name(Place *place, const Table *table, const Encoding *encoding,
                        const Column *column, const char *role) {
    *place = (Place){table, find_column(table, encoding, column)};
    if (place->index >= 0) return STATUS_OK;
    return fail(STATUS_DATA, "%s: there is no column '%s', which is the model's %s", table->name,
                column->name, role);
}

Status match_feature(Place *place, const Dataset *dataset, const Encoding *encoding, int feature) {
    const Table *table = &dataset->main;
    const Column *column = &encoding->feature[feature];
    if (by_name(table, encoding)) return find_name(place, table, encoding, column, "input");
    *place = (Place){table, column->position};
    if (table->row_ends) {
        /* Only a LIBSVM file that counts from 0 names a column after its position. */
        place->index += encoding->named || strtol(column->name, NULL, 10) != column->position;
        return STATUS_OK;
    }
    if (is_whole(table, encoding)) return STATUS_OK;
    const int without = encoding->file_columns - targets_before(encoding, encoding->file_columns);
    if (table->columns == without)
        place->index -= targets_before(encoding, column->position);
    else if (table->columns == encoding->features)
        place->index = feature;
    else
        return fail(STATUS_DATA, "%s: rows have %d value%s, but the model takes %d%s%s",
                    table->name, table->columns, table->columns == 1 ? "" : "s", without,
                    without < encoding->file_columns ? " beside the target" : "",
                    encoding->named && table->text ? "; no header names its columns" : "");
    return STATUS_OK;
}

Status match_target(Place *place, const Dataset *dataset, const Encoding *encoding, int target) {
    const Column *column = &encoding->target[target];
    const Table *labels = &dataset->labels;
    if (labels->columns > 0) {
        *place = (Place){labels, table_find(labels, column->name, target)};
        if (place->index >= 0) return STATUS_OK;
        place->index = column->position - encoding->file_columns;
        if (labels->columns == encoding->targets) place->index = target;
        if (labels->columns == encoding->targets ||
            (labels->text && !labels->names.count && place->index >= 0 &&
             place->index < labels->columns))
            return STATUS_OK;
        return fail(STATUS_DATA, "%s: rows have %d values, but the model has %d target%s",
                    labels->name, labels->columns, encoding->targets,
                    encoding->targets == 1 ? "" : "s");
    }
    const Table *table = &dataset->main;
    if (by_name(table, encoding)) return find_name(place, table, encoding, column, "target");
    *place = (Place){table, column->position};
    if (is_whole(table, encoding) && place->index < table->columns) return STATUS_OK;
    return fail(STATUS_DATA, "%s: the target '%s' is not in the data; give it with --labels",
                table->name, column->name);
}
