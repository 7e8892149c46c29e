/* Turns a cell's text into a number, a word of its column or a missing cell. Files and tables in
 * memory share this, so that the same rows give the same table. */
#ifndef MLPC_DATA_READ_CELLS_H
#define MLPC_DATA_READ_CELLS_H

#include "data/options.h"
#include "data/read/decimal.h"
#include "data/read/schema.h"
#include "data/read/splitter.h"
#include "data/read/table.h"

typedef struct {
    Words missing, not_missing; /* the user's own spellings */
    double *codes;              /* [code_count]: the missing spellings that are numbers */
    int code_count;
    DecimalGuess *decimal; /* borrowed */
    const bool *used;      /* [columns], for a guess that is not settled */
} CellReader;

/* Set `decimal` and `used` first. `model` may be NULL. Free the reader after a failure too. */
Status cell_reader_open(CellReader *reader, const Dialect *dialect, const Schema *model);
void cell_reader_free(CellReader *reader);

static inline bool is_missing_code(const CellReader *reader, double value) {
    for (int i = 0; i < reader->code_count; i++)
        if (reader->codes[i] == value) return true;
    return false;
}

/* Writes `value` and `form`, and counts the cell in its column. Call it in the order of the rows.
 */
Status cell_read(double *value, CellForm *form, const CellReader *reader, Table *table, int column,
                 SplitCell cell, int64_t line);

static inline void cell_put_word(double *value, CellForm *form, ColumnText *column, int32_t word) {
    column->non_numbers++;
    *value = cell_of_word(word);
    *form = FORM_NONE;
}

/* As cell_read, if the text is already one of the column's words. Most words recur, and looking one
 * up is quicker than trimming it and finding that it is no number. */
static inline bool cell_read_known(double *value, CellForm *form, ColumnText *column,
                                   const char *text, size_t length) {
    const int32_t word = words_find_sized(&column->words, text, length);
    if (word < 0) return false;
    column->words.word[word].uses++;
    cell_put_word(value, form, column, word);
    return true;
}

/* Appends the text and a NUL. */
Status keep_text(Text *kept, const char *text, size_t length);

#endif
