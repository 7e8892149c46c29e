/* The end of a step in one kernel, for GPUs that can write to each other's memory. Every rank
 * launches it alike, in place of the update. No rank ever reads from a peer, so each exchange is a
 * trip one way.
 *
 *   this rank                                            every rank, this one too
 *
 *   1. slots --sum own subtrees----------------------->  the inbox of each slice's owner
 *   2. inbox --sum the terms--> own slice --squares--->  signals
 *   3. all squares --norm--> update own slice -------->  weights, in the working precision
 *
 * The first two need no fence: a word of an inbox is EMPTY until its value arrives, and a square's
 * sign tells its step from the last. A barrier ends the third. */
#ifndef MLPC_COMM_CUDA_CLIQUE_H
#define MLPC_COMM_CUDA_CLIQUE_H

#include "comm/link.h"
#include "kernels/cuda/common/launch.h"

enum { CLIQUE_BLOCKS = 512, EMPTY_BYTE = 0xff, NO_GRADIENT = -1 };

/* One for each rank, in its device memory. It starts as zeros. */
typedef struct {
    uint64_t squares[MAX_CHUNKS];                  /* doubles, negated in every other step */
    uint64_t losses[MAX_TERMS];                    /* each under the step's number */
    uint32_t arrived[CLIQUE_BLOCKS][CLIQUE_RANKS]; /* barriers that each peer has reached */
    uint32_t passed[CLIQUE_BLOCKS];
    /* 1 + a rank that missed a barrier, or NO_GRADIENT. Results mean nothing from then on. */
    int late;
} Signals;

/* Addresses are as this rank sees them. */
typedef struct {
    int rank, ranks;
    uint64_t timeout_ns; /* of each wait */
    Signals *signals[CLIQUE_RANKS];
} Clique;

/* Every thread has little to do, so the host works out what it can. Sizes and indices count fours
 * of floats. */
typedef struct {
    Clique clique;
    struct {
        uint4 *inbox; /* [order.count, inbox_stride] */
        float4 *params;
        uint2 *bf16_params;
        unsigned first, end; /* its slice */
    } peer[CLIQUE_RANKS];
    unsigned workers; /* blocks that take the gradient; the others start on the loss and `next` */
    unsigned inbox_stride, slot_stride, chunk_size;
    int first_chunk, all_chunks; /* of this rank's slice; of the net, less the loss */

    /* This rank's subtrees are the terms from `first_term` on, one in each slot. The last has yet
     * to be summed, in `last_order`, from its slot and those above. */
    float4 *slots;
    int first_term, own_terms;
    SumOrder last_order, order;
    PassLosses losses;

    Update update; /* of this rank's slice */
    NextRows next;
} CliqueStep;

/* All ranks launch as many blocks, fewer than CLIQUE_BLOCKS, and all must be resident at once. */
C_API cudaError_t launch_clique_step(Queue, int blocks, const CliqueStep *);
C_API cudaError_t clique_blocks_in_sm(int *blocks);

/* Holds the next kernel back until every rank has started this one. On a shared card, a rank's
 * waiting blocks would otherwise take the room that a peer's last GEMM needs. */
C_API cudaError_t launch_clique_gate(Queue, const Clique *);

#endif
