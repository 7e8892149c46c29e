#include "kernels/cpu/thread_pool.h"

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
static int claim(TaskRange *share, bool own) {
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
static void take_tasks(ThreadPool *pool, int worker) {
    int finished = 0;
    for (int i = 0; i < pool->workers; i++) {
        TaskRange *share = &pool->shares[(worker + i) % pool->workers];
        for (int task = 0; (task = claim(share, i == 0)) >= 0; finished++)
            pool->task(pool->context, task, worker);
    }
    if (finished) atomic_fetch_sub(&pool->unfinished, finished);
}

static bool has_work(const ThreadPool *pool, unsigned seen) {
    return atomic_load(&pool->round) != seen || atomic_load(&pool->stopped);
}

static void wait_for_work(ThreadPool *pool, unsigned seen) {
    for (int waits = 0; wait_a_little(&waits);)
        if (has_work(pool, seen)) return;
    (void)pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    while (!has_work(pool, seen)) (void)pthread_cond_wait(&pool->wake, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    (void)pthread_mutex_unlock(&pool->lock);
}

static void wake_sleepers(ThreadPool *pool) {
    (void)pthread_mutex_lock(&pool->lock);
    (void)pthread_cond_broadcast(&pool->wake);
    (void)pthread_mutex_unlock(&pool->lock);
}

static void work_until_stopped(ThreadPool *pool, int worker) {
    const unsigned mode = denormals_off();
    while (!atomic_load(&pool->stopped)) {
        const unsigned seen = atomic_load(&pool->round);
        take_tasks(pool, worker);
        wait_for_work(pool, seen);
    }
    denormals_restore(mode);
}

static void sleep_until_stopped(ThreadPool *pool) {
    (void)pthread_mutex_lock(&pool->lock);
    while (!atomic_load(&pool->stopped)) (void)pthread_cond_wait(&pool->wake, &pool->lock);
    (void)pthread_mutex_unlock(&pool->lock);
}

/* OpenMP makes the workers, so that they go where OMP_PLACES says. A parallel region cannot
 * outlast the call that opens it, so this extra thread holds one open, and sleeps as its thread 0.
 */
static void *host_workers(void *context) {
    ThreadPool *pool = context;
#pragma omp parallel for schedule(static, 1) num_threads(pool->workers)
    for (int worker = 0; worker < pool->workers; worker++) {
        if (worker == 0)
            sleep_until_stopped(pool);
        else
            work_until_stopped(pool, worker);
    }
    return NULL;
}

Status pool_start(ThreadPool *pool) {
    if (pool->workers == 1) return STATUS_OK;
    pool->generation = fork_generation();
    pool->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pool->started = pthread_create(&pool->host, NULL, host_workers, pool) == 0;
    return pool->started ? STATUS_OK : fail(STATUS_MEMORY, "cannot start a thread: try one thread");
}

void pool_stop(ThreadPool *pool) {
    if (!pool->started || pool->generation != fork_generation()) return;
    atomic_store(&pool->stopped, true);
    wake_sleepers(pool);
    (void)pthread_join(pool->host, NULL);
    (void)pthread_cond_destroy(&pool->wake);
    (void)pthread_mutex_destroy(&pool->lock);
}

/* A child of fork has none of the workers, and whatever state they were in. If it cannot start new
 * ones, the leader takes every task. */
static void restart_after_fork(ThreadPool *pool) {
    *pool = (ThreadPool){.workers = pool->workers, .shares = pool->shares};
    for (int worker = 0; worker < pool->workers; worker++) pool->shares[worker].range = 0;
    (void)pool_start(pool);
}

void pool_run(ThreadPool *pool, int tasks, PoolTask task, const void *context) {
    if (tasks <= 1 || pool->workers == 1) {
        for (int i = 0; i < tasks; i++) task(context, i, 0);
        return;
    }
    if (pool->generation != fork_generation()) restart_after_fork(pool);
    pool->task = task;
    pool->context = context;
    atomic_store_explicit(&pool->unfinished, tasks, memory_order_relaxed);
    uint64_t first = 0;
    for (int worker = 0; worker < pool->workers; worker++) {
        const uint64_t end = (uint64_t)tasks * (uint64_t)(worker + 1) / (uint64_t)pool->workers;
        atomic_store_explicit(&pool->shares[worker].range, end << 32 | first, memory_order_release);
        first = end;
    }
    atomic_fetch_add(&pool->round, 1);
    if (atomic_load(&pool->sleepers) > 0) wake_sleepers(pool);
    take_tasks(pool, 0);
    for (int waits = 0; atomic_load(&pool->unfinished) > 0;)
        if (!wait_a_little(&waits))
            (void)nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
}
