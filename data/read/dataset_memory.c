/* Data sets from arrays and streams in memory, whole or slice by slice. */
#include "base/grow.h"
#include "base/integers.h"
#include "data/read/memory.h"

static const char INPUTS[] = "the inputs", TARGETS[] = "the targets";

static Status no_rows(const char *name) { return fail(STATUS_DATA, "%s have no rows", name); }

static Status borrow_array(Table *table, const Array *array, int64_t rows) {
    if (rows < 1 || rows > MAX_ROWS)
        return fail(STATUS_USAGE, "a data set has 1 to %d rows, not %ld", MAX_ROWS, (long)rows);
    if (!array->values || array->type > CELL_F64 || array->columns < 1 ||
        array->columns > MAX_COLUMNS)
        return fail(STATUS_USAGE, "%s need values, a known type and 1 to %d columns", table->name,
                    MAX_COLUMNS);
    table->rows = (int32_t)rows;
    table->columns = array->columns;
    table->type = array->type;
    table->cells = (const char *)array->values +
                   (size_t)table->rows_before * array->columns * cell_bytes(array->type);
    return STATUS_OK;
}

static Status take_stream(Table *table, ArrowArrayStream *stream, bool labels,
                          const Source *source) {
    Batches batches;
    Status status = batches_open(&batches, stream, table->name);
    if (!status) status = memory_read_stream(table, &batches, source, labels);
    batches_close(&batches);
    return status || table->rows ? status : no_rows(table->name);
}

/* With no `source`, the tables are arrays and may have no gaps. */
static Status take_table(Table *table, const MemoryTable *from, bool labels, const Source *source) {
    TRY(copy_string(&table->name, labels ? TARGETS : INPUTS));
    if (from->stream) return take_stream(table, from->stream, labels, source);
    TRY(borrow_array(table, &from->array, from->rows));
    if (!source) return table_check_finite(table, 0, 0);
    bool gaps = false;
    TRY(memory_find_gaps(&gaps, table, source));
    return gaps ? memory_copy_array(table, source) : STATUS_OK;
}

static Status take_tables(Dataset *dataset, const MemoryTable *inputs, const MemoryTable *targets,
                          const Source *source) {
    TRY(take_table(&dataset->main, inputs, false, source));
    if (!targets) return STATUS_OK;
    TRY(take_table(&dataset->labels, targets, true, source));
    if (dataset->labels.rows == dataset->main.rows) return STATUS_OK;
    return fail(STATUS_USAGE, "the inputs have %d rows, and the targets %d", dataset->main.rows,
                dataset->labels.rows);
}

static Status start_dataset(Dataset **dataset, const Source *source) {
    TRY(NEW(*dataset, 1));
    if (!source) return STATUS_OK;
    (*dataset)->dates = source->dialect.dates;
    return copy_string(&(*dataset)->missing, source->dialect.missing);
}

static Status finish_dataset(Dataset **dataset, Status status) {
    if (!status) return STATUS_OK;
    dataset_free(*dataset);
    *dataset = NULL;
    return status;
}

Status dataset_from_tables(Dataset **dataset, const MemoryTable *inputs, const MemoryTable *targets,
                           const Source *source) {
    Status status = start_dataset(dataset, source);
    if (!status) status = take_tables(*dataset, inputs, targets, source);
    return finish_dataset(dataset, status);
}

Status dataset_from_arrays(Dataset **dataset, int64_t rows, const Array *inputs,
                           const Array *targets) {
    const MemoryTable x = {NULL, *inputs, rows}, y = {NULL, targets ? *targets : *inputs, rows};
    return dataset_from_tables(dataset, &x, targets ? &y : NULL, NULL);
}

static Status take_slice(Table *table, TableSlice slice, const Source *source) {
    TRY(copy_string(&table->name, INPUTS));
    table->rows_before = slice.first;
    if (slice.batches) return memory_read_held(table, slice.batches, slice.rows, source);
    TRY(borrow_array(table, &slice.table->array, slice.rows));
    return slice.borrowed ? STATUS_OK : memory_copy_array(table, source);
}

Status dataset_from_slice(Dataset **dataset, TableSlice slice, const Source *source) {
    Status status = start_dataset(dataset, source);
    if (!status) (*dataset)->shown = slice.shown;
    if (!status) status = take_slice(&(*dataset)->main, slice, source);
    return finish_dataset(dataset, status);
}

/* `batches` is the slice's, or NULL for an array. */
static Status visit_slices(TableSlice slice, Batches *batches, int more_columns,
                           Status (*visit)(TableSlice, void *), void *context) {
    const int32_t most =
        min_int(rows_at_once(slice.columns, slice.borrowed), rows_at_once(more_columns, false));
    for (;; slice.first += slice.rows) {
        if (batches) TRY(batches_hold(batches, slice.first, most));
        const int64_t end = batches ? batches->end : slice.table->rows;
        slice.rows = (int32_t)min_int64(most, end - slice.first);
        if (!slice.rows) return slice.first ? STATUS_OK : no_rows(INPUTS);
        TRY(visit(slice, context));
    }
}

Status dataset_each_slice(const MemoryTable *table, const Source *source, int more_columns,
                          Status (*visit)(TableSlice, void *), void *context) {
    if (!table->stream) {
        Table whole = {.name = (char *)INPUTS};
        bool gaps = false;
        TRY(borrow_array(&whole, &table->array, table->rows));
        TRY(memory_find_gaps(&gaps, &whole, source));
        const TableSlice slice = {table, .columns = whole.columns, .borrowed = !gaps};
        return visit_slices(slice, NULL, more_columns, visit, context);
    }
    Batches batches;
    Status status = batches_open(&batches, table->stream, INPUTS);
    TableSlice slice = {table, &batches, .columns = (int)batches.schema.n_children};
    if (!status) status = NEW(slice.shown.column, slice.columns);
    if (!status) status = visit_slices(slice, &batches, more_columns, visit, context);
    free(slice.shown.column);
    batches_close(&batches);
    return status;
}
