/* NCCL, loaded on first use. Its calls are made non-blocking, so that we keep the deadline. */
#include "comm/cuda/gpu.h"

#ifdef WITH_NCCL
#include <dlfcn.h>
#include <nccl.h>
#include <stdlib.h>

#include "base/grow.h"
#include "base/text.h"

// clang-format off
#define FUNCTIONS(F) \
    F(GetUniqueId) F(CommInitRankConfig) F(CommAbort) F(CommGetAsyncError) F(GetErrorString) \
    F(GetLastError) F(GroupStart) F(GroupEnd) F(Send) F(Recv) F(AllReduce)
// clang-format on

#define DECLARE(name) __typeof__(nccl##name) *(name);
typedef struct {
    FUNCTIONS(DECLARE)
    ncclComm_t comm;
} Nccl;

static Nccl *nccl_of(const Reducer *reducer) { return ((Gpu *)reducer->own)->peers; }

static Status check(const Nccl *nccl, ncclResult_t result) {
    if (result == ncclSuccess || result == ncclInProgress) return STATUS_OK;
    const char *detail = nccl->GetLastError(NULL);
    return fail(STATUS_DEVICE, "NCCL failed: %s", *detail ? detail : nccl->GetErrorString(result));
}

/* Waits until a call that returned `result` has connected its peers and queued its work. */
static Status complete(const Reducer *reducer, ncclResult_t result) {
    const Nccl *nccl = nccl_of(reducer);
    for (Deadline deadline = {.seconds = reducer->ranks->timeout}; result == ncclInProgress;) {
        if (!deadline_wait(&deadline))
            return fail(STATUS_DEVICE, "NCCL did not connect the ranks within %s s",
                        number_text(deadline.seconds).chars);
        TRY(check(nccl, nccl->CommGetAsyncError(nccl->comm, &result)));
    }
    return check(nccl, result);
}

static Status exchange(Reducer *reducer, Message *messages, int n) {
    const Nccl *nccl = nccl_of(reducer);
    cudaStream_t stream = ((Gpu *)reducer->own)->stream;
    TRY(check(nccl, nccl->GroupStart()));
    for (const Message *m = messages; m < messages + n; m++) { /* GroupEnd reports a failure */
        if (!m->bytes) continue;
        if (m->send)
            nccl->Send(m->data, m->bytes, ncclUint8, m->peer, nccl->comm, stream);
        else
            nccl->Recv(m->data, m->bytes, ncclUint8, m->peer, nccl->comm, stream);
    }
    return complete(reducer, nccl->GroupEnd());
}

static Status all_reduce(Reducer *reducer, Range bucket) {
    const Nccl *nccl = nccl_of(reducer);
    cudaStream_t stream = ((Gpu *)reducer->own)->stream;
    float *sum = reducer->backend->ops.slot(reducer->backend, 0) + bucket.first;
    if (reducer->share.first == reducer->share.end)
        TRY(cuda_status(cudaMemsetAsync(sum, 0, bucket.count * sizeof *sum, stream)));
    return complete(
        reducer, nccl->AllReduce(sum, sum, bucket.count, ncclFloat, ncclSum, nccl->comm, stream));
}

static Status check_peers(Reducer *reducer, bool idle) {
    (void)idle;
    const Nccl *nccl = nccl_of(reducer);
    ncclResult_t result = ncclSuccess;
    TRY(check(nccl, nccl->CommGetAsyncError(nccl->comm, &result)));
    return check(nccl, result);
}

/* An abort needs nothing of the other ranks, and ends any kernel that still waits for them. */
static void close_peers(Reducer *reducer) {
    const Nccl *nccl = nccl_of(reducer);
    if (nccl->comm) nccl->CommAbort(nccl->comm);
}

static Status load(Nccl *nccl) {
    void *library = dlopen("libnccl.so.2", RTLD_LAZY);
    bool found = library != NULL;
#define FIND(name) found = found && (*(void **)&nccl->name = dlsym(library, "nccl" #name));
    FUNCTIONS(FIND)
    if (found) return STATUS_OK;
    return fail(STATUS_DEVICE, "cannot load NCCL (%s): add its folder to LD_LIBRARY_PATH",
                dlerror());
}

Status nccl_open(Reducer *reducer) {
    Gpu *gpu = reducer->own;
    Ranks *ranks = reducer->ranks;
    Nccl *nccl = NULL;
    TRY(NEW(nccl, 1));
    gpu->peers = nccl;
    gpu->check_peers = check_peers;
    gpu->close_peers = close_peers;
    reducer->transport.exchange = exchange;
    if (reducer->reduction == REDUCE_NCCL) reducer->transport.all_reduce = all_reduce;
    /* Over GPUDirect RDMA, a graph can hang where a small transfer comes before a large one into a
     * registered buffer, as ours do: github.com/NVIDIA/nccl/issues/2389, seen on 2.28 and 2.31.
     * The environment is NCCL's only switch for that registration. */
    if (ranks->local_count < ranks->count) (void)setenv("NCCL_GRAPH_REGISTER", "0", false);
    TRY(load(nccl));

    ncclUniqueId id;
    if (ranks->rank == 0) TRY(check(nccl, nccl->GetUniqueId(&id)));
    TRY(ranks_gather(ranks, &id, 1, sizeof id));
    ranks->entangled = true;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return complete(reducer,
                    nccl->CommInitRankConfig(&nccl->comm, ranks->count, id, ranks->rank, &config));
}

#else

Status nccl_open(Reducer *reducer) {
    (void)reducer;
    return fail(STATUS_DEVICE,
                "this build has no NCCL: install it and run make. Without it, only"
                " --reduce clique works, on one machine's GPUs that can address each other");
}

#endif
