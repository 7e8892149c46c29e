/* How slices travel between ranks. Within a machine they go straight to where they are wanted.
 * Between machines they go through a relay, so that each crosses the network once a machine:
 *
 *   a machine's ranks --> its relay for the slice, which sums them --network--> the slice's owner
 *
 * and back the same way. A machine's ranks take turns at being the relay. It makes the additions
 * that lie inside its machine's run of the tree, so the sum keeps its bits. */
#ifndef MLPC_COMM_ROUTES_H
#define MLPC_COMM_ROUTES_H

#include "comm/reduce.h"

/* The chunks of a bucket that a rank owns. */
static inline Span slice_of(Span bucket, int rank, int ranks) {
    const int count = bucket.end - bucket.first;
    return (Span){bucket.first + count * rank / ranks, bucket.first + count * (rank + 1) / ranks};
}

Status routes_plan(Reducer *reducer);

/* Leaves the tree's sum of this rank's slice in slot 0. */
Status routes_scatter(Reducer *reducer, Span bucket);

/* An array that has an item for each float of a slot, or one for each chunk. */
typedef struct {
    void *data; /* NULL to leave it out */
    size_t item_bytes;
    Range items; /* those that travel */
    bool by_chunk;
} Spread;

/* Gives every rank the others' slices of two arrays. */
Status routes_gather(Reducer *reducer, Span bucket, const Spread arrays[2], Exchange exchange);

#endif
