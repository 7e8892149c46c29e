/* A thread pool with work stealing, which lasts as long as a back end. The caller of team_run is
 * the leader, and works as worker 0. It waits for tasks and never for threads, so an idle worker
 * that the system has descheduled delays nobody. An OpenMP barrier would wait a whole time slice
 * for it. */
#ifndef MLPC_KERNELS_CPU_TEAM_H
#define MLPC_KERNELS_CPU_TEAM_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "kernels/cpu/memory.h"

typedef void (*Task)(const void *context, int task, int worker);

/* A worker's unclaimed tasks: the next in the low half, the end in the high half. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t range;
} Share;

typedef struct {
    _Alignas(CACHE_LINE) atomic_uint round; /* counts calls of team_run */
    atomic_int sleepers;
    atomic_bool dismissed;
    int workers;
    Share *shares; /* [workers] */
    Task task;
    const void *context;

    _Alignas(CACHE_LINE) atomic_int unfinished;
    bool started;
    unsigned generation; /* of the process that has the workers */
    pthread_t host;
    pthread_mutex_t lock;
    pthread_cond_t news;
} Team;

/* The team must be zeros but for `workers` and `shares`, which point to zeros. */
Status team_start(Team *team);
/* Does nothing if the team never started. */
void team_stop(Team *team);

/* Runs tasks 0 to tasks - 1, in any order, and waits for them. */
void team_run(Team *team, int tasks, Task task, const void *context);

#endif
