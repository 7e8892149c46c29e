#include "data/read/memory.h"

#include "base/grow.h"
#include "base/integers.h"
#include "data/read/cells.h"

/* Columns become rows in blocks, which stay in the cache until each column has had its turn. */
enum { BLOCK_ROWS = 256, THREAD_BLOCK_CELLS = 1 << 17 };

typedef struct {
    Table *table;
    DecimalGuess decimal;
    CellReader rules;
    bool quoted;
    int threads;
    ArrowType *types; /* [columns] */
    double *cells;
    size_t room, form_room;
    Text copy;

    const ArrowArray *batch;
    bool *pending; /* [blocks, columns]: what the threads have left to read cell by cell */
    size_t pending_room;
} Builder;

static Status builder_open(Builder *builder, Table *table, const Source *source) {
    const char mark = source->dialect.decimal == ',' ? ',' : '.';
    *builder = (Builder){table, {mark, .settled = true}, .threads = source->threads};
    builder->rules.decimal = &builder->decimal;
    return cell_reader_open(&builder->rules, &source->dialect, source->model);
}

/* Gives the table the cells, if there are any, and passes on a failed `status`. */
static Status builder_close(Builder *builder, Status status) {
    Table *table = builder->table;
    if (builder->cells) {
        table_take_cells(table, builder->cells);
        table->type = CELL_F64;
        table->decimal = builder->decimal.mark;
    }
    cell_reader_free(&builder->rules);
    text_free(&builder->copy);
    free(builder->types);
    free(builder->pending);
    return status ? status : table_keep_dates(table, builder->threads);
}

static Status reserve_rows(Builder *builder, size_t rows) {
    Table *table = builder->table;
    TRY(GROW(builder->cells, builder->room, rows * table->columns));
    return GROW(table->forms, builder->form_room, rows * table->columns);
}

/* For a number within range, or NaN. Returns whether the cell is missing. */
static inline bool put_number(double *cell, CellForm *form, const CellReader *rules, double value) {
    const bool missing = isnan(value) || is_missing_code(rules, value);
    *cell = missing ? cell_of_word(-1) : value + 0.0; /* the sum turns -0 into 0 */
    *form = missing ? FORM_NONE : FORM_FLOAT;
    return missing;
}

static Status put_cell(Builder *builder, int32_t row, int column, double number, const char *text,
                       size_t length) {
    Table *table = builder->table;
    const size_t at = (size_t)row * table->columns + column;
    NumberText spelled;
    if (!text && fabs(number) > MAX_MAGNITUDE) { /* a word, as in a file, and refused as one */
        spelled = number_text(number);
        length = strlen(text = spelled.chars);
    }
    if (!text) {
        const bool missing =
            put_number(&builder->cells[at], &table->forms[at], &builder->rules, number);
        table->text[column].gaps += missing;
        table->text[column].non_numbers += missing;
        return STATUS_OK;
    }
    SplitCell cell;
    TRY(copy_cell(&cell, &builder->copy, text, length, builder->quoted));
    return cell_read(&builder->cells[at], &table->forms[at], &builder->rules, table, column, cell,
                     table->rows_before + row + 1);
}

/* Whether each is a number below the limit, and so none a gap. */
WIDE static bool are_plain(const double *values, int count, double limit) {
    int64_t strays = 0;
#pragma omp simd reduction(| : strays)
    for (int i = 0; i < count; i++) strays |= fabs(values[i]) < limit ? 0 : -1;
    return !strays;
}

static Status copy_array(Builder *builder) {
    Table *table = builder->table;
    TRY(NEW(table->text, table->columns));
    TRY(reserve_rows(builder, (size_t)table->rows));
    memset(table->forms, FORM_FLOAT, (size_t)table->rows * table->columns);
    for (int32_t row = 0; row < table->rows; row++) {
        double *cells = builder->cells + (size_t)row * table->columns;
        table_read(table, row, 0, table->columns, cells);
        if (builder->rules.code_count || !are_plain(cells, table->columns, MAX_MAGNITUDE)) {
            for (int i = 0; i < table->columns; i++)
                TRY(put_cell(builder, row, i, cells[i], NULL, 0));
            continue;
        }
#pragma omp simd
        for (int i = 0; i < table->columns; i++) cells[i] += 0.0;
    }
    return STATUS_OK;
}

