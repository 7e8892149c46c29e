/* A file being read into tables, whole or piece by piece. */
#ifndef MLPC_DATA_READ_READER_H
#define MLPC_DATA_READ_READER_H

#include "base/text.h"
#include "data/options.h"
#include "data/read/input.h"
#include "data/read/schema.h"
#include "data/read/table.h"

typedef struct Reader Reader;
struct Reader {
    Input input;
    Dialect dialect;
    const Schema *model;
    Text *notes;
    int threads;
    int64_t rows_read;
    bool blank_rows; /* in a file of one column, a blank line is a row with a missing cell */

    /* The format sets the rest when it opens. */
    int columns;     /* for sizing the pieces */
    bool mapped;     /* so a large piece costs no copy */
    bool whole;      /* the rows can only be read all at once */
    bool has_labels; /* `read` fills `labels` too */
    void *state;
    /* Up to `most` rows, and fewer only at the end. The caller frees the tables in any case. */
    Status (*read)(Reader *, Table *table, Table *labels, int32_t most);
    void (*close)(void *state);
};

bool is_array_file(const Input *input);
Status array_file_open(Reader *reader);

bool is_libsvm(const Input *input);
Status libsvm_open(Reader *reader);

Status delimited_open(Reader *reader);

#endif
