#include "data/read/header.h"

#include "base/grow.h"
#include "data/read/dates.h"

enum { BODY_ROWS = 100 };

bool spells_value(const char *text) {
    double value = 0;
    return parse_number(text, '.', &value) || parse_number(text, ',', &value) ||
           spells_date(text) || parse_time_of_day(text, &value);
}

static bool is_word(const char *text) { return !spells_no_number(text) && !spells_value(text); }

bool trains_version_1(const Reader *reader) {
    return reader->model && reader->model->version_1 && reader->dialect.purpose == PURPOSE_TRAIN;
}

static bool holds_name(const Preview *preview, int record, const SchemaColumn *column) {
    const PreviewRecord *held = &preview->record[record];
    const int32_t word = words_find(&preview->texts, column->name);
    for (int i = 0; word >= 0 && i < held->cells; i++)
        if (preview->cell[held->first + (column->position + i) % held->cells] == word) return true;
    return false;
}

bool names_a_model_column(const Preview *preview, int record, const Schema *model) {
    const char *first = cell_text(preview, record, 0);
    if (is_word(first) && strcasecmp_l(first, model->column[model->features].name, c_locale()) == 0)
        return true;
    for (int i = 0; i < model->features + model->targets; i++) {
        const SchemaColumn *column = &model->column[i];
        if (holds_name(preview, record, column) && !spells_value(column->name)) return true;
    }
    return false;
}

