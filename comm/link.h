/* Moves host memory between ranks, through MPI or sockets. Nothing here waits for another rank
 * but opening and closing MPI: the caller polls, and so keeps the deadline. */
#ifndef MLPC_COMM_LINK_H
#define MLPC_COMM_LINK_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "model/tree.h"

enum { MAX_RANKS = 256, CLIQUE_RANKS = 8, MAX_MESSAGES = 8 * MAX_RANKS };

/* Messages between two ranks are matched in the order listed. */
typedef struct {
    int peer;
    bool send;
    void *data;
    size_t bytes; /* a multiple of 4; 0 once it has arrived or left, or if there is none */
} Message;

typedef struct Link Link;
struct Link {
    int rank, count;
    /* Optional: called once, before `advance` is. */
    Status (*start)(Link *, Message *messages, int n);
    Status (*advance)(Link *, Message *messages, int n);
    /* `together` says that all ranks are closing, with no message under way. */
    void (*close)(Link *, bool together);
};

/* sockets[r] is a stream socket to rank r. They stay the caller's. */
Status link_sockets(Link **link, int rank, int count, const int *sockets);
/* Joins all the processes that the launcher started. */
Status link_mpi(Link **link);

#endif
