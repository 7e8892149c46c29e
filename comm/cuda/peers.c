/* Sets the clique kernel up: each rank maps the others' signals, inboxes and weights. */
#include <cuda.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/grow.h"
#include "comm/cuda/clique.h"
#include "comm/cuda/gpu.h"
#include "comm/routes.h"
#include "kernels/cuda/runtime/slots.h"

enum { SIGNALS, INBOX, PARAMS, BF16_PARAMS, SHARED };
enum { PROBE_SECONDS = 10 };

/* What a rank tells the others. */
typedef struct {
    uintptr_t process[2];
    cudaUUID_t card;
    int gpu, sms;
    struct {
        char *at;                  /* NULL if there is none */
        cudaIpcMemHandle_t handle; /* of the whole allocation */
        size_t offset;
    } array[SHARED];
} Export;

typedef struct {
    CliqueStep step;
    int blocks;
    void *mapped[CLIQUE_RANKS][SHARED];
    Signals *signals;
    bool exported;
} Peers;

static Peers *peers_of(const Reducer *reducer) { return ((Gpu *)reducer->own)->peers; }

static Status finish(Reducer *reducer) {
    Cuda *cuda = cuda_of(reducer->backend);
    Peers *peers = peers_of(reducer);
    CliqueStep *step = &peers->step;
    step->last_order = tree_order(reducer->last);
    step->losses = cuda->losses;
    step->update = cuda_update_range(cuda, reducer->backend->plan.shard.range[0], 0);
    step->next = cuda_next_rows(cuda);
    if (((Gpu *)reducer->own)->gated)
        TRY(cuda_status(launch_clique_gate(cuda->queue, &step->clique)));
    return cuda_status(launch_clique_step(cuda->queue, peers->blocks, step));
}

/* A peer cannot change its slice meanwhile, as its next step waits for ours. */
static Status gather_params(Reducer *reducer) {
    const CliqueStep *step = &peers_of(reducer)->step;
    for (int rank = 0; rank < step->clique.ranks; rank++) {
        const size_t first = step->peer[rank].first, count = step->peer[rank].end - first;
        if (rank != step->clique.rank && count)
            TRY(cuda_status(cudaMemcpyAsync(reducer->params + 4 * first,
                                            step->peer[rank].params + first, count * sizeof(float4),
                                            cudaMemcpyDefault, reducer->backend->stream)));
    }
    return STATUS_OK;
}

static Status check_peers(Reducer *reducer, bool idle) {
    if (!idle) return STATUS_OK;
    int *late = &cuda_of(reducer->backend)->pinned->late;
    TRY(cuda_status(cudaMemcpyAsync(late, &peers_of(reducer)->signals->late, sizeof *late,
                                    cudaMemcpyDeviceToHost, reducer->backend->stream)));
    TRY(cuda_status(cudaStreamSynchronize(reducer->backend->stream)));
    if (*late == NO_GRADIENT) return fail(STATUS_DEVICE, "a rank's gradient did not arrive");
    return *late ? fail(STATUS_DEVICE, "rank %d missed a barrier", *late - 1) : STATUS_OK;
}

static void close_peers(Reducer *reducer) {
    Peers *peers = peers_of(reducer);
    /* Cannot hang, as the kernel's waits time out. */
    (void)cudaStreamSynchronize(reducer->backend->stream);
    for (int rank = 0; rank < CLIQUE_RANKS; rank++)
        for (int i = 0; i < SHARED; i++)
            if (peers->mapped[rank][i]) (void)cudaIpcCloseMemHandle(peers->mapped[rank][i]);
    /* Memory must outlast every peer's mapping of it. */
    if (peers->exported && !reducer->ranks->lost) (void)ranks_settle(reducer->ranks, STATUS_OK);
    (void)cudaFree(peers->signals);
}

