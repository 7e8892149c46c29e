/* One column of a data set, read as one column of an encoding. */
#ifndef MLPC_DATA_ENCODE_LOOKUP_H
#define MLPC_DATA_ENCODE_LOOKUP_H

#include "data/encode/encoding.h"
#include "data/read/table.h"

enum { UNSEEN = -1 }; /* the value of a category that the encoding lacks */

typedef struct {
    const Table *table;
    int index;
} Place;

/* Positions are those of Column.position. */
int dataset_positions(const Dataset *dataset);
Place dataset_place(const Dataset *dataset, int position);

typedef struct {
    double number;
    int category;
} NumberedCategory;

typedef struct {
    Place place;
    double *words;             /* the value of a missing cell, then each word's; or NULL */
    NumberedCategory *numbers; /* rising; NULL unless the column is a category */
    int number_count;
} Lookup;

/* Refuses cells that are not of the column's type. Free the lookup after a failure too. */
Status lookup_open(Lookup *lookup, const Dataset *dataset, Place place, const Column *column);
void lookup_free(Lookup *lookup);

/* The order that a column's own dates show; DATES_AUTO when none of them needs one. */
Status find_date_order(Place place, const char *name, DateOrder *order);

double lookup_category(const Lookup *lookup, double number);

/* A cell that is a number, as code_apply takes it. */
static inline double lookup_number(const Lookup *lookup, double cell) {
    return lookup->numbers ? lookup_category(lookup, cell) : cell;
}

/* As code_apply takes it. */
static inline double lookup_value(const Lookup *lookup, int32_t row) {
    const double cell = table_cell(lookup->place.table, row, lookup->place.index);
    if (isnan(cell)) return lookup->words ? lookup->words[word_of_cell(cell) + 1] : cell;
    return lookup_number(lookup, cell);
}

/* The cell much as the file spells it. `buffer` may hold the result. */
const char *place_text(Place place, int32_t row, NumberText *buffer);

/* For qsort, of anything that starts with a double. */
int compare_doubles(const void *left, const void *right);

#endif
