/* The command on several CPU ranks, under mpirun and under --gpus.
 * An argument picks tests by name, with * as a wildcard. */
#include "tests/ranks_command.h"

static int occurrences(const char *text, const char *words) {
    int count = 0;
    for (; (text = strstr(text, words)); text++) count++;
    return count;
}

/* ---- The same bits ---- */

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
    };
    stay_on_loopback();
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
