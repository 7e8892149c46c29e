/* Cuts delimited text into cells with libcsv. The preview and the reader share it, so that both see
 * the same cells. */
#ifndef MLPC_DATA_READ_SPLITTER_H
#define MLPC_DATA_READ_SPLITTER_H

#include <csv.h>
#include <stdint.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

/* Without its quotes and the spaces round it. The text ends in NUL, and lasts until the next cell.
 */
typedef struct {
    const char *text;
    size_t length;
    bool quoted;
} SplitCell;

typedef struct {
    void (*on_cell)(void *context, SplitCell cell);
    void (*on_record)(void *context); /* not called for a blank line */
    void *context;

    struct csv_parser parser;
    char delimiter; /* a space stands for any run of spaces and tabs */
    bool quoted;    /* whether the text being parsed holds a quote */
    Text copy;
} Splitter;

/* Set the callbacks first. The splitter must not move afterwards. */
void splitter_start(Splitter *splitter, char delimiter);
void splitter_free(Splitter *splitter);

Status splitter_feed(Splitter *splitter, const char *line, size_t length);

/* Ends the last record. If `strict`, a quote that is still open gives false instead. */
bool splitter_finish(Splitter *splitter, bool strict);

/* A quicker way to read one cell, which holds no quotes but perhaps a pair round it. */
Status splitter_simple_cell(Splitter *splitter, const char *text, size_t length, SplitCell *cell);

/* Text that has no quotes to lose and no NUL yet. The cell lasts until `copy` is used again. */
Status copy_cell(SplitCell *cell, Text *copy, const char *text, size_t length, bool quoted);

static inline size_t byte_order_mark_length(const char *text) {
    return strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}

/* Refuses a cell that is not UTF-8. */
Status check_text(SplitCell cell, const char *file, int64_t line);

#endif
