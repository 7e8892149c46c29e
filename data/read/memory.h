/* Tables in memory, read into the same form as delimited text. */
#ifndef MLPC_DATA_READ_MEMORY_H
#define MLPC_DATA_READ_MEMORY_H

#include "data/read/dataset.h"

/* Into a table that has only its name. In `labels`, a marker such as NA is a word among words. */
Status memory_read_stream(Table *table, struct ArrowArrayStream *stream, const Source *source,
                          bool labels);

/* Turns a borrowed array into a copy that can hold gaps, if it has any or the source lists codes.
 */
Status memory_find_gaps(Table *table, const Source *source);

#endif
