/* What the first lines of a delimited file say about the rest. */
#ifndef MLPC_DATA_SNIFF_H
#define MLPC_DATA_SNIFF_H

#include <csv.h>

#include "data/reader.h"

typedef struct {
    int columns;
    int skipped; /* records before the first row of data: titles and the header */
    Words names; /* empty without a header */
} Heading;

/* Settles the delimiter and the decimal mark in the reader's dialect, too. */
Status sniff(Reader *reader, Heading *heading);

/* Shared with the reader, so that both see the same cells. */
void start_parser(struct csv_parser *parser, char delimiter);
char *trim_cell(char *cell, size_t *length);
Status check_text(const char *cell, size_t length, const char *file, int64_t line);

#endif
