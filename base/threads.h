/* How many of OpenMP's threads the library's work takes. */
#ifndef MLPC_BASE_THREADS_H
#define MLPC_BASE_THREADS_H

#include <stdbool.h>

#include "base/error.h"

/* Sets the size of the calling thread's OpenMP teams, and returns the size to put back. */
int threads_swap(int threads);

typedef Status (*IndexedWork)(int index, void *context);

/* Calls `work` for each index, and starts none above one that has failed. Of several failures, it
 * gives that of the lowest index. One thread opens no parallel region, so `work` may. */
Status threads_for_each_on(int threads, int count, IndexedWork work, void *context);
/* On all threads if `at_once`, and otherwise on one. */
Status threads_for_each(int count, bool at_once, IndexedWork work, void *context);

/* `cores`, or fewer where the container's CPU quota is lower. */
int cores_allowed(int cores);

#endif
