/* CSV and its relatives, in one pass: numbers are parsed as they come, and every other cell becomes
 * a word of its column. What a column is gets decided later, from all of its cells. */
#include "base/grow.h"
#include "data/encode/encoding.h"
#include "data/read/preview.h"
#include "data/read/skim.h"
#include "data/read/sniff.h"
#include "data/read/spelling.h"

enum {
    MAX_SPELLINGS = 1024,
    MAX_CELL_BYTES = 1 << 24,
    BATCH_BYTES = 1 << 22,
    BATCH_CELLS = 1 << 20,
};

typedef struct {
    Reader *reader;
    struct csv_parser parser;
    Heading heading;
    Words missing; /* the user's own spellings */
    double *codes; /* [code_count]: those that are numbers */
    int code_count;
    bool may_skim, finished;
    Status status;

    Table *table;
    double *cells;
    Line *lines;
    size_t room, line_room;
    size_t written;     /* rows that libcsv has written to, counting an open or dropped one */
    int64_t line;       /* where the open record began */
    int64_t count, end; /* its cells so far, and the same up to its last filled one */
} Delimited;

static bool is_missing_code(const Delimited *file, const char *text) {
    double value = 0;
    if (!file->code_count || !parse_number(text, file->reader->dialect.decimal, &value))
        return false;
    for (int i = 0; i < file->code_count; i++)
        if (file->codes[i] == value) return true;
    return false;
}

static Status read_cell(Delimited *file, const char *text, size_t length, double *cell) {
    const Reader *reader = file->reader;
    ColumnText *column = &file->table->text[file->count];
    const bool gap =
        length == 0 || words_find(&file->missing, text) >= 0 || is_missing_code(file, text);
    /* Most words recur, and looking one up is quicker than finding that it is no number. */
    const bool known = !gap && words_find(&column->words, text) >= 0;
    if (!gap && !known && strlen(text) == length &&
        parse_number(text, reader->dialect.decimal, cell)) {
        const bool dressed = text[strspn(text, "0123456789+-eE")] && !strpbrk(text, ".,");
        if (column->spellings.count == MAX_SPELLINGS || (prints_back(text, length) && !dressed))
            return STATUS_OK;
        return words_add(&column->spellings, text, length, file->line, NULL);
    }
    int32_t word = -1;
    if (gap || (!known && *text && spells_missing(text)))
        column->gaps++;
    else
        TRY(words_add(&column->words, text, length, file->line, &word));
    *cell = cell_of_word(word);
    column->non_numbers++;
    if (word < 0 || column->words.word[word].uses > 1) return STATUS_OK;
    return check_text(text, length, reader->input.name, file->line);
}

static void on_cell(void *text, size_t length, void *context) {
    Delimited *file = context;
    const Table *table = file->table;
    if (file->status || file->heading.skipped) return;
    if (length == 0 && file->reader->dialect.delimiter == ' ') return;
    text = trim_cell(text, &length);
    const size_t first = (size_t)table->rows * (size_t)table->columns;
    if (file->count == 0) file->status = GROW(file->cells, file->room, first + table->columns);
    file->written = (size_t)table->rows + 1;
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
    else /* too few delimiters and nothing else, which is a blank line */
        for (int i = 0; i < file->count; i++) {
            table->text[i].gaps--;
            table->text[i].non_numbers--;
        }
    file->count = file->end = 0;
    file->line = 0;
}

static Status open_quote(const Delimited *file) {
    return fail(STATUS_DATA, "%s:%ld: a quote is never closed, or a cell is longer than %d MiB",
                file->table->name, (long)file->line, MAX_CELL_BYTES >> 20);
}

static Status parse_line(Delimited *file, const Line *line, int64_t number) {
    if (!file->line && strspn(line->text, " \t\r\n") < line->length) file->line = number;
    if (csv_parse(&file->parser, line->text, line->length, on_cell, on_record, file) !=
        line->length)
        return out_of_memory(line->length, 1);
    TRY(file->status);
    return csv_get_buffer_size(&file->parser) > MAX_CELL_BYTES ? open_quote(file) : STATUS_OK;
}

