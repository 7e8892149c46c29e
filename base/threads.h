/* How many of OpenMP's threads the library's work takes. */
#ifndef MLPC_BASE_THREADS_H
#define MLPC_BASE_THREADS_H

#include <stdbool.h>

#include "base/error.h"

/* Sets the size of the calling thread's OpenMP teams, and returns the size to put back. */
int threads_swap(int threads);

/* Calls `work` for each index, on all threads if `at_once`. Of several failures, it gives that of
 * the lowest index. */
Status threads_for_each(int count, bool at_once, Status (*work)(int index, void *context),
                        void *context);

/* `cores`, or fewer where the container's CPU quota is lower. */
int cores_allowed(int cores);

#endif
