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
    int length; /* of its name: of equal numbers, the shortest spelling comes first */
} NumberedCategory;

typedef struct {
    Place place;
    Table *spelled; /* the column as text, if that took a copy; `place` then points to it */
    double *words;  /* the value of a missing cell, then each word's; or NULL */
    NumberedCategory *numbers; /* the categories that are numbers, rising; NULL for other types */
    int number_count;
} Lookup;

/* Refuses cells that are not of the column's type. Free the lookup after a failure too. */
Status lookup_open(Lookup *lookup, const Dataset *dataset, Place place, const Column *column);
void lookup_free(Lookup *lookup);

/* The category that has this value, or UNSEEN. */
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

/* The cell's word, or else its number printed into `buffer`. */
const char *place_cell_text(Place place, double cell, NumberText *buffer);

static inline const char *place_text(Place place, int32_t row, NumberText *buffer) {
    return place_cell_text(place, table_cell(place.table, row, place.index), buffer);
}

/* Whether the text is a whole number that is no code: 3, +3 or 3.0, but not 003 or one too long for
 * a double. */
bool spells_whole_number(const char *text, char decimal, double *value);

/* For qsort, of anything that starts with a double. */
int compare_doubles(const void *left, const void *right);

#endif
