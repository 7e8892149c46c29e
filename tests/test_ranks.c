/* The command on several ranks: under mpirun, and under --gpus on CPUs and on one shared GPU.
 * An argument picks tests by name, with * as a wildcard. All traffic stays on this machine. */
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

#include "tests/gpu.h"

/* 328 training rows: the last batch has 8, all in the first of its 8 micro-batches. */
#define DATA                                                                                       \
    "train t.csv --target side --ignore level --val-split 0.18 --batch 64 --log-every 1 --race "   \
    "no "
#define RECIPE DATA "--hidden 48,24 --dropout 0.2 --clip 0.05 "
#define SHORT RECIPE "--micro-batch 8 --epochs 3 --device cpu "
#define ENDLESS RECIPE "--micro-batch 16 --epochs 1000000 --patience 0 --checkpoint-every 2 "
/* Open MPI keeps memory until the process ends. Ranks under --gpus are checked for leaks. */
#define MPIRUN "env ASAN_OPTIONS=detect_leaks=0 mpirun "

static void stay_on_loopback(void) {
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

static int enter(void **state) {
    const int failed = shell_enter(state);
    if (!failed) write_table("t.csv", 400);
    return failed;
}
#define ranks_test(test) cmocka_unit_test_setup_teardown(test, enter, shell_leave)

static void need_mpi(void) {
#ifndef MPI_LIBRARY
    expect(2, "this build has no MPI", "OMPI_COMM_WORLD_SIZE=2 mlpc " SHORT "--out run");
    succeed("test ! -e run");
    skip();
#endif
}

static void expect_same(const char *one, const char *other) {
    succeed("for f in model.safetensors metrics.jsonl; do cmp %s/$f %s/$f || exit; done", one,
            other);
}

static int occurrences(const char *text, const char *words) {
    int count = 0;
    for (; (text = strstr(text, words)); text++) count++;
    return count;
}

/* ---- The same bits ---- */

static void train_alone(const char *recipe) {
    expect(0, "328 training rows", "mlpc %s --out one", recipe);
    const char *last = succeed("grep grad_norm one/metrics.jsonl | tail -1");
    assert_true(number_after(last, "\"grad_norm\":") > 0.05); /* clipping is at work */
}

static void mpi_ranks_give_one_ranks_bits(void **state) {
    (void)state;
    need_mpi();
    train_alone(SHORT);
    static const int counts[] = {1, 2, 3, 4, 8};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        const char *said = succeed(MPIRUN "-n %d mlpc " SHORT "--out many --overwrite", counts[i]);
        assert_int_equal(occurrences(said, "device: "), 1);
        assert_int_equal(occurrences(said, "saved many/model"), 1);
        expect_same("one", "many");
    }
}

static void started_ranks_give_one_ranks_bits(void **state) {
    (void)state;
    train_alone(SHORT);
    static const int counts[] = {2, 3, 5, 9};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        succeed("mlpc " SHORT "--gpus %d --out many --overwrite", counts[i]);
        expect_same("one", "many");
    }
}

/* The net is large enough that its slices go through relays. */
static void unequal_machines_give_one_ranks_bits(void **state) {
    (void)state;
    need_mpi();
    const char *recipe = DATA "--hidden 384,384 --clip 0.05 --micro-batch 8 --steps 6 --device cpu";
    train_alone(recipe);
    succeed(MPIRUN
            "-n 3 env MLPC_HOST=a mlpc %s --out many : -n 1 env MLPC_HOST=b mlpc %s --out many"
            " : -n 4 env MLPC_HOST=c mlpc %s --out many",
            recipe, recipe, recipe);
    expect_same("one", "many");
}

static void the_default_micro_batch_is_a_ranks_share(void **state) {
    (void)state;
    expect(0, "--micro-batch 22", "mlpc " RECIPE "--epochs 2 --device cpu --gpus 3 --out many");
    succeed("mlpc " RECIPE "--epochs 2 --device cpu --micro-batch 22 --out one");
    expect_same("one", "many");

    succeed("mlpc " RECIPE "--epochs 2 --device cpu --out whole");
    expect(0, "1 of them would be as fast",
           "mlpc " RECIPE "--epochs 2 --device cpu --gpus 2 --micro-batch 64 --out twice");
    expect_same("whole", "twice");
}

