/* What the first lines of a delimited file say about the rest. */
#ifndef MLPC_DATA_READ_SNIFF_H
#define MLPC_DATA_READ_SNIFF_H

#include "data/read/decimal.h"
#include "data/read/header.h"

typedef struct {
    int columns;
    int skipped; /* records before the first row of data: titles and the header */
    Words names; /* empty without a header */
    HeaderCopy copy;
    bool *used; /* [columns]: those that the model reads, or all */
    DecimalGuess decimal;
} Heading;

/* Sets the delimiter in the reader's dialect, too. Free the heading after a failure too. */
Status sniff(Reader *reader, Heading *heading);
void heading_free(Heading *heading);

#endif