static Status finish(Delimited *file) {
    file->finished = true;
    /* Only now, for a quote inside a cell, as in 5" disk, is common and harmless. */
    (void)csv_set_opts(&file->parser, CSV_APPEND_NULL | CSV_STRICT | CSV_STRICT_FINI);
    return csv_fini(&file->parser, on_cell, on_record, file) == 0 ? file->status : open_quote(file);
}

/* Moves a skimmed row from `slot` to the table's end, and has libcsv read what was left over. */
static Status take_skimmed(Delimited *file, const Line *line, int64_t number, size_t slot) {
    Table *table = file->table;
    const size_t columns = (size_t)table->columns;
    double *cells = file->cells + (size_t)table->rows * columns;
    if (slot != (size_t)table->rows)
        memcpy(cells, file->cells + slot * columns, columns * sizeof *cells);
    for (size_t i = 0; line->skimmed == SKIM_PARTLY && i < columns; i++) {
        if (!isnan(cells[i])) continue;
        const char *text = line->text + word_of_cell(cells[i]);
        const size_t length = skim_cell_end(text, file->reader->dialect.delimiter) - text;
        file->line = number;
        file->count = (int64_t)i;
        if (csv_parse(&file->parser, text, length, on_cell, NULL, file) != length)
            return out_of_memory(length, 1);
        (void)csv_fini(&file->parser, on_cell, NULL, file);
        if (file->count == (int64_t)i) on_cell("", 0, file);
        TRY(file->status);
    }
    file->line = file->count = file->end = 0;
    table->rows++;
    return STATUS_OK;
}

static Status read_batch(Delimited *file, int32_t most) {
    Input *input = &file->reader->input;
    const Table *table = file->table;
    /* A quoted cell may still be open from the last batch, and its row must not be skimmed over. */
    const size_t first_slot = (size_t)table->rows + (file->written > (size_t)table->rows);
    const int64_t first_number = input->line + 1;
    const int fitting = BATCH_CELLS / table->columns;
    const int wanted = (int)fmax(1, fmin(most - table->rows, fitting));
    TRY(input_hold(input, BATCH_BYTES));
    int count = 0;
    for (size_t end = 1; count < wanted && (count == 0 || input->used < end); count++) {
        TRY(GROW(file->lines, file->line_room, count + 1));
        Line *line = &file->lines[count];
        *line = (Line){0};
        TRY(input_line(input, &line->text, &line->length));
        if (line->length == 0) return finish(file);
        if (count == 0) end = input_lines_end(input);
    }
    TRY(GROW(file->cells, file->room, (first_slot + count) * table->columns));
    if (file->may_skim)
        skim_lines(file->lines, count, file->cells + first_slot * table->columns, table->columns,
                   &file->reader->dialect, file->reader->threads);
    for (int i = 0; i < count; i++) {
        const Line *line = &file->lines[i];
        /* A line inside a quoted cell only looks like a row. */
        const bool skimmed = line->skimmed && !file->line && !file->heading.skipped &&
                             file->written <= first_slot + i && table->rows < MAX_ROWS;
        TRY(skimmed ? take_skimmed(file, line, first_number + i, first_slot + i)
                    : parse_line(file, line, first_number + i));
    }
    return STATUS_OK;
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
    while (!file->finished && (table->rows < most || file->line)) TRY(read_batch(file, most));
    table_take_cells(table, file->cells);
    file->cells = NULL;
    file->room = file->written = 0;
    return STATUS_OK;
}

static void close_file(void *state) {
    Delimited *file = state;
    csv_free(&file->parser);
    words_free(&file->heading.names);
    words_free(&file->missing);
    free(file->codes);
    free(file->cells);
    free(file->lines);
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
    TRY(words_add_list(&file->missing, reader->dialect.missing));
    TRY(NEW(file->codes, file->missing.count + 1));
    for (int32_t i = 0; i < file->missing.count; i++)
        file->code_count +=
            parse_number(words_text(&file->missing, i), '.', &file->codes[file->code_count]);
    /* The fast lane would take a delimiter, or a number that means "missing", for a value. */
    file->may_skim = !strchr("0123456789+-.eE", reader->dialect.delimiter) &&
                     reader->dialect.delimiter != reader->dialect.decimal && file->code_count == 0;
    return STATUS_OK;
}
