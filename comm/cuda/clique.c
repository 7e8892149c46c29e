/* Sets the clique kernel up between processes: each maps the others' slots and signals. */
#include <cuda.h>

#include "base/grow.h"
#include "comm/cuda/clique.h"
#include "comm/cuda/gpu.h"

/* The one-shot form reads `ranks` times as much, to save a trip to the peers. */
enum { ONE_SHOT_BYTES_READ = 2 << 20 };
enum { SLOTS, SIGNALS, SHARED };

typedef struct {
    cudaIpcMemHandle_t handle; /* of a whole allocation */
    size_t offset;
} Export;

typedef struct {
    Clique clique;
    void *mapped[CLIQUE_RANKS][SHARED];
    char *at[CLIQUE_RANKS][SHARED];
    bool exported;
} Peers;

static Peers *peers_of(const Reducer *reducer) { return ((Gpu *)reducer->own)->peers; }

static Status all_reduce(Reducer *reducer, Bucket bucket) {
    Peers *peers = peers_of(reducer);
    Clique *clique = &peers->clique;
    const size_t stride = slot_size(&reducer->backend->plan.net);
    for (int rank = 0; rank < clique->ranks; rank++)
        clique->out[rank] = (float *)peers->at[rank][SLOTS] + bucket.first;
    for (int t = 0; t < reducer->terms.count; t++)
        reducer->terms.at[t] =
            (float *)clique->out[reducer->owner[t].rank] + reducer->owner[t].slot * stride;
    const bool small = reducer->terms.count * bucket.count * sizeof(float) <= ONE_SHOT_BYTES_READ;
    return cuda_status(launch_clique(((Gpu *)reducer->own)->stream, clique, &reducer->terms,
                                     bucket.count, small ? CLIQUE_ONE_SHOT : CLIQUE_SPLIT));
}

static Status check_peers(Reducer *reducer, bool idle) {
    if (!idle) return STATUS_OK;
    const Clique *clique = &peers_of(reducer)->clique;
    int late = 0;
    TRY(cuda_status(cudaMemcpyAsync(&late, &clique->signals[clique->rank]->late, sizeof late,
                                    cudaMemcpyDeviceToHost, reducer->backend->stream)));
    TRY(cuda_status(cudaStreamSynchronize(reducer->backend->stream)));
    return late ? fail(STATUS_DEVICE, "rank %d missed a barrier", late - 1) : STATUS_OK;
}

static void close_peers(Reducer *reducer) {
    Peers *peers = peers_of(reducer);
    /* Cannot hang, as the kernel's barriers time out. */
    (void)cudaStreamSynchronize(reducer->backend->stream);
    for (int rank = 0; rank < CLIQUE_RANKS; rank++)
        for (int i = 0; i < SHARED; i++)
            if (peers->mapped[rank][i]) (void)cudaIpcCloseMemHandle(peers->mapped[rank][i]);
    /* Memory must outlast every peer's mapping of it. */
    if (peers->exported && !reducer->ranks->lost) (void)ranks_settle(reducer->ranks, STATUS_OK);
    (void)cudaFree(peers->at[reducer->ranks->rank][SIGNALS]);
}

static Status export_memory(Export *export, char *at) {
    __typeof__(cuMemGetAddressRange) *address_range = NULL;
    TRY(find_in_driver("cuMemGetAddressRange", (void **)&address_range));
    CUdeviceptr base = 0;
    if (address_range(&base, &(size_t){0}, (CUdeviceptr)at) != CUDA_SUCCESS)
        return fail(STATUS_DEVICE, "the driver cannot share the gradient: use --reduce ordered");
    export->offset = (CUdeviceptr)at - base;
    return cuda_status(cudaIpcGetMemHandle(&export->handle, at - export->offset));
}

static Status map_peer(Peers *peers, int rank, const Export *exports) {
    for (int i = 0; i < SHARED; i++) {
        const cudaError_t error = cudaIpcOpenMemHandle(&peers->mapped[rank][i], exports[i].handle,
                                                       cudaIpcMemLazyEnablePeerAccess);
        if (error != cudaSuccess)
            return fail(STATUS_DEVICE, "cannot address rank %d's GPU (%s): use --reduce ordered",
                        rank, cudaGetErrorString(error));
        peers->at[rank][i] = (char *)peers->mapped[rank][i] + exports[i].offset;
    }
    return STATUS_OK;
}

static Status share_memory(Reducer *reducer, Peers *peers) {
    Ranks *ranks = reducer->ranks;
    cudaStream_t stream = reducer->backend->stream;
    char **own = peers->at[ranks->rank];
    own[SLOTS] = (char *)reducer->backend->ops.slot(reducer->backend, 0);
    TRY(cuda_status(cudaMalloc((void **)&own[SIGNALS], sizeof(Signals))));
    TRY(cuda_status(cudaMemsetAsync(own[SIGNALS], 0, sizeof(Signals), stream)));
    TRY(cuda_status(cudaStreamSynchronize(stream)));

    Export exports[CLIQUE_RANKS][SHARED];
    for (int i = 0; i < SHARED; i++) TRY(export_memory(&exports[ranks->rank][i], own[i]));
    TRY(ranks_gather(ranks, exports, ranks->count, sizeof *exports));
    peers->exported = true;
    for (int rank = 0; rank < ranks->count; rank++) {
        if (rank != ranks->rank) TRY(map_peer(peers, rank, exports[rank]));
        peers->clique.signals[rank] = (Signals *)peers->at[rank][SIGNALS];
    }
    return STATUS_OK;
}

Status clique_open(Reducer *reducer) {
    const Ranks *ranks = reducer->ranks;
    if (ranks->count > CLIQUE_RANKS || ranks->local_count != ranks->count)
        return fail(STATUS_USAGE, "--reduce clique takes up to %d GPUs of one machine",
                    CLIQUE_RANKS);
    Gpu *gpu = reducer->own;
    Peers *peers = NULL;
    TRY(NEW(peers, 1));
    peers->clique = (Clique){
        .rank = ranks->rank, .ranks = ranks->count, .timeout_ns = (uint64_t)(1e9 * ranks->timeout)};
    gpu->peers = peers;
    gpu->check_peers = check_peers;
    gpu->close_peers = close_peers;
    reducer->transport.all_reduce = all_reduce;
    return share_memory(reducer, peers);
}