static Status export_memory(Export *own, const Reducer *reducer, Signals *signals) {
    struct cudaDeviceProp card;
    own->gpu = reducer->backend->plan.gpu;
    TRY(cuda_status(cudaGetDeviceProperties(&card, own->gpu)));
    own->card = card.uuid;
    own->sms = card.multiProcessorCount;
    /* Containers can repeat a process's number, and forks its addresses. */
    own->process[0] = (uintptr_t)getpid();
    own->process[1] = (uintptr_t)finish;
    __typeof__(cuMemGetAddressRange) *address_range = NULL;
    TRY(find_in_driver("cuMemGetAddressRange", (void **)&address_range));
    void *const arrays[SHARED] = {signals, reducer->inbox, reducer->params, reducer->bf16_params};
    for (int i = 0; i < SHARED && arrays[i]; i++) {
        char *at = own->array[i].at = arrays[i];
        CUdeviceptr base = 0;
        if (address_range(&base, &(size_t){0}, (CUdeviceptr)at) != CUDA_SUCCESS)
            return fail(STATUS_DEVICE, "the driver cannot share memory");
        own->array[i].offset = (CUdeviceptr)at - base;
        TRY(cuda_status(cudaIpcGetMemHandle(&own->array[i].handle, at - own->array[i].offset)));
    }
    return STATUS_OK;
}

static bool same_card(const Export *a, const Export *b) {
    return memcmp(&a->card, &b->card, sizeof a->card) == 0;
}

/* Ranks that are threads of one process have the same addresses. */
static cudaError_t map_peer(Peers *peers, int rank, const Export *peer, const Export *own) {
    const bool is_thread = memcmp(peer->process, own->process, sizeof own->process) == 0;
    cudaError_t error = cudaSuccess;
    if (is_thread && !same_card(peer, own)) error = cudaDeviceEnablePeerAccess(peer->gpu, 0);
    if (error == cudaErrorPeerAccessAlreadyEnabled) error = cudaSuccess;
    char *at[SHARED] = {0};
    for (int i = 0; i < SHARED && peer->array[i].at && !error; i++) {
        void **mapped = &peers->mapped[rank][i];
        if (!is_thread)
            error =
                cudaIpcOpenMemHandle(mapped, peer->array[i].handle, cudaIpcMemLazyEnablePeerAccess);
        if (!error) at[i] = is_thread ? peer->array[i].at : (char *)*mapped + peer->array[i].offset;
    }
    (void)cudaGetLastError();
    peers->step.clique.signals[rank] = (Signals *)at[SIGNALS];
    peers->step.peer[rank].inbox = (uint4 *)at[INBOX];
    peers->step.peer[rank].params = (float4 *)at[PARAMS];
    peers->step.peer[rank].bf16_params = (uint2 *)at[BF16_PARAMS];
    return error;
}

static Status map_peers(const Reducer *reducer, Peers *peers, const Export *exports) {
    for (int rank = 0; rank < reducer->ranks->count; rank++) {
        const cudaError_t error =
            map_peer(peers, rank, &exports[rank], &exports[reducer->ranks->rank]);
        if (error)
            return fail(STATUS_DEVICE, "cannot address rank %d's GPU (%s)", rank,
                        cudaGetErrorString(error));
    }
    return STATUS_OK;
}

/* A rank takes at most half of its card, where the next step's first kernel then starts early. */
static Status size_grid(const Reducer *reducer, Peers *peers, const Export *exports) {
    const int ranks = reducer->ranks->count;
    int in_sm = 0;
    TRY(cuda_status(clique_blocks_in_sm(&in_sm)));
    int most = CLIQUE_BLOCKS - 1;
    for (const Export *rank = exports; rank < exports + ranks; rank++) {
        int sharing = 0;
        for (int peer = 0; peer < ranks; peer++) sharing += same_card(rank, &exports[peer]);
        ((Gpu *)reducer->own)->gated |= sharing > 1;
        most = min_int(most, in_sm * rank->sms / max_int(2, sharing));
    }
    const int spare = 1 + most / 12;
    peers->step.workers = max_int(ranks, min_int(reducer->chunks.count, most - spare));
    peers->blocks = (int)peers->step.workers + spare;
    return STATUS_OK;
}

/* Shows whether the peers' writes arrive. */
static Status probe(Reducer *reducer, Peers *peers) {
    Clique brief = peers->step.clique;
    brief.timeout_ns = (uint64_t)(1e9 * fmin(PROBE_SECONDS, reducer->ranks->timeout));
    TRY(cuda_status(launch_clique_gate(cuda_of(reducer->backend)->queue, &brief)));
    return check_peers(reducer, true);
}

