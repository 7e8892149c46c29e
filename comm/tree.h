/* A batch's gradient is one fixed binary tree over its parts, the micro-batches:
 *
 *     ((0 + 1) + (2 + 3)) + ((4 + 5) + 6)
 *
 * It is summed left to right on a stack. Each rank takes a run of parts, makes the additions that
 * lie wholly inside it, and is left with a few subtrees. The reduction makes the other additions,
 * so the number of ranks decides only where each one is made. */
#ifndef MLPC_COMM_TREE_H
#define MLPC_COMM_TREE_H

#include <stdint.h>

#include "base/portable.h"

enum {
    MAX_TERMS = 384, /* keeps Terms within a kernel's arguments */
    MAX_TREE_DEPTH = 32,
};

/* The parts [first, end). */
typedef struct {
    int first, end;
} Span;

/* Arrays to sum: push each one, then add the stack's top two `closes` times. */
typedef struct {
    int count;
    const void *at[MAX_TERMS];
    uint8_t closes[MAX_TERMS];
} Terms;

FORMULA int tree_parts(int batch, int micro_batch) { return (batch - 1) / micro_batch + 1; }

/* Equal runs, but for the last ranks', which may be short or empty. */
C_API Span tree_share(int parts, int rank, int ranks);

/* The largest subtree that starts `span` and stays inside it. */
C_API Span tree_subtree(int parts, Span span);

/* The additions that follow the push of `subtree`, on a stack that began at part `floor`. */
C_API int tree_closes(int parts, int floor, Span subtree);

/* The deepest that a rank's stack gets; at least 1. */
C_API int tree_slots(int parts, Span share);

#endif