Status memory_find_gaps(bool *found, const Table *table, const Source *source) {
    CellReader rules = {0};
    const Status status = cell_reader_open(&rules, &source->dialect, source->model);
    *found = rules.code_count || table_check_finite(table, 0, source->threads);
    cell_reader_free(&rules);
    return status;
}

Status memory_copy_array(Table *table, const Source *source) {
    Builder builder;
    Status status = builder_open(&builder, table, source);
    if (!status) status = copy_array(&builder);
    return builder_close(&builder, status);
}

/* As in a file's header, a column with no name takes its number, unless none has a name. */
static Status read_names(Builder *builder, const ArrowSchema *schema) {
    Table *table = builder->table;
    bool named = false;
    for (int i = 0; i < table->columns; i++)
        named |= schema->children[i]->name && *schema->children[i]->name;
    for (int i = 0; named && i < table->columns; i++) {
        const char *given = schema->children[i]->name;
        NumberText number;
        if (!given || !given[strspn(given, " ")]) {
            number = number_text(i + 1);
            given = number.chars;
        }
        SplitCell name;
        TRY(copy_cell(&name, &builder->copy, given, strlen(given), false));
        TRY(check_text(name, table->name, 0));
        TRY(words_add(&table->names, name.text, name.length, 0, NULL));
        if (table->names.count <= i)
            return fail(STATUS_DATA, "%s: two columns are named '%.60s'", table->name, name.text);
    }
    return table_fold_names(table);
}

static Status read_schema(Builder *builder, const ArrowSchema *schema) {
    Table *table = builder->table;
    table->columns = (int)schema->n_children;
    TRY(NEW(table->text, table->columns));
    TRY(NEW(builder->types, table->columns));
    TRY(read_names(builder, schema));
    for (int i = 0; i < table->columns; i++) {
        const ArrowSchema *child = schema->children[i];
        if (!arrow_type(&builder->types[i], child))
            return fail(STATUS_DATA,
                        "%s: column %.60s holds no numbers, words, booleans, dates or times (its "
                        "Arrow format is '%.20s'); convert it or drop it",
                        table->name,
                        table->names.count ? words_text(&table->names, i)
                                           : number_text(i + 1).chars,
                        (child->dictionary ? child->dictionary : child)->format);
        table->text[i].categorical = builder->types[i].encoded && !builder->quoted;
    }
    return STATUS_OK;
}

static int block_rows(const Builder *builder, int64_t first) {
    const int64_t left = builder->batch->length - first;
    return left < BLOCK_ROWS ? (int)left : BLOCK_ROWS;
}

/* Any thread may call this. It returns false, having done nothing, if a cell needs its text.
 * The forms start as FORM_FLOAT. */
static bool put_numbers(const Builder *builder, int64_t first, int column) {
    Table *table = builder->table;
    const ArrowType *type = &builder->types[column];
    if (type->kind != ARROW_NUMBER || type->encoded) return false;
    const int rows = block_rows(builder, first);
    double values[BLOCK_ROWS];
    arrow_numbers(values, type, builder->batch->children[column], builder->batch->offset + first,
                  rows);
    /* Copies, since a byte that is written could be any of these for all that the compiler knows.
     */
    const CellReader rules = builder->rules;
    const size_t columns = (size_t)table->columns, at = (table->rows + first) * columns + column;
    double *cells = builder->cells + at;
    CellForm *forms = table->forms + at;
    const double limit = type->stored < CELL_F16 ? ARROW_LONG_INTEGER : MAX_MAGNITUDE;
    if (!rules.code_count && are_plain(values, rows, limit)) {
#pragma GCC unroll 4
        for (size_t i = 0; i < (size_t)rows; i++) cells[i * columns] = values[i] + 0.0;
        return true;
    }
    for (int i = 0; i < rows; i++)
        if (fabs(values[i]) >= limit) return false;
    int32_t gaps = 0;
    for (size_t i = 0; i < (size_t)rows; i++)
        gaps += put_number(&cells[i * columns], &forms[i * columns], &rules, values[i]);
    if (!gaps) return true;
#pragma omp atomic
    table->text[column].gaps += gaps;
#pragma omp atomic
    table->text[column].non_numbers += gaps;
    return true;
}

