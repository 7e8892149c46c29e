/* The end of a step that ranks share. Each rank owns a slice of the gradient, and finishes the
 * tree's sum there. What it then sends back depends on the back end:
 *
 *   whole:    scatter, sum, gather the gradient and its squares, update everything
 *   sharded:  scatter, sum, gather the squares, update the slice, gather the weights
 *
 * The second is ZeRO-1. It sends a quarter less in bf16, and takes one more exchange. */
#ifndef MLPC_COMM_REDUCE_H
#define MLPC_COMM_REDUCE_H

#include "comm/ranks.h"
#include "kernels/backend.h"

typedef enum { REDUCE_AUTO, REDUCE_ORDERED, REDUCE_NCCL, REDUCE_CLIQUE } Reduction;

/* Chunks of a slot, which are whole once `layer` has had its backward pass. */
typedef struct {
    Span chunks;
    int layer;
} Bucket;

typedef struct Reducer Reducer;
typedef Status (*Exchange)(Reducer *, Message *messages, int n);

/* How a device moves and adds gradients. A GPU's entries queue their work, and so are recorded
 * with the step. */
typedef struct {
    /* out = the sum of the terms, one of which may be `out`. All point at the chunks' start.
     * `whole` says that this is the step's gradient, whose squares a GPU then adds up. */
    Status (*fold)(Reducer *, float *out, const SumTerms *, Span chunks, bool whole);
    Exchange exchange;
    /* Optional: in slot 0, in place of the scatter, the sum and the gather. */
    Status (*all_reduce)(Reducer *, Range);
    /* Optional, and both or neither: all of reducer_finish, and the gather of reducer_end_steps. */
    Status (*finish)(Reducer *), (*gather_params)(Reducer *);
    /* Optional: what follows `fork` runs beside the step's own work, until `join`. */
    Status (*fork)(Reducer *), (*join)(Reducer *);
    /* Optional: waits for all that is queued, until the deadline. */
    Status (*wait)(Reducer *);
    void (*close)(Reducer *);
} Transport;

/* A subtree that one machine sums before it sends it to another. */
typedef struct {
    Span terms;
    int closes; /* after it, in the whole tree */
} MachineTerm;

/* Who holds which term of the tree; see routes.h. */
typedef struct {
    SumOrder order; /* of every rank's subtrees, which are the terms */
    struct {
        int rank, slot;
    } holder[MAX_TERMS];
    MachineTerm machine_term[MAX_TERMS];
    int machine_terms;
    Span machine[MAX_RANKS]; /* each rank's */
    Span local_terms;        /* those that this rank's machine holds */
    int inboxes;
} Routes;

struct Reducer {
    Ranks *ranks;
    Backend *backend;
    Reduction reduction; /* never REDUCE_AUTO, once it is open */
    /* Empty unless the GPUs tried to form a clique and all found that they cannot. */
    char why_no_clique[MESSAGE_BYTES];
    int parts;
    Span share;
    SlotSum last; /* the additions that the step's last pass leaves to us */

    Chunks chunks;
    Bucket buckets[MAX_LAYERS + 1];
    int bucket_count, sent; /* there are none if each rank takes the whole step */

    Routes routes;
    float *inbox; /* [routes.inboxes, longest_slice] */
    size_t longest_slice;
    Message messages[MAX_MESSAGES];
    int posted;

    /* The device's arrays. A CPU has none of them, and only bf16 has the last. */
    double *squares;
    float *params;
    void *bf16_params;

    Transport transport;
    void *own;     /* the transport's */
    Status status; /* the first failure */
};

/* Sets what in a plan depends on the ranks, given its net, batch and micro-batch. */
void reducer_plan(Plan *plan, const Ranks *ranks, Reduction reduction);

/* All ranks call both, with back ends that were opened on such plans and have their rows. Close it
 * even if opening fails, and before the back end. */
Status reducer_open(Reducer **reducer, Ranks *ranks, Backend *backend, Reduction reduction);
void reducer_close(Reducer *reducer);

/* Inside a step. The first may follow each backward of the last pass, and starts on what is whole
 * by then. The second ends the step, with its update. */
void reducer_start(Reducer *reducer, int layer);
void reducer_finish(Reducer *reducer);
/* After a call's steps. Every rank then has all the fp32 weights, and can read them by itself. */
Status reducer_end_steps(Reducer *reducer);

/* These fill in `transport`, `own`, `inbox` and the device's arrays. */
Status transport_host(Reducer *reducer);
Status transport_cuda(Reducer *reducer);

#endif