static void one_ranks_overflow_skips_the_step_on_all(void **state) {
    (void)state;
    succeed("cut -d, -f1,5 t.csv | sed '52s/^[^,]*/3e38/' > huge.csv");
    const char *recipe = "train huge.csv --target level --plain --hidden 8 --batch 64 --epochs 2"
                         " --micro-batch 16 --log-every 1 --device cpu";
    succeed("mlpc %s --out one", recipe);
    expect(0, "skipped 2 steps", "mlpc %s --gpus 4 --out many", recipe);
    expect_same("one", "many");
}

/* ---- Refusals ---- */

static void ranks_must_agree(void **state) {
    (void)state;
    need_mpi();
    succeed("sed '5s/^0/1/' t.csv > other.csv && ! cmp t.csv other.csv");
    const char *both =
        MPIRUN "-n 2 mlpc " SHORT "--out run : -n 1 sh -c '%s' sh " SHORT "--out run";
    const char *said = expect(1, "rank 2 has other training data than rank 0", both,
                              "shift 2; exec mlpc train other.csv \"$@\"");
    assert_int_equal(occurrences(said, "other training data"), 1);
    expect(1, "rank 2 has another --lr than rank 0", both, "exec mlpc \"$@\" --lr 0.5");
    expect(1, "rank 2: cannot", both, "shift 2; exec mlpc train absent.csv \"$@\"");
    succeed("test ! -e run");
}

static void a_failure_waits_for_a_rank_that_is_still_reading(void **state) {
    (void)state;
    need_mpi();
    succeed("mlpc " SHORT "--out run && cp -r run before && mkfifo slow");
    const char *flags = "--target side --device cpu --out run --overwrite";
    expect(1, "rank 1: cannot",
           "timeout 60 sh -c 'exec >slow; sleep 5; cat t.csv' & " MPIRUN
           "-n 1 mlpc train slow %s : -n 1 mlpc train absent.csv %s",
           flags, flags);
    succeed("diff -r before run");
}

static void wrong_calls_are_refused_once(void **state) {
    (void)state;
    succeed("mlpc " SHORT "--out run");
    assert_int_equal(
        occurrences(expect(1, "holds a run", "mlpc " SHORT "--gpus 3 --out run"), "\n"), 1);
    expect(2, "only --reduce ordered",
           "mlpc " SHORT "--gpus 2 --reduce nccl --out run --overwrite");
    expect(0, "has already finished", "mlpc train --resume run --gpus 2 --device cpu");
    expect(2, "standard input", "mlpc train - --gpus 2 --device cpu --out new < t.csv");
    expect(2, "the pipe /dev/stdin",
           "cat t.csv | mlpc train /dev/stdin --gpus 2 --device cpu --out new");
    expect(2, "the pipe rows", "mkfifo rows && mlpc " SHORT "--val rows --gpus 2 --out new");
    expect(2, "drop --gpus", "SLURM_STEP_NUM_TASKS=2 mlpc " SHORT "--gpus 2 --out new");
    expect(2, "torchrun", "WORLD_SIZE=2 LOCAL_RANK=1 mlpc " SHORT "--out new");
    expect(1, "Diverged", "mlpc " SHORT "--gpus 2 --lr 1e10 --out diverged");
    succeed("test ! -e new && test ! -e diverged/model.safetensors");
}

static void a_launcher_that_mpi_cannot_join_is_refused(void **state) {
    (void)state;
    need_mpi();
    expect(2, "started 2 ranks, and MPI joined 1",
           MPIRUN "-n 1 env OMPI_COMM_WORLD_SIZE=2 mlpc " SHORT "--out run");
    succeed("test ! -e run");
}

#ifdef __SANITIZE_ADDRESS__
#define SANITIZERS " -fsanitize=address,undefined"
#else
#define SANITIZERS ""
#endif

