/* The command, as a user meets it. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tests/shell.h"

#define SMALL                                                                                      \
    " --hidden 24,12 --activation gelu --weight-decay 0.05 --epochs 30 --batch 32 --lr 0.01 "      \
    "--dropout 0 --race no --refit no --calibrate no --device cpu"
#define CLASSIFY "mlpc train t.csv --target side --ignore level" SMALL
#define REGRESS "mlpc train t.csv --target level --ignore side" SMALL

static int enter(void **state) {
    if (shell_enter(state)) return -1;
    write_table("t.csv", 400);
    return 0;
}

static void test_classifies(void **state) {
    (void)state;
    expect(0, "device: CPU", CLASSIFY " --out a/b/run && mv a/b/run run");
    expect(0, "checkpoint.safetensors\nmetrics.jsonl\nmodel.safetensors\nreport.html\n",
           "ls -A run");
    const char *score = expect(0, "{\"rows\": 400, ", "mlpc eval run t.csv --json");
    const double accuracy = number_after(score, "\"accuracy\":");
    const double loss = number_after(score, "\"loss\":");
    assert_true(accuracy > 0.95);

    expect(0, "side,p_left,p_right\n", "mlpc predict run/model.safetensors t.csv | tee p.csv");
    const char *recount = succeed(
        "paste -d, p.csv t.csv | awk -F, 'NR > 1 { hits += $1 == $7;"
        " loss -= log($7 == \"left\" ? $2 : $3) } END { print \"hits\", hits, \"sum\", loss }'");
    assert_true(fabs(number_after(recount, "hits") - 400 * accuracy) < 1e-3);
    assert_true(fabs(number_after(recount, "sum") / (400 * loss) - 1) < 1e-4);
    expect(0, "-24-12-2, gelu", "mlpc info run");
}

static void test_regresses_in_the_targets_units(void **state) {
    (void)state;
    expect(0, "baseline rmse", REGRESS " --out run");
    const char *score = succeed("mlpc eval run t.csv");
    const double rmse = number_after(score, "rmse"), r2 = number_after(score, "r2");
    assert_true(r2 > 0.98);
    const char *recount =
        succeed("mlpc predict run t.csv | paste -d, - t.csv | awk -F, 'NR > 1 { e += ($1 - $6) ^ 2;"
                " s += $6; q += $6 ^ 2 } END { print \"rmse\", sqrt(e / 400), \"r2\","
                " 1 - e / (q - s * s / 400) }'");
    assert_true(fabs(number_after(recount, "rmse") / rmse - 1) < 1e-4);
    assert_true(fabs(number_after(recount, "r2") - r2) < 1e-5);
}

static void test_predicts_by_column_name(void **state) {
    (void)state;
    succeed(CLASSIFY " --out run && mlpc predict run t.csv > all.csv");
    succeed("awk -F, '{ print $3 \",\" $2 \",\" $1 }' t.csv | mlpc predict run - | cmp - all.csv");
    succeed("sed -n '1p;300p' all.csv > one.csv; sed -n '1p;300p' t.csv | mlpc predict run - |"
            " cmp - one.csv");
    expect(1, "colour", "cut -d, -f1,2 t.csv | mlpc predict run -");
}

static void test_many_rows_keep_their_order(void **state) {
    (void)state;
    write_table("big.csv", 150000);
    succeed(REGRESS " --out run && mlpc predict run big.csv --threads 3 > all.csv");
    expect(0, "150001", "wc -l all.csv");
    succeed("tail -n 9 all.csv > last.csv; (head -n 1 big.csv; tail -n 9 big.csv) |"
            " mlpc predict run - --threads 1 | tail -n 9 | cmp - last.csv");

    succeed("mlpc predict run big.csv --npy p.npy");
    expect(0, "'<f8', 'fortran_order': False, 'shape': (150000, 1)",
           "head -c 128 p.npy | tail -c 118");
    const double last = number_after(succeed("echo =; tail -c 8 p.npy | od -An -tf8"), "=");
    assert_true(fabs(last - number_after(succeed("echo =; tail -n 1 all.csv"), "=")) < 1e-6);
    expect(1, "--overwrite", "mlpc predict run t.csv --npy p.npy");
    expect(1, "none.csv", "mlpc predict run none.csv --npy p.npy --overwrite");
    expect(0, "1200128", "wc -c p.npy");
    expect(1, "cannot write", "mlpc predict run big.csv > /dev/full");
}

static void test_class_names_stay_text(void **state) {
    (void)state;
    succeed("sed 's/left/\"a,\"\"b\"/; s/right/=SUM(A1)/' t.csv > x.csv; mv x.csv t.csv");
    const char *printed = succeed(CLASSIFY " --out run && mlpc predict run t.csv");
    assert_non_null(strstr(printed, "side,p_=SUM(A1),\"p_a,\"\"b\"\n"));
    assert_non_null(strstr(printed, "\n\"a,\"\"b\","));
    assert_non_null(strstr(printed, "\n'=SUM(A1),"));
}

static void test_same_bits_on_any_threads(void **state) {
    (void)state;
    succeed("for n in 1 2 5; do mlpc train t.csv --steps 12 --device cpu --threads $n --out $n ||"
            " exit; done; for n in 2 5; do cmp 1/model.safetensors $n/model.safetensors &&"
            " cmp 1/metrics.jsonl $n/metrics.jsonl || exit; done");
    succeed("mlpc train t.csv --steps 12 --device cpu --seed 1 --out other");
    expect(1, "differ", "cmp 1/model.safetensors other/model.safetensors");
}

/* OPENBLAS_OPENMP may name the folder of that build, where it is not Debian's. */
static void test_same_bits_with_the_openmp_build_of_openblas(void **state) {
    (void)state;
    const char *enter =
        "cd ${OPENBLAS_OPENMP:-/usr/lib/*/openblas-openmp} && export LD_LIBRARY_PATH=$PWD && cd -";
    if (!strstr(succeed("%s && echo found; true", enter), "found\n")) skip();
    write_table("t.csv", 3000);
    succeed(
        "%s; for n in 1 2 3; do OMP_NUM_THREADS=$n mlpc train t.csv --hidden 300,500 --batch 700"
        " --steps 8 --device cpu --path general --threads $n --out $n &&"
        " cmp 1/model.safetensors $n/model.safetensors || exit; done",
        enter);
}

