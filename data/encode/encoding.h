/* All that a model knows about its data: what its columns are, how they become the net's inputs,
 * and what its outputs mean. It never changes once made, so threads may share it. */
#ifndef MLPC_DATA_ENCODE_ENCODING_H
#define MLPC_DATA_ENCODE_ENCODING_H

#include <jansson.h>

#include "data/encode/formula.h"
#include "data/read/dataset.h"
#include "data/read/dates.h"

enum { MAX_CLASSES = 100000 };

typedef enum { COLUMN_NUMBER, COLUMN_CATEGORY, COLUMN_DATE, COLUMN_TIME, COLUMN_TYPES } ColumnType;
extern const char *const COLUMN_TYPE_NAMES[COLUMN_TYPES];

/* How a cell of text finds its category. */
typedef enum {
    MATCH_VALUE,  /* numbers compare as numbers; for categories that an array or version 1 gave */
    MATCH_TEXT,   /* by its spelling */
    MATCH_QUOTED, /* the same, but a marker such as NA finds a category only if it is quoted */
} CategoryMatch;

typedef struct {
    char *name;   /* the header's, or else the 1-based position */
    int position; /* in the training file, from 0; a labels file's columns follow the others */
    ColumnType type;
    DateStyle dates;
    CategoryMatch match;
    Code code;
    char **categories; /* [code.categories], sorted; "" stands for a missing cell */
} Column;

typedef struct {
    Task task;
    int inputs, outputs; /* of the net */
    int features, targets;
    Column *feature;  /* [features]: the columns that the net reads */
    Column *target;   /* [targets]; a classifier has one, whose categories are its classes */
    int file_columns; /* in the training file, whether used or not, without a labels file's */
    bool named;       /* whether that file had a header */
    char decimal;     /* its decimal mark */
    char *missing;    /* its own spellings of a missing cell, or NULL */
    bool version_1;   /* learned by the first release, whose reader had fewer rules */
} Encoding;

/* The features, then the targets. */
static inline const Column *encoding_column(const Encoding *encoding, int index) {
    return index < encoding->features ? &encoding->feature[index]
                                      : &encoding->target[index - encoding->features];
}

/* For a bare net: numbers go in as they are, and classes are named 0, 1, ... */
Status encoding_identity(Encoding **encoding, int inputs, int outputs, Task task);

/* Sums the codes' widths into `inputs` and `outputs`, once the columns are complete. */
Status encoding_count(Encoding *encoding);

/* For a column of labels that has no header: "label", or "label1", "label2", ... */
NumberText label_name(int index, int labels);

/* Gives a column the classes 0, 1, ... */
Status column_number_classes(Column *column, int classes);

/* Gives a code a copy of these rising edges, and their slopes. */
Status code_set_edges(Code *code, const double *edges, int bins);

/* A failure leaves `copy` NULL. */
Status encoding_copy(Encoding **copy, const Encoding *encoding);
void encoding_free(Encoding *encoding);

/* Every double survives json_dumps with its default precision. NULL when memory runs out. */
json_t *encoding_to_json(const Encoding *encoding);
Status encoding_from_json(Encoding **encoding, const json_t *json);

/* Encodes one row, given as data/encode/formula.h describes. Allocates nothing and writes no
 * padding. */
void encoding_apply(const Encoding *encoding, float *x /* [inputs] */,
                    const double *values /* [features] */);

/* Turns one row of the net's outputs into class probabilities, or into the targets' own units.
 * Returns the likeliest class, or -1 for a regression. */
int encoding_decode(const Encoding *encoding, double *decoded /* [outputs] */,
                    const float *outputs);

/* A class's name or a target's. */
const char *encoding_output_name(const Encoding *encoding, int output);

/* A table of the columns, their types and their inputs, then the targets. Long lists are cut short
 * unless it is `in_full`. */
void encoding_describe(const Encoding *encoding, bool in_full, Text *text);

#endif
