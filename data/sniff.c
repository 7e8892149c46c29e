#include "data/sniff.h"

#include "base/grow.h"
#include "data/encoding.h"
#include "data/spelling.h"

enum { MAX_PREAMBLE = 64, BODY_ROWS = 100 };

typedef struct {
    size_t first; /* its first cell */
    int cells, filled;
    int64_t line;
} Record;

typedef struct {
    const char *file;
    char delimiter;
    Words texts;
    int32_t *cell; /* numbers in `texts` */
    Record *record;
    Record open;
    size_t cell_room, record_room;
    int records;
    int width, agreeing; /* the commonest count of cells, and the records that have it */
    Status status;
} Sample;

void start_parser(struct csv_parser *parser, char delimiter) {
    (void)csv_init(parser, CSV_APPEND_NULL);
    csv_set_delim(parser, (unsigned char)delimiter);
    csv_set_blk_size(parser, 1 << 16);
}

/* libcsv leaves the spaces inside quotes, and those that do not break. */
char *trim_cell(char *cell, size_t *length) {
    static const char NO_BREAK[] = "\xC2\xA0";
    char *end = cell + *length;
    while (*cell == ' ' || strncmp(cell, NO_BREAK, 2) == 0) cell += *cell == ' ' ? 1 : 2;
    while (end > cell && (end[-1] == ' ' || (end - cell > 1 && strcmp(end - 2, NO_BREAK) == 0)))
        *(end -= end[-1] == ' ' ? 1 : 2) = 0;
    *length = (size_t)(end - cell);
    return cell;
}

Status check_text(const char *cell, size_t length, const char *file, int64_t line) {
    json_t *string = strlen(cell) == length ? json_stringn(cell, length) : NULL;
    if (!string)
        return fail(STATUS_DATA,
                    "%s:%ld: this is not UTF-8 text, nor an IDX or NPY file; if it is text, name "
                    "its encoding, as in --encoding windows-1252 or --encoding utf-16",
                    file, (long)line);
    json_decref(string);
    return STATUS_OK;
}

static Status add_cell(Sample *sample, char *text, size_t length) {
    Record *open = &sample->open;
    if (length == 0 && sample->delimiter == ' ') return STATUS_OK;
    if (open->cells == MAX_COLUMNS)
        return fail(STATUS_DATA, "%s:%ld: more than %d columns", sample->file, (long)open->line,
                    MAX_COLUMNS);
    text = trim_cell(text, &length);
    TRY(check_text(text, length, sample->file, open->line));
    TRY(GROW(sample->cell, sample->cell_room, open->first + open->cells + 1));
    open->filled += length > 0;
    return words_add(&sample->texts, text, length, 0, &sample->cell[open->first + open->cells++]);
}

static void on_cell(void *text, size_t length, void *context) {
    Sample *sample = context;
    if (!sample->status) sample->status = add_cell(sample, text, length);
}

static void on_record(int terminator, void *context) {
    (void)terminator;
    Sample *sample = context;
    Record *open = &sample->open;
    if (!sample->status)
        sample->status = GROW(sample->record, sample->record_room, sample->records + 1);
    if (sample->status) return;
    sample->record[sample->records++] = *open;
    *open = (Record){.first = open->first + open->cells, .line = open->line};
}

static void sample_free(Sample *sample) {
    words_free(&sample->texts);
    free(sample->cell);
    free(sample->record);
    *sample = (Sample){0};
}

static Status find_width(Sample *sample) {
    int widest = 0;
    for (int i = 0; i < sample->records; i++)
        if (sample->record[i].cells > widest) widest = sample->record[i].cells;
    int *counts = NULL;
    TRY(NEW(counts, widest + 1));
    for (int i = 0; i < sample->records; i++)
        counts[sample->record[i].cells] += sample->record[i].filled > 0;
    for (int width = 1; width <= widest; width++) {
        /* Title lines may outnumber the rows of a very short table. */
        const bool beats_titles = sample->width == 1 && sample->agreeing < MAX_PREAMBLE &&
                                  sample->record[sample->records - 1].cells == width &&
                                  counts[width] > 1;
        if (counts[width] == 0 || (counts[width] < sample->agreeing && !beats_titles)) continue;
        sample->width = width;
        sample->agreeing = counts[width];
    }
    free(counts);
    return STATUS_OK;
}

