#include "kernels/cpu/team.h"

#include <sched.h>
#include <time.h>

#include "kernels/cpu/kernels.h"

enum { SPINS = 1000, YIELDS = 2000, NAP_NANOSECONDS = 100000 };

/* Most waits are over in a microsecond. A longer one may be for a thread that needs this core. */
static void wait_a_little(int *waits) {
    if (*waits >= SPINS + YIELDS) {
        (void)nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
    } else if (++*waits > SPINS) {
        (void)sched_yield();
    } else {
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
}

/* Returns -1 when the share is used up. */
static int claim(Share *share) {
    uint64_t range = atomic_load(&share->range);
    while ((uint32_t)range < range >> 32)
        if (atomic_compare_exchange_weak(&share->range, &range, range + 1))
            return (int)(uint32_t)range;
    return -1;
}

/* A worker's own share comes first, because its cache holds that data from the last step. The
 * task is read after a claim, since only an unfinished task keeps the leader from replacing it. */
static void take_tasks(Team *team, int worker) {
    int finished = 0;
    for (int i = 0; i < team->workers; i++) {
        Share *share = &team->shares[(worker + i) % team->workers];
        for (int task = claim(share); task >= 0; task = claim(share), finished++)
            team->task(team->context, task, worker);
    }
    if (finished) atomic_fetch_sub(&team->unfinished, finished);
}

static void stand_by(Team *team, int worker) {
    unsigned seen = 0;
    for (int waits = 0; !atomic_load(&team->dismissed);) {
        const unsigned round = atomic_load(&team->round);
        if (round == seen) {
            wait_a_little(&waits);
            continue;
        }
        seen = round;
        waits = 0;
        take_tasks(team, worker);
    }
}

void team_lead(Team *team, void (*lead)(void *context), void *context) {
    atomic_store(&team->dismissed, false);
#pragma omp parallel for schedule(static, 1) num_threads(team->workers)
    for (int worker = 0; worker < team->workers; worker++) {
        const unsigned mode = denormals_off();
        if (worker == 0) {
            lead(context);
            atomic_store(&team->dismissed, true);
        } else {
            stand_by(team, worker);
        }
        denormals_restore(mode);
    }
}

void team_run(Team *team, int tasks, Task task, const void *context) {
    if (tasks <= 1 || team->workers == 1) {
        for (int i = 0; i < tasks; i++) task(context, i, 0);
        return;
    }
    team->task = task;
    team->context = context;
    atomic_store_explicit(&team->unfinished, tasks, memory_order_relaxed);
    uint64_t first = 0;
    for (int worker = 0; worker < team->workers; worker++) {
        const uint64_t end = (uint64_t)tasks * (uint64_t)(worker + 1) / (uint64_t)team->workers;
        atomic_store_explicit(&team->shares[worker].range, end << 32 | first, memory_order_release);
        first = end;
    }
    atomic_fetch_add(&team->round, 1);
    take_tasks(team, 0);
    for (int waits = 0; atomic_load(&team->unfinished) > 0;) wait_a_little(&waits);
}