static bool same_cells(const Preview *preview, int record, int other) {
    for (int column = 0; column < preview->width; column++)
        if (strcmp(cell_text(preview, record, column), cell_text(preview, other, column)) != 0)
            return false;
    return true;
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
            if (spells_no_number(text)) continue;
            if (spells_value(text))
                lead++;
            else if (record == 0 ||
                     !same_cells(preview, record, 0)) /* else it may be a second header */
                lead -= 3;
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
    const PreviewRecord *held = &preview->record[record];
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
        const PreviewRecord *held = &preview->record[record];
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

static bool is_comment(const Preview *preview, int record) {
    return starts_with_hash(preview, record) ||
           strncmp(cell_text(preview, record, 0), "# ", 2) == 0;
}

/* Adds the comment's words to the preview's cells, as the record `names`. numpy.savetxt writes the
 * header as it was given, so it may be separated by commas above rows that have spaces, or by
 * spaces above rows that have commas. */
static Status split_comment(PreviewRecord *names, Preview *preview, int record) {
    const PreviewRecord *comment = &preview->record[record];
    *names =
        (PreviewRecord){.first = preview->open.first + preview->open.cells, .line = comment->line};
    Text line = {0};
    for (int i = 0; i < comment->cells; i++) text_add(&line, "%s ", cell_text(preview, record, i));
    Status status = line.failed ? out_of_memory(line.length, 1) : STATUS_OK;
    const char *separators = !status && strchr(line.chars, ',') ? "," : " \t";
    char *rest = status ? NULL : line.chars + 1;
    for (char *name = NULL; !status && (name = strsep(&rest, separators));) {
        name += strspn(name, " ");
        size_t length = strlen(name);
        while (length > 0 && name[length - 1] == ' ') name[--length] = 0;
        if (length == 0) continue;
        const size_t cell = names->first + names->cells;
        names->filled = ++names->cells;
        status = GROW(preview->cell, preview->cell_room, cell + 1);
        if (!status) status = words_add(&preview->texts, name, length, 0, &preview->cell[cell]);
    }
    text_free(&line);
    return status;
}

/* Whether a comment with a word for each column names them. A model knows which names to expect. */
static bool names_columns(const Preview *preview, int record, const Reader *reader) {
    if (reader->dialect.header != HEADER_AUTO) return reader->dialect.header == HEADER_YES;
    const Schema *model = reader->model;
    const char *first = cell_text(preview, record, 0);
    if (!model) return is_word(first);
    for (int i = 0; i < model->features; i++)
        if (strcasecmp_l(first, model->column[i].name, c_locale()) == 0) return is_word(first);
    return names_a_model_column(preview, record, model);
}

/* numpy.savetxt writes its header as the last comment above the numbers. This drops its #, and
 * blanks the other comments. */
static Status uncomment_header(Preview *preview, const bool *holds_values, const Reader *reader) {
    int below = 0;
    while (below < preview->records && is_comment(preview, below)) below++;
    if (below == 0 || below == preview->records || preview->width == 1 ||
        !memchr(holds_values, true, (size_t)preview->width) ||
        words_among_values(preview, below, holds_values) > 0)
        return STATUS_OK;
    const int last = below - 1;
    const PreviewRecord comment = preview->record[last];
    const int hash = starts_with_hash(preview, last);
    if (!hash && comment.cells > 1) return STATUS_OK; /* an ordinary header, or an ordinary title */
    PreviewRecord names = {comment.first + 1, comment.cells - 1, comment.filled - 1, 0,
                           comment.line};
    if (names.cells != preview->width || strchr(cell_text(preview, last, 1), ','))
        TRY(split_comment(&names, preview, last));
    if (names.cells != preview->width) return STATUS_OK;
    preview->record[last] = names;
    const int comments = names_columns(preview, last, reader) ? last : below;
    for (int above = 0; above < comments; above++)
        preview->record[above].filled = preview->record[above].cells = 0;
    return STATUS_OK;
}

/* Where no header follows, a line like "red,," is no title but a row with missing cells. Returns
 * the first row of data. */
static int take_back_sparse_rows(const Preview *preview, int top, const bool *holds_values) {
    int first = top;
    while (first > 0 && preview->record[first - 1].cells == preview->width &&
           words_among_values(preview, first - 1, holds_values) == 0)
        first--;
    /* Empty rows below a real title belong to it. */
    while (first > 0 && first < top && preview->record[first].filled == 0) first++;
    return first;
}

/* Whether the record counts from 0, as pandas' header for an array does, or through years. A
 * nameless index may come first. */
static bool counts_up(const Preview *preview, int record) {
    const int first = !*cell_text(preview, record, 0);
    double start = 0;
    if (!scan_number(cell_text(preview, record, first), '.', &start)) return false;
    if (start != 0 && (start < 1900 || start > 2100)) return false;
    for (int column = first; column < preview->width; column++)
        if (strcmp(cell_text(preview, record, column), number_text(start + column - first).chars) !=
            0)
            return false;
    return preview->width > 1;
}

/* Whether the record's number lies much further below its column than the others lie apart. */
static bool is_far_below(const Preview *preview, int top, int column) {
    enum { LEAST_ROWS = 20, GAPS = 10 };
    double low = INFINITY;
    double high = -INFINITY;
    double value = 0;
    int rows = 0;
    for (int record = top + 1; record < preview->records; record++) {
        if (same_cells(preview, record, top) ||
            !parse_number(cell_text(preview, record, column), '.', &value))
            continue;
        low = fmin(low, value);
        high = fmax(high, value);
        rows++;
    }
    return rows >= LEAST_ROWS && parse_number(cell_text(preview, top, column), '.', &value) &&
           low - value > fmax(1, GAPS * (high - low) / rows);
}

/* Whether the record is far below every column, or a whole number of it tops a column that has no
 * others, only fractions or words. */
static bool stands_out(const Preview *preview, int top) {
    int below = 0;
    while (below < preview->width && is_far_below(preview, top, below)) below++;
    if (below == preview->width) return true;
    for (int column = 0; column < preview->width; column++) {
        int whole = 0;
        int others = 0;
        for (int record = top + 1; record < preview->records; record++) {
            const char *text = cell_text(preview, record, column);
            if (!*text || same_cells(preview, record, top)) continue;
            *(text[strspn(text, "-0123456789")] ? &others : &whole) += 1;
        }
        if (*cell_text(preview, top, column) && others > 0 && whole == 0) return true;
    }
    return false;
}

static bool holds_all_inputs(const Preview *preview, int record, const Schema *model) {
    for (int i = 0; i < model->features; i++)
        if (!holds_name(preview, record, &model->column[i])) return false;
    return true;
}

/* Whether a cell of the record comes again in its column, as a name would not. A few copies of the
 * whole record do not count, because joined files repeat their header. */
static bool recurs_below(const Preview *preview, int top, bool words_only) {
    enum { ROWS_PER_COPY = 5 };
    int copies = 0;
    for (int record = top + 1; record < preview->records; record++) {
        if (preview->width > 1 && same_cells(preview, record, top)) {
            copies++;
            continue;
        }
        for (int column = 0; column < preview->width; column++) {
            const char *text = cell_text(preview, top, column);
            if (cell_text(preview, record, column) == text && *text &&
                (!words_only || is_word(text)))
                return true;
        }
    }
    return copies * ROWS_PER_COPY > preview->records;
}

/* A first row of numbers that could be the columns' names. */
static HeaderGuess guess_numbered_header(const Reader *reader, const Preview *preview, int top) {
    const Schema *model = reader->model;
    const bool odd = stands_out(preview, top);
    const HeaderCopy copy = odd ? COPY_IS_HEADER : COPY_IS_DATA;
    if (model && model->named) return (HeaderGuess){true, !odd, copy};
    if (model) return (HeaderGuess){odd && !model->version_1, true, copy};
    /* 0,1 is too common a row of data to be a header on its own evidence. */
    return (HeaderGuess){odd || preview->width > 2 || !*cell_text(preview, top, 0), true, copy};
}

static HeaderGuess guess_header(const Reader *reader, const Preview *preview, int top,
                                const bool *holds_values) {
    const Schema *model = reader->model;
    int value_columns = 0;
    for (int column = 0; column < preview->width; column++) value_columns += holds_values[column];
    const int words = words_among_values(preview, top, holds_values);
    /* A lone column of words may well hold its own name. */
    const HeaderGuess certain = {true, false,
                                 words || preview->width > 1 ? COPY_IS_HEADER : COPY_IS_DATA};
    const bool numbered =
        model && model->named ? holds_all_inputs(preview, top, model) : counts_up(preview, top);
    if (reader->dialect.header == HEADER_NO) return (HeaderGuess){0};
    /* A labels file may have had a header though the model's data had none. */
    if (model && names_a_model_column(preview, top, model) &&
        (model->named || !recurs_below(preview, top, true)))
        return certain;
    if (words > 0 && words + preview->width - preview->record[top].filled >= value_columns)
        return certain;
    if (reader->dialect.header == HEADER_YES) {
        const bool like_data = words == 0 && value_columns > 0 && !stands_out(preview, top);
        return like_data ? (HeaderGuess){.header = true} : certain;
    }
    if (numbered) return guess_numbered_header(reader, preview, top);
    const bool sparse = 2 * preview->record[top].filled <= preview->width;
    if (words == 0 &&
        (model ? !model->named || value_columns > 0 || sparse : value_columns == preview->width))
        return (HeaderGuess){0};
    if (recurs_below(preview, top, words > 0)) return (HeaderGuess){0};
    /* In a lone column, the first cell may be a rare class. */
    return (HeaderGuess){words > 0 || value_columns == 0, true,
                         words > 0 || preview->width > 1 ? COPY_IS_HEADER : COPY_IS_UNCLEAR};
}

Status find_header(HeaderGuess *guess, int *top, Preview *preview, const Reader *reader) {
    bool *holds_values = NULL;
    TRY(NEW(holds_values, preview->width));
    find_value_columns(preview, holds_values);
    const bool version_1 = trains_version_1(reader);
    const Status status = version_1 ? STATUS_OK : uncomment_header(preview, holds_values, reader);
    *top = find_top(preview, holds_values);
    *guess = guess_header(reader, preview, *top, holds_values);
    if (guess->unclear)
        text_add(reader->notes,
                 "%s: it is unclear whether line %ld is a header; it was read as %s (--header %s "
                 "changes that)\n",
                 preview->file, (long)preview->record[*top].line, guess->header ? "one" : "data",
                 guess->header ? "no" : "yes");
    if (!guess->header && !version_1) *top = take_back_sparse_rows(preview, *top, holds_values);
    free(holds_values);
    return status;
}
