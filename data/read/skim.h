/* The fast path of the delimited reader. Most cells of a large table are plain numbers, which any
 * thread can convert where they lie. The reader takes all other cells in the file's order. */
#ifndef MLPC_DATA_READ_SKIM_H
#define MLPC_DATA_READ_SKIM_H

#include "data/options.h"
#include "data/read/table.h"

typedef enum {
    SKIM_FAILED, /* the line is not simply one row */
    SKIM_PARTLY, /* some cells are left: each is a NaN that holds its offset in the line as a word
                  */
    SKIM_DONE,
} Skimmed;

typedef struct {
    const char *text;
    size_t length; /* with its line end */
    Skimmed skimmed;
} Line;

/* Line i goes to row i of `cells` and `forms`. */
void skim_lines(Line *lines, int count, double *cells, CellForm *forms, int columns,
                const Dialect *dialect, int threads);

/* Where a cell that was left over ends; NULL if its quotes are not simple. */
const char *skim_cell_end(const char *cell, char delimiter);

#endif
