#include "data/read/sniff.h"

#include "base/grow.h"
#include "data/encode/encoding.h"
#include "data/read/preview.h"
#include "data/read/spelling.h"

enum { BODY_ROWS = 100 };

static bool is_value(const char *text) {
    double value = 0;
    return parse_number(text, '.', &value) || parse_number(text, ',', &value) ||
           parse_date(text, DATES_DAY_FIRST, &value) || parse_date(text, DATES_MONTH_FIRST, &value);
}

static bool is_word(const char *text) { return !spells_no_number(text) && !is_value(text); }

/* Spaces also occur inside cells, so they separate only a row that is mostly plain numbers. */
static bool spaces_separate(const Preview *preview) {
    int numbers = 0;
    for (int column = 0; column < preview->width; column++) {
        double value = 0;
        const char *end =
            scan_number(cell_text(preview, preview->records - 1, column), '.', &value);
        numbers += end && *end == 0;
    }
    return 3 * numbers > 2 * preview->width || (numbers > 1 && preview->width > 3);
}

/* The delimiter that gives the most lines one width. The comma loses a tie, for it also occurs in
 * numbers. Without a winner, the file is one column. */
static Status choose_delimiter(Preview *best, const Reader *reader) {
    const Dialect *dialect = &reader->dialect;
    if (dialect->delimiter) return preview_take(best, &reader->input, dialect->delimiter);
    for (const char *delimiter = dialect->decimal == ',' ? "\t;| " : "\t;,| "; *delimiter;
         delimiter++) {
        if (*delimiter == ' ' && best->width > 1) break;
        Preview preview;
        const Status status = preview_take(&preview, &reader->input, *delimiter);
        const bool wins = !status && preview.width > 1 &&
                          (best->width <= 1 || preview.agreeing > best->agreeing) &&
                          (*delimiter != ' ' || spaces_separate(&preview));
        if (wins || (!status && !best->delimiter)) {
            const Preview beaten = *best;
            *best = preview;
            preview = beaten;
        }
        preview_free(&preview);
        TRY(status);
    }
    return STATUS_OK;
}

static const Column *model_column(const Encoding *model, int index) {
    return index < model->features ? &model->feature[index]
                                   : &model->target[index - model->features];
}

/* What the numbers say about the decimal mark. The pairs are for a point, then a comma. */
typedef struct {
    int votes[2];
    const char *unclear[2]; /* the first cell whose mark may also group thousands */
    int64_t line[2];
} Marks;

static void count_marks(Marks *marks, const Preview *preview, int first_record, int column) {
    for (int record = first_record; record < preview->records; record++) {
        const char *text = cell_text(preview, record, column);
        if (!strpbrk(text, ".,")) continue;
        const bool comma = strchr(text, ',');
        const bool by_point = parse_number(text, '.', &(double){0});
        const bool by_comma = parse_number(text, ',', &(double){0});
        marks->votes[0] += by_point && !by_comma;
        marks->votes[1] += by_comma && !by_point && comma;
        if (!by_point || !by_comma || marks->unclear[comma]) continue;
        marks->unclear[comma] = text;
        marks->line[comma] = preview->record[record].line;
    }
}

/* Only the columns that a model reads have a say, where it is plain which those are. */
static Marks find_marks(const Preview *preview, const Heading *heading, const Encoding *model) {
    Marks marks = {0};
    int found = 0;
    for (int i = 0; model && i < model->features + model->targets; i++) {
        const Column *column = model_column(model, i);
        int index = heading->columns == model->file_columns ? column->position : -1;
        if (heading->names.count && model->named) index = words_find(&heading->names, column->name);
        if (index < 0 || index >= heading->columns) continue;
        count_marks(&marks, preview, heading->skipped, index);
        found++;
    }
    for (int column = 0; !found && column < heading->columns; column++)
        count_marks(&marks, preview, heading->skipped, column);
    return marks;
}

static Status choose_decimal(Reader *reader, const Preview *preview, const Heading *heading) {
    const Marks marks = find_marks(preview, heading, reader->model);
    const char delimiter = preview->delimiter;
    reader->dialect.decimal = marks.votes[1] > marks.votes[0] ? ',' : '.';
    if (marks.votes[0] || marks.votes[1]) return STATUS_OK;
    /* Semicolons go with decimal commas, and commas with points. */
    bool doubted[2] = {delimiter == ';', delimiter != ','};
    if (reader->model) {
        reader->dialect.decimal = reader->model->decimal;
        doubted[0] = delimiter == ',' && reader->model->decimal == ',';
        doubted[1] = delimiter == ';' && reader->model->decimal != ',';
    }
    for (int i = 0; i < 2; i++)
        if (doubted[i] && marks.unclear[i])
            return fail(STATUS_DATA,
                        "%s:%ld: the %s in '%s' may mark decimals or thousands; say which is the "
                        "decimal mark with --decimal , or --decimal .",
                        preview->file, (long)marks.line[i], i ? "comma" : "point",
                        marks.unclear[i]);
    return STATUS_OK;
}

