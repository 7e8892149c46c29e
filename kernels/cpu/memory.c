#include "kernels/cpu/memory.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

enum {
    GUARD_BYTES = 4096,
    GUARD = 0xfe,  /* about -1e38 as floats, so that reading a guard shows too */
    POISON = 0xff, /* NaN as floats */
    HUGE_PAGE = 2 << 20,
};

/* One allocation: this header, a guard, the contents, a guard. */
typedef struct Buffer {
    struct Buffer *older;
    size_t guard, bytes;
    _Alignas(CACHE_LINE) unsigned char data[];
} Buffer;

void *memory_scratch(Memory *memory, size_t count, size_t item_bytes) {
    const char *check = getenv("MLPC_CHECK_MEMORY");
    const size_t guard = check && strcmp(check, "1") == 0 ? GUARD_BYTES : 0;
    const size_t bytes = count * item_bytes;
    const size_t whole = sizeof(Buffer) + bytes + 2 * guard;
    const bool huge = whole >= HUGE_PAGE;
    memory->bytes += bytes;

    void *allocation = NULL;
    if (memory->status || posix_memalign(&allocation, huge ? HUGE_PAGE : CACHE_LINE, whole) != 0) {
        memory->status = STATUS_MEMORY;
        return NULL;
    }
    if (huge) (void)madvise(allocation, whole, MADV_HUGEPAGE);
    Buffer *buffer = allocation;
    *buffer = (Buffer){memory->newest, guard, bytes};
    memory->newest = buffer;
    if (guard) {
        memset(buffer->data, GUARD, bytes + 2 * guard);
        memset(buffer->data + guard, POISON, bytes);
    }
    return buffer->data + guard;
}

void *memory_zeros(Memory *memory, size_t count, size_t item_bytes) {
    void *contents = memory_scratch(memory, count, item_bytes);
    return contents ? memset(contents, 0, count * item_bytes) : NULL;
}

Status memory_fits(size_t bytes) {
    struct sysinfo machine;
    if (sysinfo(&machine) != 0) return STATUS_OK;
    const size_t held = (machine.totalram + machine.totalswap) * machine.mem_unit;
    if (bytes <= held) return STATUS_OK;
    return fail(STATUS_MEMORY,
                "out of memory: this net and batch need at least %zu MB, and the machine has %zu "
                "MB; try a smaller net or micro-batch",
                bytes / 1000000, held / 1000000);
}

Status memory_check(const Memory *memory) {
    if (memory->status)
        return fail(memory->status,
                    "out of memory: this net and batch need %zu MB; try a smaller net or "
                    "micro-batch",
                    memory->bytes / 1000000 + 1);
    for (const Buffer *buffer = memory->newest; buffer; buffer = buffer->older) {
        const unsigned char *after = buffer->data + buffer->guard + buffer->bytes;
        for (size_t i = 0; i < buffer->guard; i++)
            if (buffer->data[i] != GUARD || after[i] != GUARD)
                return fail(STATUS_DEVICE, "the guard %s a buffer of %zu bytes was written to",
                            after[i] != GUARD ? "after" : "before", buffer->bytes);
    }
    return STATUS_OK;
}

void memory_free(Memory *memory) {
    while (memory->newest) {
        Buffer *buffer = memory->newest;
        memory->newest = buffer->older;
        free(buffer);
    }
}
