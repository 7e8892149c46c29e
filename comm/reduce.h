/* Finishes the tree across ranks, inside a step: every rank's slot 0 gets the whole gradient. */
#ifndef MLPC_COMM_REDUCE_H
#define MLPC_COMM_REDUCE_H

#include "comm/ranks.h"
#include "kernels/backend.h"

typedef enum { REDUCE_ORDERED, REDUCE_NCCL, REDUCE_CLIQUE } Reduction;

/* A stretch of a slot, which is whole once `layer` has had its backward pass. */
typedef struct {
    size_t first, count;
    int layer;
} Bucket;

typedef struct Reducer Reducer;

/* How a device moves and adds gradients. A GPU's entries queue their work, and so are recorded
 * with the step. */
typedef struct {
    /* out = the sum of the terms, one of which may be `out`. */
    Status (*fold)(Reducer *, float *out, const Terms *, size_t count);
    Status (*exchange)(Reducer *, Message *messages, int n);
    /* Optional: in place of two exchanges and a fold. */
    Status (*all_reduce)(Reducer *, Bucket);
    /* Optional: what follows `fork` runs beside the step's own work, until `join`. */
    Status (*fork)(Reducer *), (*join)(Reducer *);
    /* Optional: waits for all that is queued, until the deadline. */
    Status (*wait)(Reducer *);
    void (*close)(Reducer *);
} Transport;

struct Reducer {
    Ranks *ranks;
    Backend *backend;
    Reduction reduction;
    int parts;
    Span share;
    /* The last pass goes to slot `top`, and leaves it to us to add the slots from `bottom` up. */
    int bottom, top;

    Terms terms; /* every rank's subtrees, in the tree's order */
    struct {
        int rank, slot;
    } owner[MAX_TERMS];
    float *inbox; /* [terms.count, longest_slice] */
    size_t longest_slice;
    Message messages[MAX_MESSAGES];

    Bucket buckets[MAX_LAYERS + 1];
    int bucket_count, sent;

    Transport transport;
    void *own;     /* the transport's */
    Status status; /* the first failure */
};

/* Sets what in a plan depends on the ranks, given its net, batch and micro-batch. */
void reducer_plan(Plan *plan, const Ranks *ranks);

/* All ranks call both, with back ends opened on such plans. Close it even if opening fails, and
 * before the back end. */
Status reducer_open(Reducer **reducer, Ranks *ranks, Backend *backend, Reduction reduction);
void reducer_close(Reducer *reducer);

/* Inside a step. The first may follow each backward of the last pass, and starts on what is whole
 * by then. The second ends the reduction. */
void reducer_start(Reducer *reducer, int layer);
void reducer_finish(Reducer *reducer);

/* These fill in `transport`, `own` and `inbox`. */
Status transport_host(Reducer *reducer);
Status transport_cuda(Reducer *reducer);

#endif