static Status take_sample(Sample *sample, const Input *input, char delimiter) {
    *sample = (Sample){.file = input->name, .delimiter = delimiter, .open.line = 1};
    struct csv_parser parser;
    start_parser(&parser, delimiter);
    const char *end = input->window.chars + input->window.length;
    for (const char *at = input->window.chars + input->used; at < end && !sample->status;) {
        const char *newline = memchr(at, input->newline, (size_t)(end - at));
        const size_t length = (size_t)((newline ? newline + 1 : end) - at);
        if (csv_parse(&parser, at, length, on_cell, on_record, sample) != length)
            sample->status = out_of_memory(length, 1);
        sample->open.line += newline != NULL;
        at += length;
    }
    if (input->ended) (void)csv_fini(&parser, on_cell, on_record, sample);
    csv_free(&parser);
    return sample->status ? sample->status : find_width(sample);
}

static const char *cell_text(const Sample *sample, int record, int column) {
    const Record *held = &sample->record[record];
    return column < held->cells ? words_text(&sample->texts, sample->cell[held->first + column])
                                : "";
}

static bool is_value(const char *text) {
    double value = 0;
    return parse_number(text, '.', &value) || parse_number(text, ',', &value) ||
           parse_date(text, DATES_DAY_FIRST, &value) || parse_date(text, DATES_MONTH_FIRST, &value);
}

static bool is_word(const char *text) { return !spells_no_number(text) && !is_value(text); }

/* Spaces also occur inside cells, so they separate only a row that is mostly plain numbers. */
static bool spaces_separate(const Sample *sample) {
    int numbers = 0;
    for (int column = 0; column < sample->width; column++) {
        double value = 0;
        const char *end = scan_number(cell_text(sample, sample->records - 1, column), '.', &value);
        numbers += end && *end == 0;
    }
    return 3 * numbers > 2 * sample->width || (numbers > 1 && sample->width > 3);
}

/* The delimiter that gives the most lines one width. The comma loses a tie, for it also occurs in
 * numbers. Without a winner, the file is one column. */
static Status choose_delimiter(Sample *best, const Reader *reader) {
    const Dialect *dialect = &reader->dialect;
    if (dialect->delimiter) return take_sample(best, &reader->input, dialect->delimiter);
    for (const char *delimiter = dialect->decimal == ',' ? "\t;| " : "\t;,| "; *delimiter;
         delimiter++) {
        if (*delimiter == ' ' && best->width > 1) break;
        Sample sample;
        const Status status = take_sample(&sample, &reader->input, *delimiter);
        const bool wins = !status && sample.width > 1 &&
                          (best->width <= 1 || sample.agreeing > best->agreeing) &&
                          (*delimiter != ' ' || spaces_separate(&sample));
        if (wins || (!status && !best->delimiter)) {
            const Sample beaten = *best;
            *best = sample;
            sample = beaten;
        }
        sample_free(&sample);
        TRY(status);
    }
    return STATUS_OK;
}

static Status choose_decimal(Reader *reader, const Sample *sample, int first_record) {
    int commas = 0;
    int points = 0;
    const char *unclear = NULL;
    int64_t line = 0;
    for (int record = first_record; record < sample->records; record++) {
        for (int column = 0; column < sample->record[record].cells; column++) {
            const char *text = cell_text(sample, record, column);
            double value = 0;
            const bool by_point = parse_number(text, '.', &value);
            const bool by_comma = parse_number(text, ',', &value);
            points += by_point && !by_comma;
            commas += by_comma && !by_point && strchr(text, ',');
            if (unclear || !by_point || !by_comma || !strchr(text, ',')) continue;
            unclear = text;
            line = sample->record[record].line;
        }
    }
    reader->dialect.decimal = commas > points ? ',' : '.';
    if (commas || points || sample->delimiter == ',') return STATUS_OK;
    if (reader->model)
        reader->dialect.decimal = reader->model->decimal;
    else if (unclear)
        return fail(STATUS_DATA,
                    "%s:%ld: the comma in '%s' may mark decimals or thousands; say which with "
                    "--decimal , or --decimal .",
                    sample->file, (long)line, unclear);
    return STATUS_OK;
}

