#include "data/read/sniff.h"

#include "base/grow.h"
#include "data/read/spelling.h"

/* Spaces also occur inside cells, so they separate only a row that is mostly plain numbers, starts
 * with two, or has quotes round everything else. */
static bool spaces_separate(const Preview *preview) {
    int last = preview->records - 1;
    while (last > 0 && starts_with_hash(preview, last)) last--;
    int numbers = 0;
    int leading = 0;
    for (int column = 0; column < preview->width; column++) {
        const char *end = scan_number(cell_text(preview, last, column), '.', &(double){0});
        numbers += end && *end == 0;
        leading += numbers == column + 1;
    }
    return 3 * numbers > 2 * preview->width || (numbers > 1 && preview->width > 3) || leading > 1 ||
           (numbers > 0 && numbers + preview->record[last].quoted == preview->width);
}

/* Whether the first cell is several numbers, as where a tab comes only before a row's name. */
static bool starts_with_spaced_numbers(const Preview *preview) {
    const char *text = cell_text(preview, preview->records - 1, 0);
    const char *end = scan_number(text, '.', &(double){0});
    return end && *end == ' ' && scan_number(end + strspn(end, " "), '.', &(double){0}) &&
           !spells_value(text);
}

/* Whether the first cell is cut off inside a quoted name, as in 1.5 "Smith, John". */
static bool cuts_a_quoted_name(const Preview *preview) {
    const char *text = cell_text(preview, preview->records - 1, 0);
    const char *quote = strchr(text, '"');
    return quote && quote > text && quote[-1] == ' ' && !strchr(quote + 1, '"') &&
           scan_number(text, '.', &(double){0});
}

static bool is_worth_trying(char delimiter, const Preview *best, const Reader *reader) {
    /* Under the lone name of a model's column, 1,5 is one number. */
    if (delimiter == ',' && best->width == 1 && reader->model) {
        const char *last = cell_text(best, best->records - 1, 0);
        return !names_a_model_column(best, 0, reader->model) ||
               !(spells_value(last) || spells_no_number(last));
    }
    if (delimiter != ' ' || best->width <= 1) return true;
    if (reader->model && reader->model->version_1)
        return false; /* it took such a cell for a word */
    return cuts_a_quoted_name(best) ||
           (best->delimiter == '\t' && starts_with_spaced_numbers(best));
}

/* The delimiter that gives the most lines one width. The comma loses a tie, because it also occurs
 * in numbers. Without a winner, the file is one column. */
static Status choose_delimiter(Preview *best, const Reader *reader) {
    const Dialect *dialect = &reader->dialect;
    if (dialect->delimiter) return preview_take(best, &reader->input, dialect->delimiter);
    for (const char *delimiter = dialect->decimal == ',' ? "\t;| " : "\t;,| "; *delimiter;
         delimiter++) {
        if (!is_worth_trying(*delimiter, best, reader)) continue;
        Preview preview;
        const Status status = preview_take(&preview, &reader->input, *delimiter);
        const bool spaces = *delimiter == ' ';
        const bool wins = !status && preview.width > 1 &&
                          (best->width <= 1 || preview.agreeing + spaces > best->agreeing) &&
                          (!spaces || spaces_separate(&preview));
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

static bool is_used(const Preview *preview, int top, int column) {
    for (int record = top; record < preview->records; record++)
        if (*cell_text(preview, record, column)) return true;
    return false;
}

/* A nameless column is named after its position, and a second v becomes v.2. A made-up name never
 * takes one of the names that the file has `given`. */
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

/* All columns count as used unless it is plain which ones a model reads. */
static Status find_used(Heading *heading, const Schema *model) {
    TRY(NEW(heading->used, heading->columns));
    bool found = false;
    for (int i = 0; model && i < model->features + model->targets + model->weights; i++) {
        const SchemaColumn *column = &model->column[i];
        int index = heading->columns == model->file_columns ? column->position : -1;
        if (heading->names.count && model->named) index = words_find(&heading->names, column->name);
        if (index >= 0 && index < heading->columns) found = heading->used[index] = true;
    }
    for (int column = 0; !found && column < heading->columns; column++)
        heading->used[column] = true;
    return STATUS_OK;
}

static Status read_heading(Reader *reader, Heading *heading, Preview *preview) {
    if (preview->width == 0)
        return fail(STATUS_DATA, "%s: the file %s", preview->file,
                    reader->input.ended ? "has no rows" : "starts with no whole row");
    int top = 0;
    HeaderGuess guess;
    TRY(find_header(&guess, &top, preview, reader));
    const bool version_1 = trains_version_1(reader);
    if (top > 0)
        text_add(reader->notes, "%s: the table starts at line %ld; the lines above were skipped\n",
                 preview->file, (long)preview->record[top].line);
    reader->dialect.delimiter = preview->delimiter;
    heading->columns = preview->width;
    /* A delimiter at the end of each row adds no column to those that a model knows. */
    while (reader->model && heading->columns > reader->model->file_columns &&
           !is_used(preview, top, heading->columns - 1))
        heading->columns--;
    heading->skipped = top + guess.header;
    heading->copy = guess.header && !version_1 ? guess.copy : COPY_IS_DATA;
    if (guess.header) TRY(take_names(heading, preview, top, reader->notes));
    TRY(find_used(heading, reader->model));
    heading->decimal = (DecimalGuess){.mark = reader->dialect.decimal, .settled = true};
    if (reader->dialect.decimal) return STATUS_OK;
    heading->decimal = decimal_guess(preview, heading->skipped, heading->used, heading->columns,
                                     (char)(reader->model ? reader->model->decimal : 0));
    heading->decimal.settled |= version_1;
    return STATUS_OK;
}

void heading_free(Heading *heading) {
    words_free(&heading->names);
    free(heading->used);
}

Status sniff(Reader *reader, Heading *heading) {
    Preview preview = {0};
    Status status = choose_delimiter(&preview, reader);
    if (!status) status = read_heading(reader, heading, &preview);
    preview_free(&preview);
    return status;
}
