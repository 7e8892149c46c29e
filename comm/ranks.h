/* The processes of one run, and what their hosts tell each other.
 *
 * A rank can fail anywhere, so every exchange outside a step opens with a meeting at which each
 * gives its status. A rank that has failed goes straight to ranks_settle, which the others take for
 * whichever meeting they reach next, and all return its failure. NULL stands for a lone rank. */
#ifndef MLPC_COMM_RANKS_H
#define MLPC_COMM_RANKS_H

#include "comm/link.h"

enum { DEFAULT_TIMEOUT = 300 };

/* As mlpc_watch. */
typedef void (*Watch)(double seconds, const char *what);

typedef struct mlpc_ranks {
    int rank, count;
    int local_rank, local_count; /* on this machine */
    int host[MAX_RANKS];         /* the first rank on each one's machine */
    int sharing_cores;           /* local ranks that may run on this one's cores, itself included */
    unsigned generation;         /* of the process that joined */
    double timeout;
    Watch watch;
    Link *link;
    bool entangled; /* the others may be waiting for us in a GPU's collective, not at a meeting */
    bool told;      /* a meeting has passed on a failure, which ranks_settle has yet to report */
    bool lost;      /* a rank did not answer, so no more can be said */
} Ranks;

static inline int ranks_own(const Ranks *ranks) { return ranks ? ranks->rank : 0; }
static inline int ranks_count(const Ranks *ranks) { return ranks ? ranks->count : 1; }

/* How many processes a launcher started; 1 if none did. */
Status ranks_launched(int *count);

/* Both need `timeout` and `watch` set, and ranks_leave even if they fail. */
Status ranks_join_mpi(Ranks *ranks, int launched);
Status ranks_join_sockets(Ranks *ranks, int rank, int count, const int *sockets);
void ranks_leave(Ranks *ranks);

/* A meeting, which passes on another rank's failure. */
Status ranks_meet(Ranks *ranks);
/* Ends a call that all ranks made: returns a failure on all of them if `status` is one on any. */
Status ranks_settle(Ranks *ranks, Status status);

/* Each rank has filled in its tree_share of the n items, and gets the others'. */
Status ranks_gather(Ranks *ranks, void *items, int n, size_t item_bytes);
/* The value becomes the least that any rank gave. */
Status ranks_least(Ranks *ranks, int *value);
/* Every rank gets the bytes that `root` has. Their number is a multiple of 4. */
Status ranks_broadcast(Ranks *ranks, int root, void *data, size_t bytes);
/* Each rank has `count` items on the heap. They are replaced by all ranks' items, in rank order. */
Status ranks_concatenate(Ranks *ranks, void **items, size_t *count, size_t item_bytes);

/* Moves the messages, with no meeting. Names the ranks that miss the deadline. */
Status ranks_exchange(Ranks *ranks, Message *messages, int n);

/* Brackets a call that waits for other ranks and cannot be interrupted. NULL ends it. */
void ranks_watch(const Ranks *ranks, const char *what);

/* For polling. Starts as {.seconds = limit}. */
typedef struct {
    double seconds, waited, last;
} Deadline;

/* Lets other threads run. Returns false once the time is up. */
bool deadline_wait(Deadline *deadline);

#endif
