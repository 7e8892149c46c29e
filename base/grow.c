#include "base/grow.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

Status grow_array(void *pointer_to_array, size_t *capacity, size_t count, size_t size) {
    const size_t roomy = *capacity + *capacity / 2;
    const size_t wanted = count > roomy ? count : roomy;
    void *array = NULL;
    memcpy((void *)&array, pointer_to_array, sizeof array);
    array = reallocarray(array, wanted, size);
    if (!array) return out_of_memory(wanted, size);
    memcpy(pointer_to_array, (void *)&array, sizeof array);
    *capacity = wanted;
    return STATUS_OK;
}

void touch_pages(void *memory, size_t bytes) {
#ifdef MADV_POPULATE_WRITE
    const size_t into_page = (uintptr_t)memory % (size_t)getpagesize();
    (void)madvise((char *)memory - into_page, bytes + into_page, MADV_POPULATE_WRITE);
#else
    (void)memory, (void)bytes;
#endif
}

Status copy_string(char **copy, const char *text) {
    *copy = text ? strdup(text) : NULL;
    return text && !*copy ? out_of_memory(strlen(text), 1) : STATUS_OK;
}
