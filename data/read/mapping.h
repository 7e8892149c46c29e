/* Part of a file in memory, which another program may rewrite or truncate at any time. Reading it
 * never crashes, but what was read is only to be trusted once mapping_check has passed. */
#ifndef MLPC_DATA_READ_MAPPING_H
#define MLPC_DATA_READ_MAPPING_H

#include "data/read/input.h"

typedef struct Mapping Mapping;

/* Maps `length` bytes of a plain file, from `offset` on. The mapping may outlive the input. Close
 * it after a failure too. */
Status mapping_open(Mapping **mapping, const void **bytes, const Input *input, size_t offset,
                    size_t length);

/* Fails if the file has changed since its input was opened. Both calls take NULL. */
Status mapping_check(const Mapping *mapping, const char *name);
void mapping_close(Mapping *mapping);

#endif