/* Passes a failure on, so that all ranks know that they can still meet. */
static Status agree(Reducer *reducer, Status status) {
    int failed = status ? reducer->ranks->rank : CLIQUE_RANKS;
    char why[512] = "";
    if (status) (void)snprintf(why, sizeof why, "%s", error_message());
    TRY(ranks_least(reducer->ranks, &failed));
    if (failed == CLIQUE_RANKS) return STATUS_OK;
    TRY(ranks_broadcast(reducer->ranks, failed, why, sizeof why));
    (void)snprintf(reducer->why_no_clique, sizeof reducer->why_no_clique,
                   "the GPUs cannot form a clique (rank %d: %s). NCCL may hang on the same peer"
                   " access; if so, set NCCL_P2P_DISABLE=1",
                   failed, why);
    return fail(STATUS_DEVICE, "use --reduce ordered, as %s", reducer->why_no_clique);
}

static Status share_memory(Reducer *reducer, Peers *peers) {
    Ranks *ranks = reducer->ranks;
    cudaStream_t stream = reducer->backend->stream;
    const size_t inbox_bytes = reducer->routes.order.count * reducer->longest_slice * sizeof(float);
    TRY(cuda_status(cudaMalloc((void **)&peers->signals, sizeof(Signals))));
    TRY(cuda_status(cudaMemsetAsync(peers->signals, 0, sizeof(Signals), stream)));
    TRY(cuda_status(cudaMemsetAsync(reducer->inbox, EMPTY_BYTE, inbox_bytes, stream)));
    TRY(cuda_status(cudaStreamSynchronize(stream)));

    Export exports[CLIQUE_RANKS] = {0};
    TRY(agree(reducer, export_memory(&exports[ranks->rank], reducer, peers->signals)));
    TRY(ranks_gather(ranks, exports, ranks->count, sizeof *exports));
    peers->exported = true;
    TRY(agree(reducer, map_peers(reducer, peers, exports)));
    TRY(size_grid(reducer, peers, exports));
    return agree(reducer, probe(reducer, peers));
}

static void describe_step(CliqueStep *step, const Reducer *reducer) {
    const Ranks *ranks = reducer->ranks;
    const Routes *routes = &reducer->routes;
    const Chunks chunks = reducer->chunks;
    const Span all = reducer->buckets->chunks;
    *step =
        (CliqueStep){.clique = {ranks->rank, ranks->count, (uint64_t)(1e9 * ranks->timeout), {0}},
                     .inbox_stride = reducer->longest_slice / 4,
                     .slot_stride = (chunks.size + PAD) / 4,
                     .chunk_size = chunks.floats / 4,
                     .first_chunk = slice_of(all, ranks->rank, ranks->count).first,
                     .all_chunks = chunks.count - 1,
                     .slots = (float4 *)cuda_of(reducer->backend)->slots,
                     .order = routes->order};
    for (int rank = 0; rank < ranks->count; rank++) {
        const Range slice = chunk_range(chunks, slice_of(all, rank, ranks->count));
        step->peer[rank].first = slice.first / 4;
        step->peer[rank].end = min_size(slice.first + slice.count, chunks.size) / 4;
    }
    for (int t = 0; t < routes->order.count; t++) {
        step->first_term += routes->holder[t].rank < ranks->rank;
        step->own_terms += routes->holder[t].rank == ranks->rank;
    }
}

Status clique_open(Reducer *reducer) {
    const Ranks *ranks = reducer->ranks;
    if (ranks->count > CLIQUE_RANKS || ranks->local_count != ranks->count)
        return fail(STATUS_USAGE, "--reduce clique takes up to %d GPUs of one machine",
                    CLIQUE_RANKS);
    Gpu *gpu = reducer->own;
    Peers *peers = NULL;
    TRY(NEW(peers, 1));
    gpu->peers = peers;
    gpu->check_peers = check_peers;
    gpu->close_peers = close_peers;
    describe_step(&peers->step, reducer);
    TRY(share_memory(reducer, peers));
    reducer->transport.finish = finish;
    reducer->transport.gather_params = gather_params;
    return STATUS_OK;
}
