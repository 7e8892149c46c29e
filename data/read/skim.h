/* The fast lane of the delimited reader. Most cells of a large table are plain numbers, which any
 * thread can convert where they lie. All else is left for libcsv, in the file's order. */
#ifndef MLPC_DATA_READ_SKIM_H
#define MLPC_DATA_READ_SKIM_H

#include "data/read/table.h"

typedef enum {
    SKIM_FAILED, /* the line is not simply one row */
    SKIM_PARTLY, /* each NaN cell's "word" is the offset of its text in the line */
    SKIM_DONE,
} Skimmed;

typedef struct {
    const char *text;
    size_t length; /* with its line end */
    Skimmed skimmed;
} Line;

/* Line i goes to row i of `cells`. */
void skim_lines(Line *lines, int count, double *cells, int columns, const Dialect *dialect,
                int threads);

/* Where a cell that was left over ends; NULL if its quotes are not simple. */
const char *skim_cell_end(const char *cell, char delimiter);

/* False for a number that number_text would spell otherwise, though it may be a name, like 007. */
static inline bool prints_back(const char *text, size_t length) {
    const bool padded = text[0] == '0' && text[1] >= '0' && text[1] <= '9';
    if (!padded && length <= 15) return true;
    for (size_t i = 0; i < length; i++)
        if (text[i] == '.' || text[i] == ',') return true;
    return false;
}

#endif
