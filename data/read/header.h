/* Where a table starts in a delimited file, and whether its first row names the columns. */
#ifndef MLPC_DATA_READ_HEADER_H
#define MLPC_DATA_READ_HEADER_H

#include "data/read/preview.h"
#include "data/read/reader.h"

/* What a later line is that repeats the header, as where files were joined with cat. */
typedef enum { COPY_IS_DATA, COPY_IS_HEADER, COPY_IS_UNCLEAR } HeaderCopy;

typedef struct {
    bool header;
    bool unclear; /* the user should hear which way it was read */
    HeaderCopy copy;
} HeaderGuess;

/* `top` is the record that holds the header, or else the first row of data. */
Status find_header(HeaderGuess *guess, int *top, Preview *preview, const Reader *reader);

/* A number, a date or a time, in any dialect. */
bool spells_value(const char *text);

bool names_a_model_column(const Preview *preview, int record, const Schema *model);

/* A resumed run must find the very rows that it started with, so a run from a version 1 model does
 * without the rules that came later. */
bool trains_version_1(const Reader *reader);

#endif
