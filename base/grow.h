/* Heap arrays whose failure to allocate is a Status. */
#ifndef MLPC_BASE_GROW_H
#define MLPC_BASE_GROW_H

#include <stdlib.h>

#include "base/error.h"

/* Makes room for `count` elements, keeping the old ones. A failure changes nothing. */
#define GROW(array, capacity, count)                                                               \
    ((size_t)(count) <= (capacity) ? STATUS_OK                                                     \
                                   : grow_array((void *)&(array), &(capacity), (size_t)(count),    \
                                                sizeof(__typeof__(*(array)))))

/* Points `array` at `count` zeroed elements. */
#define NEW(array, count)                                                                          \
    (((array) = calloc((size_t)(count) + ((count) == 0), sizeof(__typeof__(*(array)))))            \
         ? STATUS_OK                                                                               \
         : out_of_memory((size_t)(count), sizeof(__typeof__(*(array)))))

#define out_of_memory(count, size)                                                                 \
    fail(STATUS_MEMORY, "out of memory for %zu values of %zu bytes", (size_t)(count),              \
         (size_t)(size))

/* Asks at once for the pages of memory that is about to be filled, which costs less than a fault
 * for each. It changes no byte, and a system that cannot do it does nothing. */
void touch_pages(void *memory, size_t bytes);

/* A NULL `text` gives a NULL copy. */
Status copy_string(char **copy, const char *text);

Status grow_array(void *pointer_to_array, size_t *capacity, size_t count, size_t size);

#endif
