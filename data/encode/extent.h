/* The range of values that a model has seen. Beyond it, a prediction is a guess. */
#ifndef MLPC_DATA_ENCODE_EXTENT_H
#define MLPC_DATA_ENCODE_EXTENT_H

#include "data/encode/lookup.h"

/* Widens the range of each feature that has one to take in the data's, and stops calling a target
 * non-negative if the data shows otherwise. */
Status extent_widen(Encoding *encoding, const Dataset *dataset);

/* The rows with a value that lies outside its range by more than that range's width. */
typedef struct {
    int64_t rows;
    int feature; /* of the first such value */
    double value;
} FarRows;

Status extent_count_far(FarRows *far, const Encoding *encoding, const Table *table,
                        const Lookup *lookups /* [features] */);

#endif
