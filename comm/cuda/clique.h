/* What the clique kernel is given, and its instances for gradients. */
#ifndef MLPC_COMM_CUDA_CLIQUE_H
#define MLPC_COMM_CUDA_CLIQUE_H

#include <cuda_runtime_api.h>

#include "comm/tree.h"

enum { CLIQUE_RANKS = 8, CLIQUE_BLOCKS = 32 };

/* One for each rank, in its device memory. It starts as zeros. */
typedef struct {
    uint32_t arrived[CLIQUE_BLOCKS][CLIQUE_RANKS]; /* barriers that each peer has reached */
    uint32_t sent[CLIQUE_BLOCKS][CLIQUE_RANKS];
    int late; /* 1 + a rank that missed a barrier; results mean nothing from then on */
} Signals;

/* Addresses are as this rank sees them. */
typedef struct {
    int rank, ranks;
    uint64_t timeout_ns; /* at each barrier */
    Signals *signals[CLIQUE_RANKS];
    void *out[CLIQUE_RANKS];
} Clique;

typedef enum { CLIQUE_ONE_SHOT, CLIQUE_SPLIT } CliqueForm;

C_API cudaError_t launch_clique(cudaStream_t, const Clique *, const Terms *, size_t count,
                                CliqueForm);
/* The same sum on one GPU, with no barriers. */
C_API cudaError_t launch_fold(cudaStream_t, float *out, const Terms *, size_t count);

#endif
