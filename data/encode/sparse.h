/* What LIBSVM rows need beyond dense ones, so that their cost follows the indices that occur. */
#ifndef MLPC_DATA_ENCODE_SPARSE_H
#define MLPC_DATA_ENCODE_SPARSE_H

#include "data/encode/lookup.h"

/* Marks the positions that are to get no input, and refuses a table that is too sparse for a dense
 * net. The caller frees `skipped`, also after a failure. */
Status sparse_choose_inputs(bool **skipped, const Table *table, Text *notes);

/* Encodes a row by writing its few values over the encoding of a row of zeros. */
typedef struct {
    const Encoding *encoding;
    const Lookup *lookup; /* [features] */
    float *zeros;         /* [inputs, padded] */
    int *feature_at;      /* [the table's columns]: the feature's number + 1, or 0 for none */
    int *first_input;     /* [features] */
} SparseEncoder;

/* Borrows the encoding and its features' lookups. Free the encoder after a failure too. */
Status sparse_open(SparseEncoder *encoder, const Encoding *encoding, const Lookup *lookup);
void sparse_free(SparseEncoder *encoder);

void sparse_encode(const SparseEncoder *encoder, int32_t row, float *x /* [inputs, padded] */);

/* The table's values at indices that no feature reads. */
int64_t sparse_count_unread(const SparseEncoder *encoder);

#endif
