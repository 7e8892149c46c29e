#include "data/encode/extent.h"

#include "base/grow.h"
#include "data/encode/learn.h"
#include "data/encode/match.h"

/* A table's numbers are all scanned in one pass, when the first is asked for. */
static Status find_extent(Extent *extent, Ranges *numbers, const Lookup *lookup, ColumnType type) {
    const Table *table = lookup->place.table;
    *extent = (Extent){true, INFINITY, -INFINITY};
    if (type == COLUMN_NUMBER && lookup->place.index < table->columns) {
        if (!numbers->low) TRY(find_ranges(numbers, table, (Subset){NULL, table->rows}));
        extent->low = numbers->low[lookup->place.index];
        extent->high = numbers->high[lookup->place.index];
    }
    for (int32_t row = 0; type != COLUMN_NUMBER && row < table->rows; row++) {
        const double value = lookup_value(lookup, row);
        if (value < extent->low) extent->low = value;
        if (value > extent->high) extent->high = value;
    }
    return STATUS_OK;
}

static Status widen_columns(Column *columns, int count, const Dataset *dataset, const Place *places,
                            Ranges *numbers) {
    for (Column *column = columns; column < columns + count; column++, places++) {
        if (!column->extent.known && !column->code.nonnegative) continue;
        Lookup lookup;
        Extent found;
        Status status = lookup_open(&lookup, dataset, *places, column);
        if (!status) status = find_extent(&found, numbers, &lookup, column->type);
        lookup_free(&lookup);
        TRY(status);
        if (found.low < 0) column->code.nonnegative = false;
        column->extent.low = fmin(column->extent.low, found.low);
        column->extent.high = fmax(column->extent.high, found.high);
    }
    return STATUS_OK;
}

Status extent_widen(Encoding *encoding, const Dataset *dataset) {
    Place *inputs = NULL, *targets = NULL;
    Ranges main = {0}, labels = {0};
    Status status = match_features(&inputs, dataset, encoding);
    if (!status) status = match_targets(&targets, dataset, encoding);
    if (!status)
        status = widen_columns(encoding->feature, encoding->features, dataset, inputs, &main);
    if (!status)
        status = widen_columns(encoding->target, encoding->targets, dataset, targets,
                               targets->table == &dataset->main ? &main : &labels);
    free(inputs);
    free(targets);
    free(main.low);
    free(labels.low);
    return status;
}

static bool is_far(const Extent *extent, double value) {
    const double width = extent->high - extent->low;
    return value > extent->high + width || value < extent->low - width;
}

static void count_rows(FarRows *far, const Encoding *encoding, int32_t rows, const Lookup *lookups,
                       const int *suspects, int count) {
    for (int32_t row = 0; count && row < rows; row++)
        for (const int *i = suspects; i < suspects + count; i++) {
            const double value = lookup_value(&lookups[*i], row);
            if (!is_far(&encoding->feature[*i].extent, value)) continue;
            if (!far->rows++) *far = (FarRows){1, *i, value};
            break;
        }
}

Status extent_count_far(FarRows *far, const Encoding *encoding, const Table *table,
                        const Lookup *lookups) {
    int *suspects = NULL, count = 0;
    Ranges numbers = {0};
    Status status = NEW(suspects, encoding->features);
    for (int i = 0; i < encoding->features && !status; i++) {
        const Column *column = &encoding->feature[i];
        Extent found;
        if (!column->extent.known || column->code.scale == 0) continue;
        status = find_extent(&found, &numbers, &lookups[i], column->type);
        if (!status && found.low <= found.high &&
            (is_far(&column->extent, found.low) || is_far(&column->extent, found.high)))
            suspects[count++] = i;
    }
    if (!status) count_rows(far, encoding, table->rows, lookups, suspects, count);
    free(suspects);
    free(numbers.low);
    return status;
}
