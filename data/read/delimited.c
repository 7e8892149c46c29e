/* CSV and its relatives, in one pass: numbers are parsed as they come, and every other cell becomes
 * a word of its column. What a column is gets decided later, from all of its cells. */
#include "base/grow.h"
#include "data/read/cells.h"
#include "data/read/skim.h"
#include "data/read/sniff.h"
#include "data/read/splitter.h"

enum {
    MAX_CELL_BYTES = 1 << 24,
    BATCH_BYTES = 1 << 22,
    BATCH_CELLS = 1 << 20,
};

typedef struct {
    Reader *reader;
    Splitter splitter;
    Heading heading;
    Text header;    /* its line, to tell its copies by; empty if they are data */
    int64_t copies; /* of the header, that were skipped */
    CellReader rules;
    bool finished;
    Status status;

    Table *table;
    double *cells;
    CellForm *forms;
    Line *lines;
    size_t room, form_room, line_room;
    size_t written;     /* rows that the splitter has written to, counting an open or dropped one */
    int64_t line;       /* where the open record began; 0 between records */
    int64_t count, end; /* its cells so far, and the same up to its last filled one */
} Delimited;

static Status reserve_rows(Delimited *file, size_t rows) {
    TRY(GROW(file->cells, file->room, rows * file->table->columns));
    return GROW(file->forms, file->form_room, rows * file->table->columns);
}

/* Into column `index` of the row at the table's end. */
static Status read_cell(Delimited *file, SplitCell cell, int index) {
    const size_t at = (size_t)file->table->rows * file->table->columns + index;
    TRY(cell_read(&file->cells[at], &file->forms[at], &file->rules, file->table, index, cell,
                  file->line));
    file->reader->dialect.decimal = file->heading.decimal.mark;
    return STATUS_OK;
}

static void on_cell(void *context, SplitCell cell) {
    Delimited *file = context;
    if (file->status || file->heading.skipped) return;
    file->written = (size_t)file->table->rows + 1;
    if (file->count == 0) file->status = reserve_rows(file, file->written);
    if (!file->status && file->count < file->table->columns)
        file->status = read_cell(file, cell, (int)file->count);
    file->count++;
    if (cell.length > 0) file->end = file->count;
}