/* The loader names every library that it looks for, whether or not the machine has it. */
static void test_cpu_work_loads_no_large_library(void **state) {
    (void)state;
    succeed("export LD_DEBUG=files LD_DEBUG_OUTPUT=loaded; " CLASSIFY " --out run &&"
            " mlpc predict run t.csv && mlpc eval run t.csv && mlpc info run");
    expect(0, "device: CPU",
           "LD_DEBUG=files LD_DEBUG_OUTPUT=loaded mlpc train t.csv --steps 20 --out auto");
    succeed("grep -q file=libjansson loaded.* && ! grep -E 'file=.*lib(cuda|cublas|nccl|mpi)' "
            "loaded.*");
}

static void test_says_why_it_runs_on_the_cpu(void **state) {
    (void)state;
    if (!strstr(succeed("mlpc --version"), "cuda")) skip();
    expect(0, "would end before a GPU had started", "mlpc train t.csv --steps 20 --out short");
    const char *said = expect(0, "running on the CPU: ",
                              "CUDA_VISIBLE_DEVICES= mlpc train t.csv --target level --hidden 2"
                              " --batch 1 --steps 30000 --out long");
    assert_null(strstr(said, "would end before"));
    expect(1, "GPU", "CUDA_VISIBLE_DEVICES= mlpc train t.csv --device cuda --out none");
    expect(1, "GPU", "CUDA_VISIBLE_DEVICES= mlpc train t.csv --steps 1 --reduce nccl --out none");
}

static void test_only_a_terminal_gets_a_bar(void **state) {
    (void)state;
    const char *shown =
        expect(0, " left", "script -qec '" CLASSIFY " --patience 0 --out a' /dev/null");
    assert_non_null(strstr(shown, "\r[==========          ]  50%  loss "));
    assert_null(strpbrk(expect(0, "epoch 30/30", CLASSIFY " --patience 0 --out b"), "\r\033"));
}

static void test_messages_for_a_closed_stream_reach_no_file(void **state) {
    (void)state;
    succeed(CLASSIFY " --out a && " CLASSIFY
                     " --out b 2>&- && cmp a/metrics.jsonl b/metrics.jsonl");
}

