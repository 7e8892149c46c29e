/* A thread pool with work stealing, which lasts as long as a back end. The caller of pool_run is
 * the leader, and works as worker 0. It waits for tasks and never for threads, so an idle worker
 * that the system has descheduled delays nobody. An OpenMP barrier would wait a whole time slice
 * for it. */
#ifndef MLPC_KERNELS_CPU_THREAD_POOL_H
#define MLPC_KERNELS_CPU_THREAD_POOL_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "kernels/cpu/memory.h"

typedef void (*PoolTask)(const void *context, int task, int worker);

/* A worker's unclaimed tasks: the next in the low half, the end in the high half. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t range;
} TaskRange;

typedef struct {
    _Alignas(CACHE_LINE) atomic_uint round; /* counts calls of pool_run */
    atomic_int sleepers;
    atomic_bool stopped;
    int workers;
    TaskRange *shares; /* [workers] */
    PoolTask task;
    const void *context;

    _Alignas(CACHE_LINE) atomic_int unfinished;
    bool started;
    unsigned generation; /* of the process that has the workers */
    pthread_t host;
    pthread_mutex_t lock;
    pthread_cond_t wake;
} ThreadPool;

/* The pool must be zeros but for `workers` and `shares`, which point to zeros. */
Status pool_start(ThreadPool *pool);
/* Does nothing if the pool never started. */
void pool_stop(ThreadPool *pool);

/* Runs tasks 0 to tasks - 1, in any order, and waits for them. */
void pool_run(ThreadPool *pool, int tasks, PoolTask task, const void *context);

#endif
