/* Reads cells through Arrow's C data and stream interfaces:
 * https://arrow.apache.org/docs/format/CDataInterface.html */
#ifndef MLPC_DATA_READ_ARROW_H
#define MLPC_DATA_READ_ARROW_H

#include "data/read/table.h"

/* The interfaces are these three layouts, which each program declares for itself. */
typedef struct ArrowSchema {
    const char *format, *name, *metadata;
    int64_t flags, n_children;
    struct ArrowSchema **children, *dictionary;
    void (*release)(struct ArrowSchema *);
    void *private_data;
} ArrowSchema;

typedef struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers; /* the first has a bit for each cell that is not null, or is NULL */
    struct ArrowArray **children, *dictionary;
    void (*release)(struct ArrowArray *);
    void *private_data;
} ArrowArray;

typedef struct ArrowArrayStream {
    int (*get_schema)(struct ArrowArrayStream *, ArrowSchema *out);
    int (*get_next)(struct ArrowArrayStream *, ArrowArray *out);
    const char *(*get_last_error)(struct ArrowArrayStream *);
    void (*release)(struct ArrowArrayStream *);
    void *private_data;
} ArrowArrayStream;

typedef enum {
    ARROW_NULL,
    ARROW_BOOLEAN,
    ARROW_NUMBER,
    ARROW_DECIMAL,
    ARROW_STRING,
    ARROW_STRING_VIEW,
    ARROW_DATE,
    ARROW_TIMESTAMP,
    ARROW_TIME,
    ARROW_DURATION,
} ArrowKind;

typedef struct {
    ArrowKind kind;
    CellType stored; /* of the values, or of a string's offsets */
    int64_t ticks;   /* in a date's day, or in the others' second */
    int bytes;       /* of a decimal, */
    int scale;       /* which is its whole number over this power of ten */
    bool encoded;    /* whether cells are indices into a dictionary of such values */
    CellType index;
} ArrowType;

/* False for a type that no cell of ours can hold, such as a list. */
bool arrow_type(ArrowType *type, const ArrowSchema *schema);

/* Whether the array has the buffers of its type, and `end` cells or more. */
bool arrow_fits(const ArrowType *type, const ArrowArray *array, int64_t end);

/* For ARROW_NUMBER with no dictionary. A null becomes NaN. */
void arrow_numbers(double *values, const ArrowType *type, const ArrowArray *array, int64_t first,
                   int count);

/* A number, or else the text that a CSV file would have, without a NUL. */
typedef struct {
    double number; /* NaN for a null */
    const char *text;
    size_t length;
    char spelling[64]; /* `text` may point here */
} ArrowCell;

/* False if the cell's index lies outside its dictionary. */
bool arrow_cell(ArrowCell *cell, const ArrowType *type, const ArrowArray *array, int64_t row);

/* An integer this large may have lost digits as a double, so arrow_cell spells it. */
#define ARROW_LONG_INTEGER 1e15

#endif
