/* What the first lines of a delimited file say about the rest. */
#ifndef MLPC_DATA_READ_SNIFF_H
#define MLPC_DATA_READ_SNIFF_H

#include "data/read/reader.h"

typedef struct {
    int columns;
    int skipped; /* records before the first row of data: titles and the header */
    Words names; /* empty without a header */
} Heading;

/* Settles the delimiter and the decimal mark in the reader's dialect, too. */
Status sniff(Reader *reader, Heading *heading);

#endif
