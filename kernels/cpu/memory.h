/* The buffers of one back end, freed together. With MLPC_CHECK_MEMORY=1 in the environment, each
 * lies between two guards, and scratch starts as NaN so that a missed write shows. */
#ifndef MLPC_KERNELS_CPU_MEMORY_H
#define MLPC_KERNELS_CPU_MEMORY_H

#include <stddef.h>

#include "base/error.h"

enum { CACHE_LINE = 64 };

/* Starts as all zeros. */
typedef struct {
    struct Buffer *newest;
    size_t bytes; /* asked for so far, granted or not */
    Status status;
} Memory;

/* Both align to CACHE_LINE, and return NULL on a failure, which memory_check then reports. */
void *memory_scratch(Memory *memory, size_t count, size_t item_bytes);
void *memory_zeros(Memory *memory, size_t count, size_t item_bytes);

/* Fails if the machine could never hold this much: Linux may grant it, then kill its user. */
Status memory_fits(size_t bytes);
/* Fails if an allocation did, or if a guard was written to. */
Status memory_check(const Memory *memory);
void memory_free(Memory *memory);

#endif