static void test_wrong_calls_do_no_work(void **state) {
    (void)state;
    static const char *const calls[][2] = {
        {"--clip -1", "--clip takes"},
        {"--lr nan", "--lr takes"},
        {"--batch 0", "--batch takes"},
        {"--hidden 12x", "--hidden takes"},
        {"--hidden 12,", "--hidden takes"},
        {"--betas 0.9", "two numbers"},
        {"--seed 99999999999999999999", "--seed takes"},
        {"--schedule step", "constant|cosine|linear"},
        {"--epoch 3", "did you mean --epochs"},
        {"--sede 3", "did you mean --seed"},
        {"--batch-size 3", "did you mean --batch"},
        {"--learning-rate 3", "did you mean --lr"},
        {"-o x", "did you mean --out"},
        {"--lr", "needs a value"},
        {"--lr --plain", "needs a value"},
        {"--va 1", "does not take --va"},
        {"--plain=no", "takes no value"},
        {"--json", "does not take"},
        {"extra.csv", "too many"},
        {"--momentum 0.9", "--optimizer sgd"},
        {"--label-smoothing 0.1", "--task classify"},
        {"--plain --target level --ignore side,colour --patience 2", "validation rows"},
        {"--val t.csv --val-split 0.1", "not both"},
        {"--device cpu --path nowhere", "nowhere"},
        {"--steps 1 --path nowhere", "nowhere"},
        {"--hidden 1000000,1000000", "limit"},
    };
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
        expect(2, calls[i][1], "mlpc train t.csv --out run %s", calls[i][0]);
    expect(1, "none.csv", "mlpc train none.csv --out run");
    succeed("test ! -e run");
    expect(2, "--out", "mlpc train t.csv");
    expect(2, "did you mean train?", "mlpc trian");
    expect(2, "did you mean --version?", "mlpc --verison");
    expect(2, "did you mean --npy?", "mlpc predict run t.csv -n x");
    expect(2, "not a case", "mlpc bench tiny 3-4:0:mse");
}

static void test_flags_may_be_spelled_and_placed_freely(void **state) {
    (void)state;
    succeed("cp t.csv ./-t.csv && POSIXLY_CORRECT=1 mlpc train t.csv --steps 2 --seed 3 --out a &&"
            " mlpc train --steps=2 --out=b --seed 1 --seed 3 -- -t.csv &&"
            " cmp a/model.safetensors b/model.safetensors");
}

