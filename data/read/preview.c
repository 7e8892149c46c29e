#include "data/read/preview.h"

#include <jansson.h>
#include <string.h>

#include "base/grow.h"
#include "data/read/dataset.h"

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

static Status add_cell(Preview *preview, char *text, size_t length) {
    Record *open = &preview->open;
    if (length == 0 && preview->delimiter == ' ') return STATUS_OK;
    if (open->cells == MAX_COLUMNS)
        return fail(STATUS_DATA, "%s:%ld: more than %d columns", preview->file, (long)open->line,
                    MAX_COLUMNS);
    text = trim_cell(text, &length);
    TRY(check_text(text, length, preview->file, open->line));
    TRY(GROW(preview->cell, preview->cell_room, open->first + open->cells + 1));
    open->filled += length > 0;
    return words_add(&preview->texts, text, length, 0, &preview->cell[open->first + open->cells++]);
}

static void on_cell(void *text, size_t length, void *context) {
    Preview *preview = context;
    if (!preview->status) preview->status = add_cell(preview, text, length);
}

static void on_record(int terminator, void *context) {
    (void)terminator;
    Preview *preview = context;
    Record *open = &preview->open;
    if (!preview->status)
        preview->status = GROW(preview->record, preview->record_room, preview->records + 1);
    if (preview->status) return;
    preview->record[preview->records++] = *open;
    *open = (Record){.first = open->first + open->cells, .line = open->line};
}

void preview_free(Preview *preview) {
    words_free(&preview->texts);
    free(preview->cell);
    free(preview->record);
    *preview = (Preview){0};
}

static Status find_width(Preview *preview) {
    int widest = 0;
    for (int i = 0; i < preview->records; i++)
        if (preview->record[i].cells > widest) widest = preview->record[i].cells;
    int *counts = NULL;
    TRY(NEW(counts, widest + 1));
    for (int i = 0; i < preview->records; i++)
        counts[preview->record[i].cells] += preview->record[i].filled > 0;
    for (int width = 1; width <= widest; width++) {
        /* Title lines may outnumber the rows of a very short table. */
        const bool beats_titles = preview->width == 1 && preview->agreeing < MAX_PREAMBLE &&
                                  preview->record[preview->records - 1].cells == width &&
                                  counts[width] > 1;
        if (counts[width] == 0 || (counts[width] < preview->agreeing && !beats_titles)) continue;
        preview->width = width;
        preview->agreeing = counts[width];
    }
    free(counts);
    return STATUS_OK;
}

Status preview_take(Preview *preview, const Input *input, char delimiter) {
    *preview = (Preview){.file = input->name, .delimiter = delimiter, .open.line = 1};
    struct csv_parser parser;
    start_parser(&parser, delimiter);
    const char *end = input->window.chars + input->window.length;
    for (const char *at = input->window.chars + input->used; at < end && !preview->status;) {
        const char *newline = memchr(at, input->newline, (size_t)(end - at));
        const size_t length = (size_t)((newline ? newline + 1 : end) - at);
        if (csv_parse(&parser, at, length, on_cell, on_record, preview) != length)
            preview->status = out_of_memory(length, 1);
        preview->open.line += newline != NULL;
        at += length;
    }
    if (input->ended) (void)csv_fini(&parser, on_cell, on_record, preview);
    csv_free(&parser);
    return preview->status ? preview->status : find_width(preview);
}