/* Marks the columns that hold little but numbers or dates towards the preview's end. */
static void find_value_columns(const Preview *preview, bool *holds_values) {
    const int later_half = preview->records / 2;
    const int first =
        preview->records - BODY_ROWS > later_half ? preview->records - BODY_ROWS : later_half;
    for (int column = 0; column < preview->width; column++) {
        int lead = 0;
        for (int record = first; record < preview->records && abs(lead) < 16; record++) {
            const char *text = cell_text(preview, record, column);
            if (!spells_no_number(text)) lead += is_value(text) ? 1 : -3;
        }
        holds_values[column] = lead > 0;
    }
}

static int words_among_values(const Preview *preview, int record, const bool *holds_values) {
    int words = 0;
    for (int column = 0; column < preview->width; column++)
        words += holds_values[column] && is_word(cell_text(preview, record, column));
    return words;
}

static bool is_title(const Preview *preview, int record) {
    const Record *held = &preview->record[record];
    if (held->filled == 0) return true;
    const char *first = cell_text(preview, record, 0);
    if (preview->width == 1 || !is_word(first)) return false;
    if (held->cells == preview->width) return held->filled == 1 && preview->width > 2;
    return 2 * held->filled <= preview->width || first[0] == '#';
}

/* Among the leading records that are unlike the body, the fullest is the header. Failing one, this
 * is the first row of data. */
static int find_top(const Preview *preview, const bool *holds_values) {
    int top = -1;
    int top_words = 0;
    for (int record = 0; record < preview->records && record < MAX_PREAMBLE; record++) {
        if (is_title(preview, record)) continue;
        const Record *held = &preview->record[record];
        const bool fits = held->cells == preview->width;
        const int words = words_among_values(preview, record, holds_values);
        if (fits && words == 0) return top < 0 ? record : top;
        if (top < 0 || (fits && words >= top_words &&
                        (preview->record[top].cells != preview->width ||
                         held->filled > preview->record[top].filled))) {
            top = record;
            top_words = words;
        }
    }
    return top < 0 ? 0 : top;
}

static bool holds_name(const Preview *preview, int record, const Column *column) {
    const Record *held = &preview->record[record];
    const int32_t word = words_find(&preview->texts, column->name);
    for (int i = 0; word >= 0 && i < held->cells; i++)
        if (preview->cell[held->first + (column->position + i) % held->cells] == word) return true;
    return false;
}

static bool names_a_model_column(const Preview *preview, int record, const Encoding *model) {
    const char *first = cell_text(preview, record, 0);
    if (is_word(first) && strcasecmp_l(first, model->target->name, c_locale()) == 0) return true;
    for (int i = 0; i < model->features + model->targets; i++) {
        const Column *column = model_column(model, i);
        if (!is_value(column->name) && holds_name(preview, record, column)) return true;
    }
    return false;
}

/* A header that counts from 0, as pandas writes for an array, or through years, perhaps after a
 * nameless index; or else one with the model's own numbers. */
static bool is_numbered_header(const Preview *preview, int record, const Encoding *model) {
    for (int i = 0; model && i < model->features; i++)
        if (!model->named || !holds_name(preview, record, &model->feature[i])) return false;
    if (model) return true;
    const int first = !*cell_text(preview, record, 0);
    double start = 0;
    if (!scan_number(cell_text(preview, record, first), '.', &start)) return false;
    if (start != 0 && (start < 1900 || start > 2100)) return false;
    for (int column = first; column < preview->width; column++)
        if (strcmp(cell_text(preview, record, column), number_text(start + column - first).chars) !=
            0)
            return false;
    return preview->width > 2;
}

/* Whether a cell of the record comes again in its column, as a name would not. */
static bool recurs_below(const Preview *preview, int top, bool words_only) {
    for (int column = 0; column < preview->width; column++) {
        const char *text = cell_text(preview, top, column);
        if (words_only ? !is_word(text) : !*text) continue;
        for (int record = top + 1; record < preview->records; record++)
            if (cell_text(preview, record, column) == text) return true;
    }
    return false;
}

