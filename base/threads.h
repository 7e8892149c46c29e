/* How many of OpenMP's threads the library's work takes. */
#ifndef MLPC_BASE_THREADS_H
#define MLPC_BASE_THREADS_H

/* Sets the size of the calling thread's OpenMP teams, and returns the size to put back. */
int threads_swap(int threads);

/* `cores`, or fewer where the container's CPU quota is lower. */
int cores_allowed(int cores);

#endif
