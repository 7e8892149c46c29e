/* With MLPC_CHECK_MEMORY=1, scratch starts as NaN and guard bytes surround each buffer. */
#include "kernels/cuda/runtime/memory.h"

#include <stdlib.h>

enum { GUARD_BYTES = 1024, GUARD_FILL = 0xff, NAN_FILL = 0xff };

struct Allocation {
    Allocation *next;
    char *data;
    size_t bytes;
    bool in_seats; /* it is a part of another allocation, and every seat has one */
};

static size_t guard_bytes(const Cuda *cuda) { return cuda->memory.checked ? GUARD_BYTES : 0; }

/* What cudaMalloc promises. */
static size_t aligned(size_t bytes) { return (bytes + 255) / 256 * 256; }

static cudaError_t take_bytes(DeviceMemory *memory, void **start, size_t bytes) {
    if (!memory->next_in_seat) return cudaMalloc(start, bytes);
    *start = memory->next_in_seat;
    memory->next_in_seat += aligned(bytes);
    return cudaSuccess;
}

void cuda_fill_seats(Cuda *cuda, void *data, int value, size_t bytes) {
    const Seats seats = cuda->step.seats;
    cudaStream_t stream = cuda->queue.stream;
    cuda_check(cuda, seats.stride
                         ? cudaMemset2DAsync(data, seats.stride, value, bytes, seats.count, stream)
                         : cudaMemsetAsync(data, value, bytes, stream));
}

static void fill_bytes(Cuda *cuda, void *data, int value, size_t bytes) {
    if (cuda->memory.next_in_seat)
        cuda_fill_seats(cuda, data, value, bytes);
    else
        cuda_check(cuda, cudaMemsetAsync(data, value, bytes, cuda->queue.stream));
}

void *cuda_scratch(Cuda *cuda, size_t bytes) {
    DeviceMemory *memory = &cuda->memory;
    const size_t guard = guard_bytes(cuda);
    Allocation *allocation = memory->missing ? NULL : malloc(sizeof *allocation);
    void *start = NULL;
    const cudaError_t error =
        allocation ? take_bytes(memory, &start, bytes + 2 * guard) : cudaErrorMemoryAllocation;
    if (error != cudaSuccess || !allocation) {
        if (error != cudaErrorMemoryAllocation) cuda_check(cuda, error);
        memory->missing += bytes;
        free(allocation);
        return NULL;
    }
    _Static_assert(GUARD_FILL == NAN_FILL, "one fill serves both");
    if (guard) fill_bytes(cuda, start, NAN_FILL, bytes + 2 * guard);
    *allocation =
        (Allocation){memory->list, (char *)start + guard, bytes, memory->next_in_seat != NULL};
    memory->list = allocation;
    return allocation->data;
}

void *cuda_zeros(Cuda *cuda, size_t bytes) {
    void *data = cuda_scratch(cuda, bytes);
    if (data) fill_bytes(cuda, data, 0, bytes);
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
    if (!allocation->in_seats) (void)cudaFree(allocation->data - guard_bytes(cuda));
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

Status cuda_allocate_seats(Cuda *cuda, Status (*allocate)(Cuda *)) {
    DeviceMemory *memory = &cuda->memory;
    const Allocation *before = memory->list;
    TRY(allocate(cuda));
    if (cuda->backend.seats == 1) return STATUS_OK;
    /* That was a trial, which shows how much a seat takes. */
    Seats seats = {.count = cuda->backend.seats};
    for (; memory->list != before; release(cuda, &memory->list))
        seats.stride += aligned(memory->list->bytes + 2 * guard_bytes(cuda));
    char *slices = cuda_scratch(cuda, seats.count * seats.stride);
    TRY(cuda_allocated(cuda));
    cuda->queue.seats = cuda->step.seats = seats;
    memory->next_in_seat = slices;
    const Status status = allocate(cuda);
    memory->next_in_seat = NULL;
    return status;
}

Status cuda_check_guards(Cuda *cuda, int seat) {
    if (!cuda->memory.checked) return STATUS_OK;
    for (const Allocation *a = cuda->memory.list; a; a = a->next) {
        const char *data = cuda_in_seat(cuda, a->in_seats ? seat : 0, a->data);
        const char *sides[] = {data - GUARD_BYTES, data + a->bytes};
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
