/* With MLPC_CHECK_MEMORY=1, scratch starts as NaN and guard bytes surround each buffer. */
#include "kernels/cuda/runtime/memory.h"

#include <stdlib.h>

enum { GUARD_BYTES = 1024, GUARD_FILL = 0xff, NAN_FILL = 0xff };

struct Allocation {
    Allocation *next;
    char *data;
    size_t bytes;
};

static size_t guard_bytes(const Cuda *cuda) { return cuda->memory.checked ? GUARD_BYTES : 0; }

void *cuda_scratch(Cuda *cuda, size_t bytes) {
    DeviceMemory *memory = &cuda->memory;
    const size_t guard = guard_bytes(cuda);
    Allocation *allocation = memory->missing ? NULL : malloc(sizeof *allocation);
    void *start = NULL;
    const cudaError_t error =
        allocation ? cudaMalloc(&start, bytes + 2 * guard) : cudaErrorMemoryAllocation;
    if (error != cudaSuccess || !allocation) {
        if (error != cudaErrorMemoryAllocation) cuda_check(cuda, error);
        memory->missing += bytes;
        free(allocation);
        return NULL;
    }
    _Static_assert(GUARD_FILL == NAN_FILL, "one fill serves both");
    if (guard)
        cuda_check(cuda, cudaMemsetAsync(start, NAN_FILL, bytes + 2 * guard, cuda->queue.stream));
    *allocation = (Allocation){memory->list, (char *)start + guard, bytes};
    memory->list = allocation;
    return allocation->data;
}

void *cuda_zeros(Cuda *cuda, size_t bytes) {
    void *data = cuda_scratch(cuda, bytes);
    if (data) cuda_check(cuda, cudaMemsetAsync(data, 0, bytes, cuda->queue.stream));
    return data;
}

Status cuda_allocated(Cuda *cuda) {
    TRY(cuda_check(cuda, cudaStreamSynchronize(cuda->queue.stream)));
    const size_t missing = cuda->memory.missing;
    if (!missing) return STATUS_OK;
    cuda->memory.missing = 0;
    (void)cudaGetLastError(); /* or a host program would take this failure for its own */
    size_t held = 0;
    size_t left = 0;
    size_t total = 0;
    for (const Allocation *a = cuda->memory.list; a; a = a->next) held += a->bytes;
    TRY(cuda_check(cuda, cudaMemGetInfo(&left, &total)));
    return fail(STATUS_MEMORY,
                "out of GPU memory: this run needs %zu MiB and %zu MiB are free; "
                "try --micro-batch or narrower layers",
                (held + missing) >> 20, (held + left) >> 20);
}

static void release(const Cuda *cuda, Allocation **link) {
    Allocation *allocation = *link;
    *link = allocation->next;
    (void)cudaFree(allocation->data - guard_bytes(cuda));
    free(allocation);
}

void cuda_free(Cuda *cuda, void *data) {
    Allocation **link = &cuda->memory.list;
    while (*link && (*link)->data != data) link = &(*link)->next;
    if (*link) release(cuda, link);
}

void cuda_free_all(Cuda *cuda) {
    while (cuda->memory.list) release(cuda, &cuda->memory.list);
}

Status cuda_check_guards(Cuda *cuda) {
    if (!cuda->memory.checked) return STATUS_OK;
    for (const Allocation *a = cuda->memory.list; a; a = a->next) {
        const char *sides[] = {a->data - GUARD_BYTES, a->data + a->bytes};
        for (int side = 0; side < 2; side++) {
            unsigned char guard[GUARD_BYTES];
            TRY(cuda_check(cuda,
                           cudaMemcpy(guard, sides[side], GUARD_BYTES, cudaMemcpyDeviceToHost)));
            for (int i = 0; i < GUARD_BYTES; i++)
                if (guard[i] != GUARD_FILL)
                    return fail(STATUS_DEVICE, "a kernel wrote %s a buffer of %zu bytes",
                                side ? "past" : "before", a->bytes);
        }
    }
    return STATUS_OK;
}
