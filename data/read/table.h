/* One file's cells in memory. */
#ifndef MLPC_DATA_READ_TABLE_H
#define MLPC_DATA_READ_TABLE_H

#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/floats.h"
#include "data/read/dates.h"
#include "data/read/spelling.h"
#include "data/read/words.h"

enum { MAX_ROWS = INT32_MAX, MAX_COLUMNS = 1 << 20 };

typedef enum {
    CELL_U8,
    CELL_I8,
    CELL_U16,
    CELL_I16,
    CELL_U32,
    CELL_I32,
    CELL_U64,
    CELL_I64,
    CELL_F16,
    CELL_F32,
    CELL_F64,
} CellType;

enum { THREAD_CELLS = 1 << 21 }; /* worth waking threads for, in a quick pass over an array */

typedef struct {
    Words words;         /* the cells that are not numbers */
    Date *dates;         /* NULL, or each word's; `year` is 0 unless every style reads it alike */
    Text kept;           /* the text of each cell whose form asks for it, with its NUL, in order */
    int32_t gaps;        /* missing cells */
    int32_t non_numbers; /* missing cells and words */
    bool categorical;    /* as a table in memory says of a column, even of numbers */
} ColumnText;

/* From `row` on, rows follow one another line by line. */
typedef struct {
    int32_t row;
    int64_t line;
} LineMark;

typedef struct {
    char *name; /* for messages */
    int32_t rows;
    int columns;
    CellType type;
    const void *cells;       /* [rows, columns], unless sparse */
    void *owned;             /* the cells, if they are on the heap */
    struct Mapping *mapping; /* or else the file that holds them, if any */
    bool images;             /* each row has axes of its own, so no column is a likely target */

    /* Where rows are in their file: by line if it is text, and otherwise by count. */
    LineMark *marks;
    size_t mark_count, mark_room;
    int64_t rows_before;

    /* Delimited text, or a table from memory. Its cells are doubles, among which a NaN is a word
     * or a missing cell. */
    ColumnText *text; /* [columns] */
    CellForm *forms;  /* [rows, columns] */
    char decimal;
    Words names;  /* empty without a header */
    Words folded; /* the names in lower case; a word's `line` is its first column */

    /* Sparse rows. A column is the file's own index, so column 0 is often not in use. */
    size_t *row_ends; /* [rows], into `indices` and `cells` */
    int32_t *indices;
    int first_column;
} Table;

static inline size_t cell_bytes(CellType type) {
    static const size_t BYTES[] = {[CELL_U8] = 1,  [CELL_I8] = 1,  [CELL_U16] = 2, [CELL_I16] = 2,
                                   [CELL_U32] = 4, [CELL_I32] = 4, [CELL_U64] = 8, [CELL_I64] = 8,
                                   [CELL_F16] = 2, [CELL_F32] = 4, [CELL_F64] = 8};
    return BYTES[type];
}

void cells_widen(double *to, const void *from, CellType type, int count);

/* Columns [first, first + count) of one row. A sparse table has zeros past its last column. */
void table_read(const Table *table, int32_t row, int first, int count, double *cells);

/* Where a sparse row starts in `indices` and `cells`. Row `rows` gives the count of all values. */
static inline size_t table_row_start(const Table *table, int32_t row) {
    return row ? table->row_ends[row - 1] : 0;
}

/* Adds to `rows` one that starts on this line. */
Status table_count_row(Table *table, int64_t line);

/* What follows the table's name in a message about a row: ":12", or ": row 12" for an array. */
NumberText table_where(const Table *table, int32_t row);

/* Prepares for table_find, once the names are complete. */
Status table_fold_names(Table *table);

/* Once the words are complete. Many steps ask for a column's dates, and this reads them for all. */
Status table_keep_dates(Table *table, int threads);

/* parse_date, of one of a column's words. */
static inline bool word_date(const ColumnText *column, int32_t word, DateStyle style, Date *date) {
    if (!column->dates || !column->dates[word].year)
        return parse_date(words_text(&column->words, word), style, date);
    *date = column->dates[word];
    return true;
}

/* By exact name, or else whatever the case; -1 when there is none. Of several names that differ
 * only in case, just the one in column `likely` can match inexactly. */
int table_find(const Table *table, const char *name, int likely);

/* A column as the user gives it, by name or by number from 1; -1 when there is none. Sparse rows go
 * by their own indices, and `any_index` takes those too that no row has. */
int table_find_given(const Table *table, const char *text, bool any_index);

/* The failure for such a column that is not there. */
Status table_refuse_column(const Table *table, const char *flag, const char *text);

/* Refuses an array with a NaN or an infinity. `rows_before` the table's count in the message. */
Status table_check_finite(const Table *table, int64_t rows_before, int threads);

/* One thread for less `work` than `least`, and otherwise all `threads`, or OpenMP's default for 0.
 * Any number between would make GCC's OpenMP end the rest, and start them again for the next loop.
 */
int useful_threads(int threads, size_t work, size_t least);

/* Releases the cells, and owns these from the heap instead. */
void table_take_cells(Table *table, void *cells);

void table_free(Table *table);

static inline double table_cell(const Table *table, int32_t row, int column) {
    const size_t at = (size_t)row * table->columns + column;
    if (table->text) return ((const double *)table->cells)[at];
    double cell = 0;
    if (table->type == CELL_F32 && !table->row_ends)
        cell = ((const float *)table->cells)[at];
    else if (table->type == CELL_F64 && !table->row_ends)
        cell = ((const double *)table->cells)[at];
    else
        table_read(table, row, column, 1, &cell);
    return isnan(cell) ? NAN : cell; /* a rewritten file's NaN must not pass for a word */
}

/* A word is stored as a quiet NaN with the word's number + 1 in its low bits. Word -1 is a missing
 * cell. */
static inline double cell_of_word(int32_t word) {
    const uint64_t bits = 0x7ff8000000000000U | (uint32_t)(word + 1);
    double cell = 0;
    memcpy(&cell, &bits, sizeof cell);
    return cell;
}

static inline int32_t word_of_cell(double cell) {
    uint64_t bits = 0;
    memcpy(&bits, &cell, sizeof bits);
    return (int32_t)(uint32_t)bits - 1;
}

#endif