static Status put_cells(Builder *builder, int64_t first, int column) {
    const Table *table = builder->table;
    const ArrowArray *batch = builder->batch;
    ColumnText *text = &table->text[column];
    /* Timestamps seldom recur, and are words unless the user lists one as missing. */
    const bool all_words =
        builder->types[column].kind == ARROW_TIMESTAMP && !builder->rules.missing.count;
    for (int64_t row = first; row < first + block_rows(builder, first); row++) {
        const int64_t line = table->rows_before + table->rows + row + 1;
        ArrowCell cell;
        if (!arrow_cell(&cell, &builder->types[column], batch->children[column],
                        batch->offset + row))
            return fail(STATUS_DATA, "%s: row %ld, column %d lies outside its dictionary",
                        table->name, (long)line, column + 1);
        const size_t at = (size_t)(table->rows + row) * table->columns + column;
        if (cell.text && all_words) {
            int32_t word = 0;
            TRY(words_add(&text->words, cell.text, cell.length, line, &word));
            cell_put_word(&builder->cells[at], &table->forms[at], text, word);
        } else if (!cell.text || !cell_read_known(&builder->cells[at], &table->forms[at], text,
                                                  cell.text, cell.length)) {
            TRY(put_cell(builder, (int32_t)(table->rows + row), column, cell.number, cell.text,
                         cell.length));
        }
    }
    return STATUS_OK;
}

/* Threads share the plain numbers. Words are numbered as they come, so one thread takes the rest.
 */
static Status read_batch(Builder *builder, const ArrowArray *batch) {
    Table *table = builder->table;
    for (int i = 0; i < table->columns; i++)
        if (!arrow_fits(&builder->types[i], batch->children[i], batch->offset + batch->length))
            return fail(STATUS_DATA, "%s: a batch does not fit its schema", table->name);
    const size_t columns = (size_t)table->columns, rows = (size_t)batch->length;
    const size_t parts = (rows + BLOCK_ROWS - 1) / BLOCK_ROWS * columns;
    TRY(reserve_rows(builder, (size_t)table->rows + rows));
    TRY(GROW(builder->pending, builder->pending_room, parts));
    builder->batch = batch;
#pragma omp parallel for schedule(static)                                                          \
    num_threads(useful_threads(builder->threads, rows *columns, THREAD_BLOCK_CELLS))
    for (size_t first = 0; first < rows; first += BLOCK_ROWS) {
        memset(table->forms + (table->rows + first) * columns, FORM_FLOAT,
               block_rows(builder, (int64_t)first) * columns);
        for (size_t i = 0; i < columns; i++)
            builder->pending[first / BLOCK_ROWS * columns + i] =
                !put_numbers(builder, (int64_t)first, (int)i);
    }
    for (size_t i = 0; i < parts; i++)
        if (builder->pending[i])
            TRY(put_cells(builder, (int64_t)(i / columns) * BLOCK_ROWS, (int)(i % columns)));
    table->rows += (int32_t)rows;
    return STATUS_OK;
}

/* Appends the rows from `first` to `end` of the stream, which must be held. */
static Status read_held(Builder *builder, const Batches *batches, int64_t first, int64_t end) {
    int64_t start = batches->first;
    for (size_t i = 0; i < batches->count && start < end; start += batches->held[i++].length) {
        ArrowArray part = batches->held[i];
        const int64_t skipped = max_int64(first - start, 0);
        part.offset += skipped;
        part.length = min_int64(part.length, end - start) - skipped;
        if (part.length > 0) TRY(read_batch(builder, &part));
    }
    return STATUS_OK;
}

Status memory_read_held(Table *table, const Batches *batches, int32_t rows, const Source *source) {
    Builder builder;
    Status status = builder_open(&builder, table, source);
    if (!status) status = read_schema(&builder, &batches->schema);
    if (!status) status = reserve_rows(&builder, (size_t)rows);
    if (!status)
        status = read_held(&builder, batches, table->rows_before, table->rows_before + rows);
    return builder_close(&builder, status);
}

static Status read_stream(Builder *builder, Batches *batches) {
    const Table *table = builder->table;
    TRY(read_schema(builder, &batches->schema));
    while (!batches->ended) {
        TRY(batches_hold(batches, table->rows, 1));
        TRY(read_held(builder, batches, table->rows, batches->end));
    }
    return STATUS_OK;
}

Status memory_read_stream(Table *table, Batches *batches, const Source *source, bool labels) {
    Builder builder;
    Status status = builder_open(&builder, table, source);
    builder.quoted = labels;
    if (!status) status = read_stream(&builder, batches);
    return builder_close(&builder, status);
}
