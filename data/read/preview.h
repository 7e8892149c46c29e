/* The first lines of a delimited file, cut into cells at one delimiter. */
#ifndef MLPC_DATA_READ_PREVIEW_H
#define MLPC_DATA_READ_PREVIEW_H

#include <csv.h>

#include "data/read/input.h"
#include "data/read/words.h"

enum { MAX_PREAMBLE = 64 }; /* records above the table */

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
} Preview;

/* Of the input's window. Free the preview after a failure too. */
Status preview_take(Preview *preview, const Input *input, char delimiter);
void preview_free(Preview *preview);

static inline const char *cell_text(const Preview *preview, int record, int column) {
    const Record *held = &preview->record[record];
    return column < held->cells ? words_text(&preview->texts, preview->cell[held->first + column])
                                : "";
}

/* Shared with the reader, so that both see the same cells. */
void start_parser(struct csv_parser *parser, char delimiter);
char *trim_cell(char *cell, size_t *length);
Status check_text(const char *cell, size_t length, const char *file, int64_t line);

#endif