static void test_helps(void **state) {
    (void)state;
    static const char *const names[] = {"train", "predict", "eval", "export", "info", "bench"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        expect(0, "Examples:\n  mlpc ", "mlpc %s --help", names[i]);
    expect(0, "back ends: cpu", "mlpc --version");
    expect(0, "\\-\\-micro\\-batch", "mlpc --man");
    succeed(
        "for flag in $(mlpc --man | tr -d '\\\\' | sed -n 's/^fB\\(--[a-z-]*\\)fR.*/\\1/p'); do"
        " grep -q -e \"$flag[ \\`]\" \"$REPO/docs/command.md\" || { echo $flag; exit 1; }; done");
}

static void test_replaces_nothing_unasked(void **state) {
    (void)state;
    succeed(CLASSIFY " --out run && echo mine > run/notes.txt && cp -r run before");
    expect(1, "--overwrite", REGRESS " --out run");
    expect(1, "none.csv", "mlpc train none.csv --out run --overwrite");
    succeed("diff -r before run");
    expect(1, "Diverged", REGRESS " --out run --overwrite --lr 1e10");
    succeed("cmp before/model.safetensors run/model.safetensors");
    succeed(REGRESS " --out run --overwrite && " REGRESS " --out new");
    expect(0, "mine",
           "cmp new/model.safetensors run/model.safetensors &&"
           " cmp new/metrics.jsonl run/metrics.jsonl && cat run/notes.txt");

    succeed("echo mine > m.h");
    expect(1, "m.h exists", "mlpc export run --c m.c");
    expect(0, "mine", "test ! -e m.c && cat m.h");
    succeed("mlpc export run --c m.c --overwrite && grep -q m.h m.c");
}

static void test_divergence_leaves_no_model(void **state) {
    (void)state;
    expect(1, "Diverged at step", CLASSIFY " --out a --lr 1e10 --checkpoint-every 1");
    expect(1, "Diverged at step", REGRESS " --out b --lr 1e10 --steps 4");
    expect(1, "the last epoch's loss", REGRESS " --out c --lr 30 --schedule constant --steps 20");
    expect(1, "the weights give a loss", REGRESS " --out d --lr 1e10 --steps 1");
    expect(0, "\"val_loss\": null, \"val_rmse\": null", "cat d/metrics.jsonl");
    expect(1, "the weights give a loss", CLASSIFY " --out e --lr 1e30 --steps 1 --val-split 0");
    succeed("for run in a b c d e; do test ! -e $run/model.safetensors || exit; done");
    expect(1, "resuming after step", "mlpc train --resume a");
    expect(1, "--resume", "mlpc predict a t.csv");
    expect(2, "--init d/checkpoint.safetensors", "mlpc train --resume d --lr 0.01");
    assert_true(number_after(succeed(REGRESS " --init d/checkpoint.safetensors --out f"), "r2") >
                0.98);
}

static void test_keeps_the_best_epoch_and_loses_patience(void **state) {
    (void)state;
    /* Learning the training labels can only hurt on their opposites, so the first epoch is best. */
    succeed("sed 's/left/x/; s/right/left/; s/,x,/,right,/' t.csv > opposite.csv");
    const char *flags =
        " --val opposite.csv --keep loss --schedule constant --warmup 0 --precision fp32";
    expect(0, "kept step 13 of 52 (stopped early)", CLASSIFY "%s --patience 3 --out a", flags);
    succeed(CLASSIFY "%s --epochs 1 --out b && cmp a/model.safetensors b/model.safetensors", flags);
    succeed("mlpc predict a t.csv > p && mlpc predict a/checkpoint.safetensors t.csv | cmp - p");
    const double logged = number_after(succeed("cat b/metrics.jsonl"), "\"val_loss\":");
    assert_true(fabs(number_after(succeed("mlpc eval b opposite.csv"), "loss") / logged - 1) <
                1e-4);
}

static void test_init_keeps_what_the_model_knows(void **state) {
    (void)state;
    write_table("few.csv", 60);
    succeed(CLASSIFY " --activation relu --out a && mlpc predict a t.csv > a.csv");
    expect(0, "relu", "mlpc train few.csv --init a --lr 0 --steps 2 --device cpu --out b");
    succeed("mlpc predict b t.csv | cmp - a.csv");
    expect(2, "--hidden", "mlpc train t.csv --init a --hidden 5 --out c");
    expect(2, "--activation", "mlpc train t.csv --init a --activation gelu --out c");
    expect(1, "middle", "sed s/left/middle/ t.csv | mlpc train - --init a --out c");
}

static void test_benches(void **state) {
    (void)state;
    const char *line = expect(0, "\"path\": \"general\"",
                              "mlpc bench 5-9-3:33:ce --json --device cpu --path general");
    const double median = number_after(line, "\"us_per_step\":");
    assert_true(0 < number_after(line, "\"min\":") && median <= number_after(line, "\"max\":"));
    assert_true(number_after(line, "\"last_loss\":") < log(3));
}

static void test_examples(void **state) {
    (void)state;
    assert_true(number_after(succeed("circle"), "inside:") > 0.9);
    assert_true(fabs(number_after(succeed("surrogate"), "angle:") - 45) < 2);
    succeed("awk '/^```$/ { on = 0 } on; /^```c$/ { on = 1 }' \"$REPO/README.md\" |"
            " cmp - \"$REPO/examples/circle.c\"");
}

#define table_test(test) cmocka_unit_test_setup_teardown(test, enter, shell_leave)

int main(void) {
    const struct CMUnitTest tests[] = {
        table_test(test_classifies),
        table_test(test_regresses_in_the_targets_units),
        table_test(test_predicts_by_column_name),
        table_test(test_many_rows_keep_their_order),
        table_test(test_class_names_stay_text),
        table_test(test_same_bits_on_any_threads),
        table_test(test_same_bits_with_the_openmp_build_of_openblas),
        table_test(test_cpu_work_loads_no_large_library),
        table_test(test_says_why_it_runs_on_the_cpu),
        table_test(test_only_a_terminal_gets_a_bar),
        table_test(test_messages_for_a_closed_stream_reach_no_file),
        table_test(test_wrong_calls_do_no_work),
        table_test(test_flags_may_be_spelled_and_placed_freely),
        table_test(test_helps),
        table_test(test_replaces_nothing_unasked),
        table_test(test_divergence_leaves_no_model),
        table_test(test_keeps_the_best_epoch_and_loses_patience),
        table_test(test_init_keeps_what_the_model_knows),
        table_test(test_benches),
        table_test(test_examples),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