static void on_record(void *context) {
    Delimited *file = context;
    Table *table = file->table;
    if (file->status) return;
    if (file->heading.skipped)
        file->heading.skipped--;
    else if (table->rows == MAX_ROWS)
        file->status = fail(STATUS_DATA, "%s: more than %d rows", table->name, MAX_ROWS);
    else if (file->count >= table->columns && file->end <= table->columns)
        file->status = table_count_row(table, file->line ? file->line : file->reader->input.line);
    else if (file->end > 0)
        file->status =
            fail(STATUS_DATA, "%s:%ld: %ld cell%s, but the table has %d column%s", table->name,
                 (long)file->line, (long)file->count, file->count == 1 ? "" : "s", table->columns,
                 table->columns == 1 ? "" : "s");
    else /* Too few delimiters and nothing else make a blank line, so take its cells back. */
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

/* The headers of joined files may differ in these, and in a byte order mark. */
static bool is_quote_or_line_end(char c) { return c == '"' || c == '\r' || c == '\n'; }

static bool repeats_header(const Delimited *file, const Line *line) {
    if (!file->header.length || file->line) return false;
    const char *header = file->header.chars + byte_order_mark_length(file->header.chars);
    const char *end = line->text + line->length;
    for (const char *at = line->text + byte_order_mark_length(line->text);; at++, header++) {
        while (is_quote_or_line_end(*header)) header++;
        while (at < end && is_quote_or_line_end(*at)) at++;
        if (at == end || !*header || *at != *header) return at == end && !*header;
    }
}

static Status skip_header_copy(Delimited *file, int64_t number) {
    if (file->heading.copy == COPY_IS_UNCLEAR)
        return fail(STATUS_DATA,
                    "%s:%ld: this line repeats the first one; say whether both are headers with "
                    "--header yes or --header no",
                    file->table->name, (long)number);
    if (file->copies++ == 0)
        text_add(file->reader->notes, "%s:%ld: skipped this and any later copy of the header\n",
                 file->table->name, (long)number);
    return STATUS_OK;
}

static Status parse_line(Delimited *file, const Line *line, int64_t number) {
    Heading *heading = &file->heading;
    const bool starts = !file->line;
    const bool blank = strspn(line->text, " \t\r\n") >= line->length;
    if (starts && blank && heading->columns == 1 && !heading->skipped && file->reader->blank_rows) {
        on_cell(file, (SplitCell){.text = ""});
        on_record(file);
        return file->status;
    }
    if (starts && !blank) file->line = number;
    const bool may_be_header = starts && heading->skipped == 1 && heading->copy != COPY_IS_DATA;
    TRY(splitter_feed(&file->splitter, line->text, line->length));
    TRY(file->status);
    if (may_be_header && !heading->skipped && !blank)
        TRY(keep_text(&file->header, line->text, line->length));
    return csv_get_buffer_size(&file->splitter.parser) > MAX_CELL_BYTES ? open_quote(file)
                                                                        : STATUS_OK;
}

static Status finish(Delimited *file) {
    file->finished = true;
    return splitter_finish(&file->splitter, true) ? file->status : open_quote(file);
}

/* Moves a skimmed row from `slot` to the table's end, and reads the cells that were left. */
static Status take_skimmed(Delimited *file, const Line *line, int64_t number, size_t slot) {
    Table *table = file->table;
    const size_t columns = (size_t)table->columns;
    double *cells = file->cells + (size_t)table->rows * columns;
    if (slot != (size_t)table->rows) {
        memcpy(cells, file->cells + slot * columns, columns * sizeof *cells);
        memcpy(file->forms + (size_t)table->rows * columns, file->forms + slot * columns, columns);
    }
    file->line = number;
    for (int i = 0; line->skimmed == SKIM_PARTLY && i < table->columns; i++) {
        if (!isnan(cells[i])) continue;
        const char *text = line->text + word_of_cell(cells[i]);
        const size_t length = skim_cell_end(text, file->reader->dialect.delimiter) - text;
        SplitCell cell;
        TRY(splitter_simple_cell(&file->splitter, text, length, &cell));
        TRY(read_cell(file, cell, i));
    }
    file->line = 0;
    return table_count_row(table, number);
}

/* Whether the row that was skimmed into `slot` can be taken as it is. */
static bool skim_holds(const Delimited *file, size_t slot) {
    const Table *table = file->table;
    /* A line inside a quoted cell only looks like a row, and a line that held several records has
     * written over the next slots. */
    if (file->line || file->heading.skipped || file->written > slot || table->rows == MAX_ROWS)
        return false;
    if (!decimal_wants_evidence(&file->heading.decimal)) return true;
    const CellForm *forms = file->forms + slot * table->columns;
    CellForm all = 0;
#pragma omp simd reduction(| : all)
    for (int i = 0; i < table->columns; i++) all |= forms[i];
    return !(all & FORM_PLACES);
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
    TRY(reserve_rows(file, first_slot + count));
    const Dialect *dialect = &file->reader->dialect;
    const char decimal = dialect->decimal;
    const size_t first = first_slot * table->columns;
    /* Skimming would take a delimiter, or a number that means "missing", for a value. */
    if (!strchr("0123456789+-.eE", dialect->delimiter) && dialect->delimiter != decimal &&
        !file->rules.code_count)
        skim_lines(file->lines, count, file->cells + first, file->forms + first, table->columns,
                   dialect, file->reader->threads);
    for (int i = 0; i < count; i++) {
        const Line *line = &file->lines[i];
        if (repeats_header(file, line))
            TRY(skip_header_copy(file, first_number + i));
        else if (line->skimmed && dialect->decimal == decimal && skim_holds(file, first_slot + i))
            TRY(take_skimmed(file, line, first_number + i, first_slot + i));
        else
            TRY(parse_line(file, line, first_number + i));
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
    table->forms = file->forms;
    table->decimal = reader->dialect.decimal;
    file->cells = NULL;
    file->forms = NULL;
    file->room = file->form_room = file->written = 0;
    return decimal_check(&file->heading.decimal, table->name);
}

static void close_file(void *state) {
    Delimited *file = state;
    splitter_free(&file->splitter);
    heading_free(&file->heading);
    text_free(&file->header);
    cell_reader_free(&file->rules);
    free(file->forms);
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
    reader->dialect.decimal = file->heading.decimal.mark;
    file->splitter = (Splitter){on_cell, on_record, .context = file};
    splitter_start(&file->splitter, reader->dialect.delimiter);
    reader->columns = file->heading.columns;
    file->rules = (CellReader){.decimal = &file->heading.decimal, .used = file->heading.used};
    return cell_reader_open(&file->rules, &reader->dialect, reader->model);
}
