/* Tables in memory, read into the same form as delimited text. */
#ifndef MLPC_DATA_READ_MEMORY_H
#define MLPC_DATA_READ_MEMORY_H

#include "data/read/batches.h"
#include "data/read/dataset.h"

/* Into a table that has only its name. In `labels`, a marker such as NA is a word among words. */
Status memory_read_stream(Table *table, Batches *batches, const Source *source, bool labels);

/* The same, for `rows` that the batches hold after the table's `rows_before`. Threads may share the
 * batches. */
Status memory_read_held(Table *table, const Batches *batches, int32_t rows, const Source *source);

/* Whether a borrowed array has gaps, or the source lists codes for them. */
Status memory_find_gaps(bool *found, const Table *table, const Source *source);

/* Turns a borrowed array into a copy that can hold gaps. */
Status memory_copy_array(Table *table, const Source *source);

#endif
