/* The steps by which an encoding is learned from a data set. */
#ifndef MLPC_DATA_LEARN_H
#define MLPC_DATA_LEARN_H

#include "data/lookup.h"

typedef struct {
    const int32_t *rows; /* NULL for all */
    int32_t count;
} Subset;

static inline int32_t subset_row(Subset subset, int32_t index) {
    return subset.rows ? subset.rows[index] : index;
}

/* Fills an empty encoding with its columns' names and types, its task and its classes. */
Status choose_columns(Encoding *encoding, const Dataset *dataset, const DataOptions *options,
                      Text *notes);

/* Learns every scale, bin and category from the training rows. */
Status fit_encoding(Encoding *encoding, const Dataset *dataset, Subset train,
                    const DataOptions *options);

typedef struct {
    double cell;
    int32_t uses;
} Distinct;

/* The rows' different numbers, rising, then their words, a missing cell counting as one. The caller
 * frees `distinct`, also after a failure. */
Status find_distinct(Distinct **distinct, int32_t *count, Place place, Subset subset);

/* Makes these cells the column's categories, in sorted order. */
Status name_categories(Column *column, Place place, const Distinct *distinct, int32_t count);

#endif
