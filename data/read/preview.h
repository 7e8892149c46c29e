/* The first lines of a delimited file, cut into cells at one delimiter. */
#ifndef MLPC_DATA_READ_PREVIEW_H
#define MLPC_DATA_READ_PREVIEW_H

#include <string.h>

#include "data/read/input.h"
#include "data/read/words.h"

enum { MAX_PREAMBLE = 64 }; /* records above the table */

typedef struct {
    size_t first; /* its first cell */
    int cells, filled, quoted;
    int64_t line;
} PreviewRecord;

typedef struct {
    const char *file;
    char delimiter;
    Words texts;
    int32_t *cell; /* numbers in `texts` */
    PreviewRecord *record;
    PreviewRecord open;
    size_t cell_room, record_room;
    int records;
    int width, agreeing; /* the commonest count of cells, and the records that have it */
    Status status;
} Preview;

/* Splits the input's window, and uses none of it up. Free the preview after a failure too. */
Status preview_take(Preview *preview, const Input *input, char delimiter);
void preview_free(Preview *preview);

static inline const char *cell_text(const Preview *preview, int record, int column) {
    const PreviewRecord *held = &preview->record[record];
    return column < held->cells ? words_text(&preview->texts, preview->cell[held->first + column])
                                : "";
}

/* Whether the record's first cell is the # of a comment, split off by a space. */
static inline bool starts_with_hash(const Preview *preview, int record) {
    return preview->delimiter == ' ' && strcmp(cell_text(preview, record, 0), "#") == 0;
}

#endif
