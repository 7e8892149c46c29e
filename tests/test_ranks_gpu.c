/* The command on ranks that share one GPU. They take turns on it, so the runs are very short.
 * An argument picks tests by name, with * as a wildcard. */
#include "tests/ranks_command.h"

#include "tests/gpu.h"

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