/* Marks the columns that hold little but numbers or dates towards the sample's end. */
static void find_value_columns(const Sample *sample, bool *holds_values) {
    const int later_half = sample->records / 2;
    const int first =
        sample->records - BODY_ROWS > later_half ? sample->records - BODY_ROWS : later_half;
    for (int column = 0; column < sample->width; column++) {
        int lead = 0;
        for (int record = first; record < sample->records && abs(lead) < 16; record++) {
            const char *text = cell_text(sample, record, column);
            if (!spells_no_number(text)) lead += is_value(text) ? 1 : -3;
        }
        holds_values[column] = lead > 0;
    }
}

static int words_among_values(const Sample *sample, int record, const bool *holds_values) {
    int words = 0;
    for (int column = 0; column < sample->width; column++)
        words += holds_values[column] && is_word(cell_text(sample, record, column));
    return words;
}

static bool is_title(const Sample *sample, int record) {
    const Record *held = &sample->record[record];
    if (held->filled == 0) return true;
    const char *first = cell_text(sample, record, 0);
    if (sample->width == 1 || !is_word(first)) return false;
    if (held->cells == sample->width) return held->filled == 1 && sample->width > 2;
    return 2 * held->filled <= sample->width || first[0] == '#';
}

/* Among the leading records that are unlike the body, the fullest is the header. Failing one, this
 * is the first row of data. */
static int find_top(const Sample *sample, const bool *holds_values) {
    int top = -1;
    int top_words = 0;
    for (int record = 0; record < sample->records && record < MAX_PREAMBLE; record++) {
        if (is_title(sample, record)) continue;
        const Record *held = &sample->record[record];
        const bool fits = held->cells == sample->width;
        const int words = words_among_values(sample, record, holds_values);
        if (fits && words == 0) return top < 0 ? record : top;
        if (top < 0 || (fits && words >= top_words &&
                        (sample->record[top].cells != sample->width ||
                         held->filled > sample->record[top].filled))) {
            top = record;
            top_words = words;
        }
    }
    return top < 0 ? 0 : top;
}

static bool names_a_model_column(const Sample *sample, int record, const Encoding *model) {
    const char *first = cell_text(sample, record, 0);
    if (is_word(first) && strcasecmp_l(first, model->target->name, c_locale()) == 0) return true;
    for (int i = 0; i < model->features + model->targets; i++) {
        const Column *column =
            i < model->features ? &model->feature[i] : &model->target[i - model->features];
        const int32_t word = words_find(&sample->texts, column->name);
        if (word < 0 || is_value(column->name)) continue;
        for (int at = 0; at < sample->record[record].cells; at++)
            if (sample->cell[sample->record[record].first + at] == word) return true;
    }
    return false;
}

/* A header such as 0,1,2, as pandas writes for an array, or the same numbers as the model's. */
static bool is_numbered_header(const Sample *sample, int record, const Encoding *model) {
    if (model && !model->named) return false;
    for (int i = 0; model && i < model->features; i++)
        if (strcmp(cell_text(sample, record, model->feature[i].position), model->feature[i].name) !=
            0)
            return false;
    for (int column = 0; !model && column < sample->width; column++)
        if (strcmp(cell_text(sample, record, column), number_text(column).chars) != 0) return false;
    return model || sample->width > 2;
}

