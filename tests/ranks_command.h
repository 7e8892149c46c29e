/* For tests that run the command on several ranks. All traffic stays on this machine. */
#ifndef MLPC_TESTS_RANKS_COMMAND_H
#define MLPC_TESTS_RANKS_COMMAND_H

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/shell.h"
#include "train/checkpoint.h"

/* 328 training rows: the last batch has 8, all in the first of its 8 micro-batches. */
#define DATA                                                                                       \
    "train t.csv --target side --ignore level --val-split 0.18 --batch 64 --log-every 1 --race "   \
    "no "
#define RECIPE DATA "--hidden 48,24 --dropout 0.2 --clip 0.05 "
#define SHORT RECIPE "--micro-batch 8 --epochs 3 --device cpu "
#define ENDLESS RECIPE "--micro-batch 16 --epochs 1000000 --patience 0 --checkpoint-every 2 "
/* Open MPI keeps memory until the process ends. Ranks under --gpus are checked for leaks. */
#define MPIRUN "env ASAN_OPTIONS=detect_leaks=0 mpirun "

static inline void stay_on_loopback(void) {
    static const char *const settings[][2] = {
        {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
        {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
        {"OMPI_MCA_pml", "ob1"},
        {"OMPI_MCA_btl", "self,vader"},
        {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
        {"OMPI_MCA_oob_tcp_if_include", "lo"},
        {"NCCL_SOCKET_IFNAME", "lo"},
        {"NCCL_IB_DISABLE", "1"},
    };
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
        setenv(settings[i][0], settings[i][1], 1);
}

static inline int enter(void **state) {
    const int failed = shell_enter(state);
    if (!failed) write_table("t.csv", 400);
    return failed;
}
#define ranks_test(test) cmocka_unit_test_setup_teardown(test, enter, shell_leave)

static inline void need_mpi(void) {
#ifndef MPI_LIBRARY
    expect(2, "this build has no MPI", "OMPI_COMM_WORLD_SIZE=2 mlpc " SHORT "--out run");
    succeed("test ! -e run");
    skip();
#endif
}

static inline void expect_same(const char *one, const char *other) {
    succeed("for f in model.safetensors metrics.jsonl; do cmp %s/$f %s/$f || exit; done", one,
            other);
}

static inline void train_alone(const char *recipe) {
    expect(0, "328 training rows", "mlpc %s --out one", recipe);
    const char *last = succeed("grep grad_norm one/metrics.jsonl | tail -1");
    assert_true(number_after(last, "\"grad_norm\":") > 0.05); /* clipping is at work */
}

/* ---- Faults ---- */

enum { JOB_RANKS = 3, GIVE_UP_SECONDS = 120 };
typedef struct {
    pid_t parent, rank[JOB_RANKS];
} Job;

/* Ranks are started in order, so their numbers rise. */
static inline void find_ranks(Job *job) {
    glob_t found;
    int count = 0;
    assert_int_equal(glob("/proc/[0-9]*/stat", GLOB_NOSORT, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc && count < JOB_RANKS; i++) {
        char line[256] = "";
        FILE *file = fopen(found.gl_pathv[i], "r");
        if (!file) continue;
        const char *name = fgets(line, sizeof line, file) ? strstr(line, "(mlpc) ") : NULL;
        fclose(file);
        if (!name || strtol(name + strlen("(mlpc) S"), NULL, 10) != job->parent) continue;
        int at = count++;
        const pid_t pid = (pid_t)strtol(line, NULL, 10);
        for (; at > 0 && job->rank[at - 1] > pid; at--) job->rank[at] = job->rank[at - 1];
        job->rank[at] = pid;
    }
    globfree(&found);
    assert_int_equal(count, JOB_RANKS);
}

/* Returns once the run has a checkpoint past its first step. */
static inline Job start_job(const char *before, const char *after) {
    char line[1024];
    succeed("rm -rf run");
    snprintf(line, sizeof line, "exec %s mlpc " ENDLESS "%s --out run >log 2>&1 </dev/null", before,
             after);
    Job job = {.parent = shell_start(line)};
    const double end = clock_now() + GIVE_UP_SECONDS;
    for (struct stat info; stat("run/metrics.jsonl", &info) != 0 || info.st_size < 500;) {
        if (clock_now() > end) kill(job.parent, SIGTERM);
        if (waitpid(job.parent, NULL, WNOHANG)) expect(0, "a running job", "cat log");
        usleep(10000);
    }
    find_ranks(&job);
    return job;
}

/* An ended process that nothing has reaped yet is no orphan. */
static inline void expect_no_orphans(const Job *job) {
    for (int rank = 0; rank < JOB_RANKS; rank++)
        succeed("for i in $(seq 100); do grep -qs '(mlpc) [^Z]' /proc/%d/stat || exit 0; sleep 0.1;"
                " done; exit 1",
                job->rank[rank]);
}

static inline void expect_failure(const Job *job, const char *words) {
    assert_int_not_equal(shell_wait(job->parent), 0);
    expect(0, words, "cat log");
    expect_no_orphans(job);
    Checkpoint saved = {0};
    assert_int_equal(checkpoint_load(&saved, "run/checkpoint.safetensors"), STATUS_OK);
    assert_true(saved.members->at.step > 0);
    checkpoint_free(&saved);
}

static inline void signal_one(const char *before, const char *after, int rank, int number,
                              const char *words) {
    const Job job = start_job(before, after);
    kill(job.rank[rank], number);
    expect_failure(&job, words);
}

#endif
