/* A batch's gradient is one fixed binary tree over its parts, the micro-batches:
 *
 *     ((0 + 1) + (2 + 3)) + ((4 + 5) + 6)
 *
 * It is summed left to right on a stack. Each rank takes a run of parts, makes the additions that
 * lie wholly inside it, and is left with a few subtrees. The reduction makes the other additions,
 * so the number of ranks decides only where each one is made. */
#ifndef MLPC_MODEL_TREE_H
#define MLPC_MODEL_TREE_H

#include <stdint.h>

#include "base/portable.h"

enum {
    MAX_TERMS = 384, /* keeps SumTerms within a kernel's arguments */
    MAX_TREE_DEPTH = 32,
    MAX_TERM_RUN = 8,
};

/* The parts, chunks or ranks [first, end). */
typedef struct {
    int first, end;
} Span;

/* How to sum: push each term, then add the stack's top two `closes` times. */
typedef struct {
    int count;
    uint8_t closes[MAX_TERMS];
    /* A shortcut: each term and this many after it add up as the tree of so many parts does. */
    uint8_t run[MAX_TERMS];
} SumOrder;

typedef struct {
    SumOrder order;
    const void *at[MAX_TERMS];
} SumTerms;

/* The additions that follow a pass, on the stack of slots. Its `leaves` micro-batches are a
 * subtree, whose sum is added to each of the `below` slots under them. The result is in `first`. */
typedef struct {
    int first, below, leaves;
} SlotSum;

FORMULA int tree_parts(int batch, int micro_batch) { return (batch - 1) / micro_batch + 1; }

/* Equal runs, but for the last ranks', which may be short or empty. */
C_API Span tree_share(int parts, int rank, int ranks);

/* The largest subtree that starts `span` and stays inside it. */
C_API Span tree_subtree(int parts, Span span);

/* The additions that follow the push of `subtree`, on a stack that began at part `floor`. */
C_API int tree_closes(int parts, int floor, Span subtree);

/* The deepest that a rank's stack gets; at least 1. */
C_API int tree_slots(int parts, Span share);

/* Appends a term. */
C_API void tree_push(SumOrder *order, int closes);

C_API SumOrder tree_order(SlotSum sum);

#endif
