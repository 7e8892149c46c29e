/* Labels and codes are text, but the reader parses whatever looks like a number before it knows
 * what a column is. This gives such cells their spelling back. */
#ifndef MLPC_DATA_READ_SPELLED_H
#define MLPC_DATA_READ_SPELLED_H

#include "data/read/table.h"

/* Which markers of a missing cell, such as NA, count as words. */
typedef enum { MARKERS_NONE, MARKERS_QUOTED, MARKERS_ALL } Markers;

/* Whether the table is delimited text, and the column has cells that are neither words nor empty.
 */
bool needs_spelling(const Table *table, int column);

/* Makes a table of that one column, in which every cell is a word or missing. Free it after a
 * failure too. */
Status spell_column(Table *spelled, const Table *table, int column, Markers markers);

/* Whether the column holds one marker both quoted and bare, as R writes the word NA and a gap. */
Status find_marker_clash(bool *clash, const Table *table, int column);

/* Whether a column of few different numbers keeps two spellings of one apart, as versions do with
 * 1.1, 1.2 and 1.10; or came from memory as a categorical. */
bool spells_twin_labels(const Table *table, int column);

#endif