/* Whether a cell of the record comes again in its column, as a name would not. */
static bool recurs_below(const Sample *sample, int top, bool words_only) {
    for (int column = 0; column < sample->width; column++) {
        const char *text = cell_text(sample, top, column);
        if (words_only ? !is_word(text) : !*text) continue;
        for (int record = top + 1; record < sample->records; record++)
            if (cell_text(sample, record, column) == text) return true;
    }
    return false;
}

static bool guess_header(const Reader *reader, const Sample *sample, int top,
                         const bool *holds_values) {
    const Encoding *model = reader->model;
    /* A labels file may have had a header though the model's data had none. */
    if (model && names_a_model_column(sample, top, model) &&
        (model->named || !recurs_below(sample, top, true)))
        return true;
    int value_columns = 0;
    for (int column = 0; column < sample->width; column++) value_columns += holds_values[column];
    const int words = words_among_values(sample, top, holds_values);
    if (words > 0 && words + sample->width - sample->record[top].filled >= value_columns)
        return true;
    const bool numbered = is_numbered_header(sample, top, model);
    if (model && (numbered || (words == 0 && (!model->named || value_columns > 0))))
        return numbered;
    if (words == 0 && !numbered && value_columns == sample->width) return false;
    const bool recurs = !numbered && recurs_below(sample, top, words > 0);
    const bool header = !recurs && (words > 0 || numbered || value_columns == 0);
    if (!recurs)
        text_add(reader->notes,
                 "%s: it is unclear whether line %ld is a header; it was read as %s (--header %s "
                 "changes that)\n",
                 sample->file, (long)sample->record[top].line, header ? "one" : "data",
                 header ? "no" : "yes");
    return header;
}

/* A nameless column takes its position, and a repeated name gets the position as a suffix. */
static Status take_names(Heading *heading, const Sample *sample, int top) {
    heading->columns = sample->record[top].cells;
    while (heading->columns > 1 && !*cell_text(sample, top, heading->columns - 1)) {
        bool used = false;
        for (int record = top; record < sample->records && !used; record++)
            used = *cell_text(sample, record, heading->columns - 1);
        if (used) break;
        heading->columns--;
    }
    for (int column = 0; column < heading->columns; column++) {
        const char *given = cell_text(sample, top, column);
        if (column == 0 && strncmp(given, "# ", 2) == 0) given += 2; /* as NumPy writes it */
        Text name = {0};
        text_add(&name, "%s", *given ? given : number_text(column + 1).chars);
        while (!name.failed && words_find(&heading->names, name.chars) >= 0)
            text_add(&name, ".%d", column + 1);
        const Status status = name.failed
                                  ? out_of_memory(name.length, 1)
                                  : words_add(&heading->names, name.chars, name.length, 0, NULL);
        text_free(&name);
        TRY(status);
    }
    return STATUS_OK;
}

static Status read_heading(Reader *reader, Heading *heading, const Sample *sample) {
    if (sample->width == 0)
        return fail(STATUS_DATA, "%s: the file %s", sample->file,
                    reader->input.ended ? "has no rows" : "starts with no whole row");
    bool *holds_values = NULL;
    TRY(NEW(holds_values, sample->width));
    find_value_columns(sample, holds_values);
    const int top = find_top(sample, holds_values);
    const Header given = reader->dialect.header;
    const bool header =
        given ? given == HEADER_YES : guess_header(reader, sample, top, holds_values);
    free(holds_values);
    if (top > 0)
        text_add(reader->notes, "%s: the table starts at line %ld; the lines above were skipped\n",
                 sample->file, (long)sample->record[top].line);
    reader->dialect.delimiter = sample->delimiter;
    heading->columns = sample->width;
    heading->skipped = top + header;
    if (header) TRY(take_names(heading, sample, top));
    return reader->dialect.decimal ? STATUS_OK : choose_decimal(reader, sample, heading->skipped);
}

Status sniff(Reader *reader, Heading *heading) {
    Sample sample = {0};
    Status status = choose_delimiter(&sample, reader);
    if (!status) status = read_heading(reader, heading, &sample);
    sample_free(&sample);
    return status;
}
