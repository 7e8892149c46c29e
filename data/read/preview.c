#include "data/read/preview.h"

#include <string.h>

#include "base/grow.h"
#include "data/read/dataset.h"
#include "data/read/splitter.h"

static Status add_cell(Preview *preview, SplitCell cell) {
    PreviewRecord *open = &preview->open;
    if (open->cells == MAX_COLUMNS)
        return fail(STATUS_DATA, "%s:%ld: more than %d columns", preview->file, (long)open->line,
                    MAX_COLUMNS);
    TRY(check_text(cell, preview->file, open->line));
    TRY(GROW(preview->cell, preview->cell_room, open->first + open->cells + 1));
    open->filled += cell.length > 0;
    open->quoted += cell.quoted;
    return words_add(&preview->texts, cell.text, cell.length, 0,
                     &preview->cell[open->first + open->cells++]);
}

static void on_cell(void *context, SplitCell cell) {
    Preview *preview = context;
    if (!preview->status) preview->status = add_cell(preview, cell);
}

static void on_record(void *context) {
    Preview *preview = context;
    PreviewRecord *open = &preview->open;
    if (!preview->status)
        preview->status = GROW(preview->record, preview->record_room, preview->records + 1);
    if (preview->status) return;
    preview->record[preview->records++] = *open;
    *open = (PreviewRecord){.first = open->first + open->cells, .line = open->line};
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
        counts[preview->record[i].cells] +=
            preview->record[i].filled > 0 && !starts_with_hash(preview, i);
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
    Splitter splitter = {on_cell, on_record, .context = preview};
    splitter_start(&splitter, delimiter);
    const char *end = input->window.chars + input->window.length;
    for (const char *at = input->window.chars + input->used; at < end && !preview->status;) {
        at += byte_order_mark_length(at); /* each of several joined files may bring one */
        const char *newline = memchr(at, input->newline, (size_t)(end - at));
        const size_t length = (size_t)((newline ? newline + 1 : end) - at);
        const Status status = splitter_feed(&splitter, at, length);
        if (status) preview->status = status;
        preview->open.line += newline != NULL;
        at += length;
    }
    if (input->ended) (void)splitter_finish(&splitter, false);
    splitter_free(&splitter);
    return preview->status ? preview->status : find_width(preview);
}
