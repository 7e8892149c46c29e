/* CSV and its relatives, in one pass: numbers are parsed as they come, and every other cell becomes
 * a word of its column. What a column is gets decided later, from all of its cells. */
#include "base/grow.h"
#include "data/encoding.h"
#include "data/sniff.h"
#include "data/spelling.h"

enum { MAX_SPELLINGS = 1024, MAX_CELL_BYTES = 1 << 24 };

typedef struct {
    Reader *reader;
    struct csv_parser parser;
    Heading heading;
    Words missing; /* the user's own spellings */
    bool finished;
    Status status;

    Table *table;
    double *cells;
    size_t room;
    int64_t line;       /* where the open record began */
    int64_t count, end; /* its cells so far, and the same up to its last filled one */
} Delimited;

static bool prints_back(const char *text, size_t length) {
    const bool plain = (text[0] >= '1' && text[0] <= '9') || text[0] == '-' || text[0] == '+';
    return length == 1 ||
           (plain && length <= 15 && text[length - 1] <= '9' && text[length - 1] >= '0');
}

static Status read_cell(Delimited *file, const char *text, size_t length, double *cell) {
    const Reader *reader = file->reader;
    *cell = cell_of_word(-1);
    if (length == 0 || (file->missing.count && words_find(&file->missing, text) >= 0))
        return STATUS_OK;
    ColumnText *column = &file->table->text[file->count];
    double number = 0;
    if (scan_number(text, reader->dialect.decimal, &number) == text + length ||
        (strlen(text) == length && parse_number(text, reader->dialect.decimal, &number))) {
        *cell = number;
        if (text[1] == '.' || prints_back(text, length) ||
            column->spellings.count == MAX_SPELLINGS || strpbrk(text, ".,"))
            return STATUS_OK;
        return words_add(&column->spellings, text, length, file->line, NULL);
    }
    if (*text && spells_missing(text)) return STATUS_OK;
    int32_t word = 0;
    TRY(words_add(&column->words, text, length, file->line, &word));
    *cell = cell_of_word(word);
    if (column->words.word[word].uses > 1) return STATUS_OK;
    return check_text(text, length, reader->input.name, file->line);
}

static void on_cell(void *text, size_t length, void *context) {
    Delimited *file = context;
    const Table *table = file->table;
    if (file->status || file->heading.skipped) return;
    if (length == 0 && file->reader->dialect.delimiter == ' ') return;
    const size_t first = (size_t)table->rows * (size_t)table->columns;
    if (file->count == 0) file->status = GROW(file->cells, file->room, first + table->columns);
    if (!file->status && file->count < table->columns)
        file->status = read_cell(file, text, length, &file->cells[first + file->count]);
    file->count++;
    if (length > 0) file->end = file->count;
}

static void on_record(int terminator, void *context) {
    (void)terminator;
    Delimited *file = context;
    Table *table = file->table;
    if (file->status) return;
    if (file->heading.skipped)
        file->heading.skipped--;
    else if (table->rows == MAX_ROWS)
        file->status = fail(STATUS_DATA, "%s: more than %d rows", table->name, MAX_ROWS);
    else if (file->count >= table->columns && file->end <= table->columns)
        table->rows++;
    else if (file->end > 0)
        file->status =
            fail(STATUS_DATA, "%s:%ld: %ld cell%s, but the table has %d column%s", table->name,
                 (long)file->line, (long)file->count, file->count == 1 ? "" : "s", table->columns,
                 table->columns == 1 ? "" : "s");
    file->count = file->end = 0;
    file->line = 0;
}

static Status open_quote(const Delimited *file) {
    return fail(STATUS_DATA, "%s:%ld: a quote is never closed, or a cell is longer than %d MiB",
                file->table->name, (long)file->line, MAX_CELL_BYTES >> 20);
}

static Status read_line(Delimited *file) {
    Input *input = &file->reader->input;
    const char *line = NULL;
    size_t length = 0;
    TRY(input_line(input, &line, &length));
    if (!file->line && strspn(line, " \t\r\n") < length) file->line = input->line;
    if (length == 0) {
        file->finished = true;
        /* Only now, for a quote inside a cell, as in 5" disk, is common and harmless. */
        (void)csv_set_opts(&file->parser, CSV_APPEND_NULL | CSV_STRICT | CSV_STRICT_FINI);
        if (csv_fini(&file->parser, on_cell, on_record, file) != 0) return open_quote(file);
    } else if (csv_parse(&file->parser, line, length, on_cell, on_record, file) != length) {
        return out_of_memory(length, 1);
    }
    TRY(file->status);
    return csv_get_buffer_size(&file->parser) > MAX_CELL_BYTES ? open_quote(file) : STATUS_OK;
}

static Status read_rows(Reader *reader, Table *table, Table *labels, int32_t most) {
    (void)labels;
    Delimited *file = reader->state;
    table->type = CELL_F64;
    table->columns = reader->columns;
    TRY(NEW(table->text, table->columns));
    for (int32_t i = 0; i < file->heading.names.count; i++) {
        const char *name = words_text(&file->heading.names, i);
        TRY(words_add(&table->names, name, strlen(name), 0, NULL));
    }
    file->table = table;
    while (!file->finished && (table->rows < most || file->line)) TRY(read_line(file));
    table_take_cells(table, file->cells);
    file->cells = NULL;
    file->room = 0;
    return STATUS_OK;
}

static void close_file(void *state) {
    Delimited *file = state;
    csv_free(&file->parser);
    words_free(&file->heading.names);
    words_free(&file->missing);
    free(file->cells);
    free(file);
}

Status delimited_open(Reader *reader) {
    Delimited *file = NULL;
    TRY(NEW(file, 1));
    file->reader = reader;
    reader->state = file;
    reader->close = close_file;
    reader->read = read_rows;
    TRY(sniff(reader, &file->heading));
    start_parser(&file->parser, reader->dialect.delimiter);
    reader->columns = file->heading.columns;
    if (reader->model) TRY(words_add_list(&file->missing, reader->model->missing));
    return words_add_list(&file->missing, reader->dialect.missing);
}
