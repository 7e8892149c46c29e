/* Rows as the user gave them. Nothing writes to a loaded data set, so threads may share it.
 * Here and throughout data/, `notes` receives whole lines for the user, and may be NULL. */
#ifndef MLPC_DATA_READ_DATASET_H
#define MLPC_DATA_READ_DATASET_H

#include "base/error.h"
#include "base/text.h"
#include "data/options.h"
#include "data/read/schema.h"
#include "data/read/table.h"

/* Where neither the model nor the user gives the order of a column's dates, the first rows to show
 * one settle it for the rest of a table that comes in pieces. */
typedef struct {
    DateOrder *column; /* [columns], borrowed; NULL for a whole table */
    bool read_only;    /* for a piece that is read beside others: it may not settle an order */
} ShownOrders;

typedef struct Dataset {
    Table main;
    Table labels; /* has no columns when there is none */
    DateOrder dates;
    ShownOrders shown;
    char *missing;
} Dataset;

typedef struct {
    const char *path;   /* IDX, NPY, CSV, TSV or LIBSVM, plain or gzip; "-" is standard input */
    const char *labels; /* a file of targets, one row for each of `path`; or NULL */
    Dialect dialect;
    const Schema *model; /* of the model that the data is meant for, or NULL */
    int threads;         /* the most that read a large table; 0 is OpenMP's default */
} Source;

Status dataset_load(Dataset **dataset, const Source *source, Text *notes);

/* The rows in a piece of a stream. Rows that need no copy come in larger pieces. */
static inline int32_t rows_at_once(int columns, bool borrowed) {
    enum { ROWS = 1 << 18, CELLS = 1 << 22, BORROWED_CELLS = 1 << 25 };
    const int32_t rows = (borrowed ? BORROWED_CELLS : CELLS) / columns;
    return rows < ROWS ? rows : ROWS;
}

/* Reads a file in pieces of some tens of MB, and calls `visit` on each. */
Status dataset_stream(const Source *source, Status (*visit)(const Dataset *, void *), void *context,
                      Text *notes);

typedef struct {
    const void *values; /* [rows, columns] */
    CellType type;
    int columns;
} Array;

/* Borrows the arrays, which must outlive the data set. `targets` may be NULL. */
Status dataset_from_arrays(Dataset **dataset, int64_t rows, const Array *inputs,
                           const Array *targets);

struct ArrowArrayStream;

/* Record batches, or else an array. */
typedef struct {
    struct ArrowArrayStream *stream;
    Array array;
    int64_t rows; /* the array's */
} MemoryTable;

/* Reads the streams to their ends. Borrows an array unless it has missing cells, which NaN may
 * stand for. `targets` may be NULL, and the source's paths are not used. */
Status dataset_from_tables(Dataset **dataset, const MemoryTable *inputs, const MemoryTable *targets,
                           const Source *source);

/* Consecutive rows of a table in memory, not yet read. A part of a slice is a slice too. */
typedef struct {
    const MemoryTable *table;
    const struct Batches *batches; /* of a stream */
    int64_t first;
    int32_t rows;
    int columns;
    bool borrowed; /* an array with no gaps, so that reading copies nothing */
    ShownOrders shown;
} TableSlice;

/* Goes through a table in slices of some tens of MB, or less if `visit` makes that much with its
 * `more_columns` values for each row. A slice lasts until `visit` returns. */
Status dataset_each_slice(const MemoryTable *table, const Source *source, int more_columns,
                          Status (*visit)(TableSlice, void *), void *context);

/* Any thread may call this. */
Status dataset_from_slice(Dataset **dataset, TableSlice slice, const Source *source);

void dataset_free(Dataset *dataset);

int32_t dataset_rows(const Dataset *dataset);

/* Call this after reading rows, with how that went. It returns `status`, unless a mapped file has
 * changed: then nothing that was read can be trusted, and that is the failure to report. */
Status dataset_check(const Dataset *dataset, Status status);

/* A checksum of the names and values, labels included. The path and compression do not count. */
uint64_t dataset_fingerprint(const Dataset *dataset);

/* Tells 042 from 0042, and "NA" from NA, which the fingerprint does not. It is 0 for arrays. */
uint64_t dataset_spelling_checksum(const Dataset *dataset);

#endif
