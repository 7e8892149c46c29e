/* Counts what a model could not use of a file as it was, to tell the user. */
#ifndef MLPC_DATA_ENCODE_TALLY_H
#define MLPC_DATA_ENCODE_TALLY_H

#include "data/encode/extent.h"

typedef struct {
    int64_t missing, unseen;
    char *example;
} Misfits;

/* Over all pieces of a file. It starts as {0}. */
typedef struct {
    char *file;
    bool by_position, no_weights;
    int64_t no_target, unknown_indices;
    Misfits *feature;
    FarRows far;
} Tally;

/* Adds one piece's missing cells, unseen categories and far values. */
Status tally_inputs(Tally *tally, const Encoding *encoding, const Table *table,
                    const Lookup *lookups /* [features] */);

/* Adds the counts of tally_inputs over later rows. Both tallies still need finishing. */
void tally_merge(Tally *tally, Tally *later, const Encoding *encoding);

/* Writes the notes unless `status` is a failure, frees what the tally holds, and returns `status`.
 */
Status tally_finish(Tally *tally, const Encoding *encoding, Status status, Text *notes);

#endif
