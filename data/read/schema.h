/* What a reader knows of the file that a model was trained on. It settles what a short file leaves
 * open, such as whether it has a header. The strings are borrowed from the model. */
#ifndef MLPC_DATA_READ_SCHEMA_H
#define MLPC_DATA_READ_SCHEMA_H

#include <stdbool.h>

typedef struct {
    const char *name;
    int position; /* in the training file, from 0 */
} SchemaColumn;

typedef struct {
    int features, targets, weights;
    SchemaColumn *column; /* the features, then the targets, then any column of weights */
    int file_columns;     /* whether the model reads them or not */
    bool named;           /* whether the file had a header */
    char decimal;
    const char *missing; /* its own spellings of a missing cell, or NULL */
    bool version_1;      /* the model is from the first release, whose reader had fewer rules */
} Schema;

#endif