static bool guess_header(const Reader *reader, const Preview *preview, int top,
                         const bool *holds_values) {
    const Encoding *model = reader->model;
    /* A labels file may have had a header though the model's data had none. */
    if (model && names_a_model_column(preview, top, model) &&
        (model->named || !recurs_below(preview, top, true)))
        return true;
    int value_columns = 0;
    for (int column = 0; column < preview->width; column++) value_columns += holds_values[column];
    const int words = words_among_values(preview, top, holds_values);
    if (words > 0 && words + preview->width - preview->record[top].filled >= value_columns)
        return true;
    const bool numbered = is_numbered_header(preview, top, model);
    if (model && (numbered || (words == 0 && (!model->named || value_columns > 0))))
        return numbered;
    if (words == 0 && !numbered && value_columns == preview->width) return false;
    const bool recurs = !numbered && recurs_below(preview, top, words > 0);
    const bool header = !recurs && (words > 0 || numbered || value_columns == 0);
    if (!recurs)
        text_add(reader->notes,
                 "%s: it is unclear whether line %ld is a header; it was read as %s (--header %s "
                 "changes that)\n",
                 preview->file, (long)preview->record[top].line, header ? "one" : "data",
                 header ? "no" : "yes");
    return header;
}

static bool is_used(const Preview *preview, int top, int column) {
    for (int record = top; record < preview->records; record++)
        if (*cell_text(preview, record, column)) return true;
    return false;
}

/* A nameless column takes its position, and the second v becomes v.2, but no made-up name takes
 * one that is `given`. */
static Status add_name(Words *names, Words *given, const char *text) {
    const int32_t word = *text ? words_find(given, text) : -1;
    const int32_t turn = word < 0 ? 1 : ++given->word[word].uses;
    if (word >= 0 && turn == 1) return words_add(names, text, strlen(text), 0, NULL);
    Text name = {0};
    text_add(&name, "%s", *text ? text : number_text(names->count + 1).chars);
    while (!name.failed &&
           (words_find(given, name.chars) >= 0 || words_find(names, name.chars) >= 0))
        text_add(&name, ".%d", turn);
    const Status status = name.failed ? out_of_memory(name.length, 1)
                                      : words_add(names, name.chars, name.length, 0, NULL);
    text_free(&name);
    return status;
}

static const char *name_text(const Preview *preview, int top, int column) {
    const char *text = column < 0 ? "" : cell_text(preview, top, column);
    return column == 0 && strncmp(text, "# ", 2) == 0 ? text + 2 : text; /* as NumPy writes it */
}

static Status take_names(Heading *heading, const Preview *preview, int top, Text *notes) {
    int cells = preview->record[top].cells;
    /* R's write.table leaves its row labels out of the header. */
    const int shift = cells + 1 == preview->width && is_used(preview, top, cells);
    if (shift)
        text_add(notes, "%s: the header is one name short, so the first column was left nameless\n",
                 preview->file);
    while (cells > 1 && !is_used(preview, top, cells - 1)) cells--;
    heading->columns = shift ? preview->width : cells;
    Words given = {0};
    Status status = STATUS_OK;
    for (int column = 0; column < heading->columns && !status; column++) {
        const char *text = name_text(preview, top, column - shift);
        status = words_add(&given, text, strlen(text), 0, NULL);
    }
    for (int32_t i = 0; i < given.count; i++) given.word[i].uses = 0;
    for (int column = 0; column < heading->columns && !status; column++)
        status = add_name(&heading->names, &given, name_text(preview, top, column - shift));
    words_free(&given);
    return status;
}

static Status read_heading(Reader *reader, Heading *heading, const Preview *preview) {
    if (preview->width == 0)
        return fail(STATUS_DATA, "%s: the file %s", preview->file,
                    reader->input.ended ? "has no rows" : "starts with no whole row");
    bool *holds_values = NULL;
    TRY(NEW(holds_values, preview->width));
    find_value_columns(preview, holds_values);
    const int top = find_top(preview, holds_values);
    const Header given = reader->dialect.header;
    const bool header =
        given ? given == HEADER_YES : guess_header(reader, preview, top, holds_values);
    free(holds_values);
    if (top > 0)
        text_add(reader->notes, "%s: the table starts at line %ld; the lines above were skipped\n",
                 preview->file, (long)preview->record[top].line);
    reader->dialect.delimiter = preview->delimiter;
    heading->columns = preview->width;
    heading->skipped = top + header;
    if (header) TRY(take_names(heading, preview, top, reader->notes));
    return reader->dialect.decimal ? STATUS_OK : choose_decimal(reader, preview, heading);
}

Status sniff(Reader *reader, Heading *heading) {
    Preview preview = {0};
    Status status = choose_delimiter(&preview, reader);
    if (!status) status = read_heading(reader, heading, &preview);
    preview_free(&preview);
    return status;
}
