/* The CPU back end's pool of threads, by itself. */
#include <unistd.h>

#include "kernels/cpu/thread_pool.h"
#include "tests/unit.h"

enum { ROUNDS = 3000, MOST_TASKS = 23, WORKERS = 7 };

static void count_task(const void *context, int task, int worker) {
    (void)worker;
    ((int *)context)[task]++;
}

/* The pauses are long enough for idle workers to fall asleep. */
static void test_a_pool_runs_each_task_once(void **state) {
    (void)state;
    TaskRange shares[WORKERS] = {0};
    ThreadPool pool = {.workers = WORKERS, .shares = shares};
    assert_int_equal(pool_start(&pool), STATUS_OK);
    int miscounts = 0;
    for (int round = 1; round <= ROUNDS; round++) {
        int counts[MOST_TASKS] = {0};
        pool_run(&pool, round % MOST_TASKS, count_task, counts);
        for (int task = 0; task < MOST_TASKS; task++)
            miscounts += counts[task] != (task < round % MOST_TASKS);
        if (round % 1000 == 0) (void)usleep(50000);
    }
    pool_stop(&pool);
    assert_int_equal(miscounts, 0);
}

static void meet_task(const void *context, int task, int worker) {
    (void)task;
    (void)worker;
    pthread_barrier_wait((pthread_barrier_t *)context);
}

/* These tasks end only when every worker has one, so a worker left asleep sets off the alarm. */
static void test_sleeping_workers_wake_for_tasks(void **state) {
    (void)state;
    TaskRange shares[WORKERS] = {0};
    ThreadPool pool = {.workers = WORKERS, .shares = shares};
    pthread_barrier_t barrier;
    assert_int_equal(pthread_barrier_init(&barrier, NULL, WORKERS), 0);
    assert_int_equal(pool_start(&pool), STATUS_OK);
    alarm(300);
    while (atomic_load(&pool.sleepers) < WORKERS - 1) (void)usleep(1000);
    pool_run(&pool, WORKERS, meet_task, &barrier);
    pool_stop(&pool);
    alarm(0);
    assert_int_equal(pthread_barrier_destroy(&barrier), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_pool_runs_each_task_once),
        cmocka_unit_test(test_sleeping_workers_wake_for_tasks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
