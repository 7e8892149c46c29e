/* Whether a file's decimal mark is a point or a comma. The first rows usually tell. Where they do
 * not, the reader assumes a mark and checks it against the later cells. */
#ifndef MLPC_DATA_READ_DECIMAL_H
#define MLPC_DATA_READ_DECIMAL_H

#include "data/read/preview.h"

typedef struct {
    char mark;
    bool doubts_point, doubts_comma; /* whether 1.234, and 1,234, need evidence in this file */
    bool settled;                    /* by the user, or by a cell that has only one reading */
    bool relied_on;                  /* a cell has been read that the other mark would change */
    char unclear[48];                /* the first doubted cell */
    int64_t unclear_line;            /* 0 until there is one */
} DecimalGuess;

/* From the preview's records from `first` on. `used` marks the columns that will be read, and
 * `model_mark` is that of the model's training file, or 0. */
DecimalGuess decimal_guess(const Preview *preview, int first, const bool *used, int columns,
                           char model_mark);

/* Call this before reading each cell until the guess is settled. It may change the mark. */
Status decimal_observe(DecimalGuess *guess, const char *text, bool used, const char *file,
                       int64_t line);

/* Whether plain numbers with a fraction still have to be observed. */
static inline bool decimal_wants_evidence(const DecimalGuess *guess) {
    return !guess->settled && (!guess->relied_on || guess->unclear_line);
}

/* Refuses the rows read so far if one of them is still unclear. */
Status decimal_check(const DecimalGuess *guess, const char *file);

#endif
