#include "kernels/cpu/team.h"

#include <sched.h>
#include <time.h>

#include "base/fork.h"
#include "kernels/cpu/kernels.h"

enum { SPINS = 1000, YIELDS = 2000, NAP_NANOSECONDS = 100000 };

/* Most waits are over in a microsecond. A longer one may be for a thread that needs this core.
 * Returns false when it is time to sleep instead. */
static bool wait_a_little(int *waits) {
    if (*waits == SPINS + YIELDS) return false;
    if (++*waits > SPINS) (void)sched_yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    return true;
}

/* The owner takes the first task and others the last, so that a task tends to go to the same worker
 * in every step. Returns -1 when the share is used up. */
static int claim(Share *share, bool own) {
    uint64_t range = atomic_load(&share->range);
    while ((uint32_t)range < range >> 32) {
        const uint64_t rest = own ? range + 1 : range - (1ULL << 32);
        if (atomic_compare_exchange_weak(&share->range, &range, rest))
            return (int)(uint32_t)(own ? range : rest >> 32);
    }
    return -1;
}

/* A worker's own share comes first, because its cache holds that data from the last step. The
 * task's function is read only after a claim, since until then the leader may replace it. */
static void take_tasks(Team *team, int worker) {
    int finished = 0;
    for (int i = 0; i < team->workers; i++) {
        Share *share = &team->shares[(worker + i) % team->workers];
        for (int task = 0; (task = claim(share, i == 0)) >= 0; finished++)
            team->task(team->context, task, worker);
    }
    if (finished) atomic_fetch_sub(&team->unfinished, finished);
}

static bool has_news(const Team *team, unsigned seen) {
    return atomic_load(&team->round) != seen || atomic_load(&team->dismissed);
}

static void wait_for_news(Team *team, unsigned seen) {
    for (int waits = 0; wait_a_little(&waits);)
        if (has_news(team, seen)) return;
    (void)pthread_mutex_lock(&team->lock);
    atomic_fetch_add(&team->sleepers, 1);
    while (!has_news(team, seen)) (void)pthread_cond_wait(&team->news, &team->lock);
    atomic_fetch_sub(&team->sleepers, 1);
    (void)pthread_mutex_unlock(&team->lock);
}

static void wake_sleepers(Team *team) {
    (void)pthread_mutex_lock(&team->lock);
    (void)pthread_cond_broadcast(&team->news);
    (void)pthread_mutex_unlock(&team->lock);
}

static void stand_by(Team *team, int worker) {
    const unsigned mode = denormals_off();
    while (!atomic_load(&team->dismissed)) {
        const unsigned seen = atomic_load(&team->round);
        take_tasks(team, worker);
        wait_for_news(team, seen);
    }
    denormals_restore(mode);
}

static void sleep_until_dismissed(Team *team) {
    (void)pthread_mutex_lock(&team->lock);
    while (!atomic_load(&team->dismissed)) (void)pthread_cond_wait(&team->news, &team->lock);
    (void)pthread_mutex_unlock(&team->lock);
}

/* OpenMP makes the workers, so that they go where OMP_PLACES says. A parallel region cannot
 * outlast the call that opens it, so this extra thread holds one open, and sleeps as its thread 0.
 */
static void *host_workers(void *context) {
    Team *team = context;
#pragma omp parallel for schedule(static, 1) num_threads(team->workers)
    for (int worker = 0; worker < team->workers; worker++) {
        if (worker == 0)
            sleep_until_dismissed(team);
        else
            stand_by(team, worker);
    }
    return NULL;
}

Status team_start(Team *team) {
    if (team->workers == 1) return STATUS_OK;
    team->generation = fork_generation();
    team->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    team->news = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    team->started = pthread_create(&team->host, NULL, host_workers, team) == 0;
    return team->started ? STATUS_OK : fail(STATUS_MEMORY, "cannot start a thread: try one thread");
}

void team_stop(Team *team) {
    if (!team->started || team->generation != fork_generation()) return;
    atomic_store(&team->dismissed, true);
    wake_sleepers(team);
    (void)pthread_join(team->host, NULL);
    (void)pthread_cond_destroy(&team->news);
    (void)pthread_mutex_destroy(&team->lock);
}

/* A child of fork has none of the workers, and whatever state they were in. If it cannot start new
 * ones, the leader takes every task. */
static void restart_after_fork(Team *team) {
    *team = (Team){.workers = team->workers, .shares = team->shares};
    for (int worker = 0; worker < team->workers; worker++) team->shares[worker].range = 0;
    (void)team_start(team);
}

void team_run(Team *team, int tasks, Task task, const void *context) {
    if (tasks <= 1 || team->workers == 1) {
        for (int i = 0; i < tasks; i++) task(context, i, 0);
        return;
    }
    if (team->generation != fork_generation()) restart_after_fork(team);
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
    if (atomic_load(&team->sleepers) > 0) wake_sleepers(team);
    take_tasks(team, 0);
    for (int waits = 0; atomic_load(&team->unfinished) > 0;)
        if (!wait_a_little(&waits))
            (void)nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
}
