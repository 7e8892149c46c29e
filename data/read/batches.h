/* The record batches of an Arrow stream, held for as long as their rows are being read. */
#ifndef MLPC_DATA_READ_BATCHES_H
#define MLPC_DATA_READ_BATCHES_H

#include "data/read/arrow.h"

typedef struct Batches {
    const char *name; /* for messages */
    ArrowArrayStream *stream;
    ArrowSchema schema;
    ArrowArray *held;
    size_t count, room;
    int64_t first, end; /* the rows that are held, counted from the stream's start */
    bool ended;
} Batches;

/* Reads the schema. Close the batches after a failure too. */
Status batches_open(Batches *batches, ArrowArrayStream *stream, const char *name);
void batches_close(Batches *batches);

/* Moves on, to hold at least these rows, or those of them that the stream has. */
Status batches_hold(Batches *batches, int64_t first, int64_t rows);

#endif
