/* Threads that stay awake through many steps. The leader waits for tasks, never for threads, so
 * one that has lost its core while idle holds nobody up. */
#ifndef MLPC_KERNELS_CPU_TEAM_H
#define MLPC_KERNELS_CPU_TEAM_H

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
    atomic_bool dismissed;
    int workers;
    Share *shares; /* [workers], zeros at first */
    Task task;
    const void *context;
    _Alignas(CACHE_LINE) atomic_int unfinished;
} Team;

/* Calls `lead` on this thread, as worker 0, with the other workers standing by. */
void team_lead(Team *team, void (*lead)(void *context), void *context);

/* For the leader: runs tasks 0 to tasks - 1, in any order, and waits for them. */
void team_run(Team *team, int tasks, Task task, const void *context);

#endif