static void a_users_mpi_program_joins_twice(void **state) {
    (void)state;
    need_mpi();
    succeed(
        "build=$(dirname \"$(command -v mlpc)\"); mpicc" SANITIZERS " -I\"$REPO\""
        " \"$REPO/tests/programs/mpi_host.c\" -L\"$build\" -Wl,-rpath,\"$build\" -lmlpc -o host");
    assert_int_equal(occurrences(succeed(MPIRUN "-n 2 ./host"), "rank 1 has trained"), 2);
    const char *said = expect(0, "has called MPI_Finalize", MPIRUN "-n 2 ./host with-own-mpi");
    assert_int_equal(occurrences(said, "rank 1 has trained"), 2);
}

static void bench_prints_one_line(void **state) {
    (void)state;
    const char *said = expect(0, "us_per_step", "mlpc bench 8-8-2:16:mse --device cpu --gpus 2");
    assert_int_equal(occurrences(said, "\n"), 1);
}

/* ---- Faults ---- */

enum { JOB_RANKS = 3, GIVE_UP_SECONDS = 120 };
typedef struct {
    pid_t parent, rank[JOB_RANKS];
} Job;

/* Ranks are started in order, so their numbers rise. */
static void find_ranks(Job *job) {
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
static Job start_job(const char *before, const char *after) {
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
static void expect_no_orphans(const Job *job) {
    for (int rank = 0; rank < JOB_RANKS; rank++)
        succeed("for i in $(seq 100); do grep -qs '(mlpc) [^Z]' /proc/%d/stat || exit 0; sleep 0.1;"
                " done; exit 1",
                job->rank[rank]);
}

static void expect_failure(const Job *job, const char *words) {
    assert_int_not_equal(shell_wait(job->parent), 0);
    expect(0, words, "cat log");
    expect_no_orphans(job);
    Checkpoint saved = {0};
    assert_int_equal(checkpoint_load(&saved, "run/checkpoint.safetensors"), STATUS_OK);
    assert_true(saved.members->at.step > 0);
    checkpoint_free(&saved);
}

static void signal_one(const char *before, const char *after, int rank, int number,
                       const char *words) {
    const Job job = start_job(before, after);
    kill(job.rank[rank], number);
    expect_failure(&job, words);
}

static void a_started_rank_dies_or_stalls(void **state) {
    (void)state;
    signal_one("", "--device cpu --gpus 3", 1, SIGKILL, "rank 1 died");
    signal_one("", "--device cpu --gpus 3", 0, SIGKILL, "rank 0 died");
    signal_one("", "--device cpu --gpus 3 --timeout 3", 2, SIGSTOP, "rank 2 did not answer");
    signal_one("", "--device cpu --gpus 3 --timeout 3", 0, SIGSTOP, "rank 0 did not answer");

    const Job job = start_job("", "--device cpu --gpus 3");
    kill(job.parent, SIGKILL);
    expect_failure(&job, "");
}

static void an_mpi_rank_dies_stalls_or_never_starts(void **state) {
    (void)state;
    need_mpi();
    signal_one(MPIRUN "-n 3", "--device cpu", 1, SIGKILL, "rank 1");
    signal_one(MPIRUN "-n 3", "--device cpu --timeout 3", 2, SIGSTOP, "rank 2 did not answer");
    expect(1, "never started", MPIRUN "-n 1 mlpc " SHORT "--timeout 1 --out new : -n 1 sleep 600");
    succeed("test ! -e new");
}

static void a_stopped_run_resumes_on_other_ranks(void **state) {
    (void)state;
    const char *recipe = RECIPE "--micro-batch 8 --epochs 100 --patience 0 --device cpu";
    succeed("mlpc %s --out one", recipe);
    /* Slowed by its checkpoints, and signalled as soon as it has taken a step. */
    expect(1, "stopped after step",
           "mlpc %s --gpus 4 --checkpoint-every 1 --out many & until test -s many/metrics.jsonl ||"
           " ! kill -0 $!; do :; done; kill $!; wait $!",
           recipe);
    expect(0, "resuming after step",
           "mlpc train --resume many --device cpu --gpus 3 --checkpoint-every 1000");
    expect_same("one", "many");
}

static void a_signal_to_one_rank_stops_all(void **state) {
    (void)state;
    signal_one("", "--device cpu --gpus 3", 2, SIGTERM, "stopped after step");
}

/* ---- One GPU, on which ranks take turns; so these runs are very short ---- */

static void expect_same_moments(const char *one, const char *other) {
    Checkpoint saved[2] = {0};
    for (int i = 0; i < 2; i++) {
        char path[64];
        snprintf(path, sizeof path, "%s/checkpoint.safetensors", i ? other : one);
        assert_int_equal(checkpoint_load(&saved[i], path), STATUS_OK);
    }
    for (State moment = STATE_MEAN; moment <= STATE_SQUARE; moment++)
        assert_memory_equal(saved[0].members->state[moment], saved[1].members->state[moment],
                            saved->members->net.size * sizeof(float));
    for (int i = 0; i < 2; i++) checkpoint_free(&saved[i]);
}

static void compare_on_gpu(const char *recipe, int most_ranks) {
    need_gpu();
    train_alone(recipe);
    for (int ranks = 2; ranks <= most_ranks; ranks *= 2)
        for (int clique = 0; clique < 2; clique++) {
            succeed("mlpc %s --gpus %d --gpu 0 --reduce %s --timeout 30 --out many --overwrite",
                    recipe, ranks, clique ? "clique" : "ordered");
            expect_same("one", "many");
            expect_same_moments("one", "many");
        }
}

static void gpu_ranks_give_one_ranks_bits(void **state) {
    (void)state;
    compare_on_gpu(RECIPE "--micro-batch 11 --steps 8 --device cuda", 4);
}

/* The fourth rank has no micro-batch at all, and in the last batch only the first has rows. */
static void gpu_ranks_stream_their_rows(void **state) {
    (void)state;
    need_gpu();
    const char *recipe = RECIPE "--micro-batch 11 --steps 8 --device cuda";
    train_alone(recipe);
    succeed("MLPC_RESIDENT_MIB=0 mlpc %s --gpus 4 --gpu 0 --timeout 30 --out many", recipe);
    expect_same("one", "many");
}

static void write_long_table(void) {
    succeed(
        "awk 'BEGIN { for (r = 0; r <= 8300; r++) { for (c = 0; c < 784; c++)"
        " printf r ? \"%%d,\" : \"x%%d,\", r ? (r * c + r) %% 97 : c; print r ? r %% 7 : \"y\" } }'"
        " > long.csv");
}

/* The micro-batch is large enough that the first layer's products gather it. */
static void gpu_ranks_gather_in_their_products(void **state) {
    (void)state;
    need_gpu();
    write_long_table();
    const char *recipe = "train long.csv --target y --val-split 0 --hidden 16 --batch 8192"
                         " --micro-batch 5500 --steps 4 --log-every 1 --device cuda --gpu 0";
    succeed("mlpc %s --out one", recipe);
    succeed("mlpc %s --gpus 2 --timeout 30 --out many", recipe);
    expect_same("one", "many");
}

/* The ranks' shares give them windows of 3, 3 and 5 steps. */
static void gpu_ranks_stream_in_unlike_windows(void **state) {
    (void)state;
    need_gpu();
    write_long_table();
    const char *recipe = "train long.csv --target y --val-split 0 --hidden 16 --batch 8192"
                         " --micro-batch 1024 --steps 40 --log-every 1 --device cuda --gpu 0";
    succeed("mlpc %s --out one", recipe);
    succeed("MLPC_RESIDENT_MIB=0 mlpc %s --gpus 3 --reduce ordered --timeout 30 --out many",
            recipe);
    expect_same("one", "many");
}

/* Wide enough that two layers' gradients leave during the backward pass. */
#define WIDE_NET                                                                                   \
    DATA "--hidden 1536,1536,1536 --dropout 0.2 --clip 0.05 --micro-batch 16 --steps 3"            \
         " --device cuda"

static void gpu_overlap_changes_no_bit(void **state) {
    (void)state;
    compare_on_gpu(WIDE_NET, 2);
}

static void gpu_overlap_changes_no_bit_on_the_general_path(void **state) {
    (void)state;
    compare_on_gpu(WIDE_NET " --precision fp32", 2);
}

/* Shards of the moments go into a checkpoint on imitated machines, and come out in a clique. */
static void gpu_shards_resume_on_other_ranks(void **state) {
    (void)state;
    need_mpi();
    need_gpu();
    const char *recipe =
        DATA "--hidden 1536,1536 --clip 0.05 --micro-batch 16 --steps 12 --refit no"
             " --device cuda --gpu 0";
    train_alone(recipe);
    expect(1, "stopped after step",
           MPIRUN
           "-n 3 sh -c 'echo $$ >> pids; MLPC_HOST=$((OMPI_COMM_WORLD_RANK / 2)) NCCL_HOSTID=$$"
           " exec mlpc %s --checkpoint-every 1 --out many' & until test -s many/metrics.jsonl ||"
           " ! kill -0 $!; do :; done; kill $(head -1 pids); wait $!",
           recipe);
    expect(0, "resuming after step",
           "mlpc train --resume many --gpus 2 --gpu 0 --checkpoint-every 1000");
    expect_same("one", "many");
    expect_same_moments("one", "many");
}

static void gpu_ranks_under_mpirun(void **state) {
    (void)state;
    need_mpi();
    need_gpu();
    const char *recipe = RECIPE "--micro-batch 32 --steps 8 --device cuda --gpu 0";
    succeed("mlpc %s --out one", recipe);
    /* Two terms have only one sum, so even NCCL's own order gives our bits. The rows stream. */
    succeed(MPIRUN "-n 2 sh -c 'NCCL_HOSTID=$$ MLPC_RESIDENT_MIB=0 exec mlpc %s --reduce nccl"
                   " --out many'",
            recipe);
    expect_same("one", "many");
}

static void gpu_rank_dies(void **state) {
    (void)state;
    need_gpu();
    signal_one("", "--gpus 3 --gpu 0 --reduce ordered", 1, SIGKILL, "rank 1 died");
    signal_one("", "--gpus 3 --gpu 0 --reduce clique", 1, SIGKILL, "rank 1 died");
}

static void gpu_rank_stalls_in_nccl(void **state) {
    (void)state;
    need_gpu();
    signal_one("", "--gpus 3 --gpu 0 --timeout 6 --reduce ordered", 2, SIGSTOP,
               "rank 2 did not answer");
}

static void gpu_rank_stalls_in_a_clique(void **state) {
    (void)state;
    need_gpu();
    signal_one("", "--gpus 3 --gpu 0 --timeout 6 --reduce clique", 2, SIGSTOP,
               "rank 2 did not answer");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ranks_test(mpi_ranks_give_one_ranks_bits),
        ranks_test(started_ranks_give_one_ranks_bits),
        ranks_test(unequal_machines_give_one_ranks_bits),
        ranks_test(the_default_micro_batch_is_a_ranks_share),
        ranks_test(one_ranks_overflow_skips_the_step_on_all),
        ranks_test(ranks_must_agree),
        ranks_test(a_failure_waits_for_a_rank_that_is_still_reading),
        ranks_test(wrong_calls_are_refused_once),
        ranks_test(a_launcher_that_mpi_cannot_join_is_refused),
        ranks_test(a_users_mpi_program_joins_twice),
        ranks_test(bench_prints_one_line),
        ranks_test(a_started_rank_dies_or_stalls),
        ranks_test(an_mpi_rank_dies_stalls_or_never_starts),
        ranks_test(a_stopped_run_resumes_on_other_ranks),
        ranks_test(a_signal_to_one_rank_stops_all),
        ranks_test(gpu_ranks_give_one_ranks_bits),
        ranks_test(gpu_ranks_stream_their_rows),
        ranks_test(gpu_ranks_gather_in_their_products),
        ranks_test(gpu_ranks_stream_in_unlike_windows),
        ranks_test(gpu_overlap_changes_no_bit),
        ranks_test(gpu_overlap_changes_no_bit_on_the_general_path),
        ranks_test(gpu_shards_resume_on_other_ranks),
        ranks_test(gpu_ranks_under_mpirun),
        ranks_test(gpu_rank_dies),
        ranks_test(gpu_rank_stalls_in_nccl),
        ranks_test(gpu_rank_stalls_in_a_clique),
    };
    stay_on_loopback();
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
