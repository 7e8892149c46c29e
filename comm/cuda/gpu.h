/* What the transports between GPUs share. */
#ifndef MLPC_COMM_CUDA_GPU_H
#define MLPC_COMM_CUDA_GPU_H

#include "comm/reduce.h"
#include "kernels/cuda/runtime/device.h"

typedef struct {
    cudaStream_t stream; /* the step's, or `side` between a fork and a join */
    cudaStream_t side;   /* for reductions that overlap the backward pass */
    cudaEvent_t forked, joined;
    bool gated; /* some ranks of a clique share a card; see launch_clique_gate */
    /* Looks for a failure among the peers. `idle` says that all queued work has ended. */
    Status (*check_peers)(Reducer *, bool idle);
    void (*close_peers)(Reducer *);
    void *peers; /* nccl.c's or peers.c's; freed after close_peers */
} Gpu;

/* Each fills in the last three of Gpu, and its entries of the transport. */
Status nccl_open(Reducer *reducer);
Status clique_open(Reducer *reducer);

#endif
