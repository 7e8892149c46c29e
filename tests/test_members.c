/* --members, --folds and --sweep, as a user meets them. Each test of bits runs on the CPU, and on a
 * GPU where there is one. An argument picks tests by name, with * as a wildcard. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "predict/loaded.h"
#include "tests/devices.h"
#include "tests/library.h"

#define LEVEL                                                                                      \
    "mlpc train t.csv --target level --ignore side --batch 64 --device $DEVICE $PRECISION "
#define SIDE "mlpc train t.csv --target side --ignore level --batch 64 --device $DEVICE $PRECISION "
#define SMALL "--hidden 24,16 --epochs 8 --race no "
/* Two groups, whose members stop at different times. */
#define GRID                                                                                       \
    LEVEL "--folds 3 --patience 3 --epochs 20 --log-every 4 --sweep hidden=24,16/40"               \
          " --sweep lr=0.002,0.1 "

static bool same_member(const char *run, int member, const char *other_run, int other_member) {
    mlpc_model *a = NULL, *b = NULL;
    OK(mlpc_model_load(&a, run, NULL));
    OK(mlpc_model_load(&b, other_run, NULL));
    assert_true(member < a->ensemble.count && other_member < b->ensemble.count);
    const Model *ours = &a->ensemble.members[member], *theirs = &b->ensemble.members[other_member];
    const bool same = ours->net.size == theirs->net.size &&
                      !memcmp(ours->params, theirs->params, ours->net.size * sizeof(float));
    mlpc_model_free(a);
    mlpc_model_free(b);
    return same;
}

/* ---- The same bits ---- */

static void threads_and_ranks_change_no_bit(void **state) {
    (void)state;
    need_device();
    succeed(GRID "--threads 1 --out one");
    static const char *const ways[] = {"--threads 2", "--threads 5",          "--threads 30",
                                       "--gpus 2",    "--gpus 5 --threads 2", "--gpus 13"};
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
        succeed(GRID "%s $(test $DEVICE = cpu || echo --gpu 0) --out many --overwrite", ways[i]);
        expect_same_runs("one", "many");
    }
}

/* These members are large enough for several threads, and the last is left alone for long. */
static void idle_threads_join_the_last_member(void **state) {
    (void)state;
    const char *recipe = LEVEL "--hidden 128,128 --folds 2 --sweep steps=5,500";
    succeed("%s --threads 1 --out one && %s --threads 4 --out many", recipe, recipe);
    expect_same_runs("one", "many");
}

static void stops_and_kills_change_no_bit(void **state) {
    (void)state;
    need_device();
    succeed(GRID "--out whole");
    /* Each is slowed by its checkpoints, and signalled as soon as it has logged another step. */
    const char *broken = "n=$(cat run/metrics.jsonl | wc -c); %s --checkpoint-every 1"
                         " --device $DEVICE $(test $DEVICE = cpu || echo --gpu 0) &"
                         " until test $(cat run/metrics.jsonl | wc -c) -gt $((n + 900)) ||"
                         " ! kill -0 $!; do :; done 2>/dev/null; kill -%s $!; wait $!";
    expect(1, "stopped after step", broken, GRID "--out run --threads 3", "TERM");
    expect(1, "holds several members", "mlpc info run/checkpoint.safetensors");
    expect(2, "--sweep cannot change", "mlpc train --resume run --sweep lr=1,2");
    expect(1, "stopped after step", broken, "mlpc train --resume run --gpus 3", "TERM");
    expect(128 + 9, "", broken, "mlpc train --resume run --threads 2", "KILL");
    expect(0, "resuming after step",
           "mlpc train --resume run --gpus 2 --checkpoint-every 1000"
           " --device $DEVICE $(test $DEVICE = cpu || echo --gpu 0)");
    expect_same_runs("whole", "run");
    expect(0, "already finished", "mlpc train --resume run");
    expect(0, "best: ", "rm run/model.safetensors run/*.csv && mlpc train --resume run");
    expect_same_runs("whole", "run");
}

static void a_member_is_the_lone_run(void **state) {
    (void)state;
    succeed(SIDE SMALL "--members 3 --seed 10 --out all");
    for (int member = 0; member < 3; member++) {
        succeed(SIDE SMALL "--seed %d --split-seed 10 --out one --overwrite", 10 + member);
        assert_true(same_member("all", member, "one", 0));
    }
    assert_false(same_member("all", 0, "all", 1));
    expect(0, "3 members\nmember 0, ", "mlpc info all");

    succeed(SIDE "--epochs 3 --init one --members 2 --out both");
    succeed(SIDE "--epochs 3 --init one --seed 1 --split-seed 0 --out second");
    assert_true(same_member("both", 1, "second", 0));
    expect(2, "uses relu", SIDE "--init one --sweep activation=relu,gelu --out other");
}

static void the_winners_flags_train_it_again(void **state) {
    (void)state;
    const char *table =
        succeed(LEVEL "--epochs 8 --sweep hidden=none/24,16 --sweep bins=0,4"
                      " --sweep seed=4,5 --sweep lr=1e-7,0.02 --out sweep >out; cat out");
    const char *first = strstr(table, "first\n");
    assert_non_null(first);
    assert_true(number_after(first, "first\n") == number_after(first, "\nrmse"));
    succeed("sed -n 2,17p out | sort -s -g -k2,2 -c && grep -q 'best: .*--lr 0.02' out &&"
            " test $(grep -c -e '--bins [04] --seed' sweep/report.html) = 17 &&"
            " " LEVEL "--epochs 8 $(sed -n 's/^best: //p' out) --out again &&"
            " cmp sweep/model.safetensors again/model.safetensors");
    expect(0, "the best accuracy first", SIDE SMALL "--sweep keep=loss,accuracy --out either");
}

static void a_nan_changes_no_other_member(void **state) {
    (void)state;
    need_device();
    succeed(LEVEL SMALL "--members 2 --log-every 1 --sweep lr=0.001,1e-9,0.01 --out calm");
    const char *said =
        expect(0, "dropped member 2 (--lr 1e20): Diverged",
               LEVEL SMALL "--members 2 --log-every 1 --sweep lr=0.001,1e20,0.01 --out wild");
    assert_non_null(strstr(said, "diverged  --lr 1e20"));
    assert_non_null(strstr(said, "kept 2 of 6 members; dropped 2"));
    succeed("cmp calm/model.safetensors wild/model.safetensors && for run in calm wild; do"
            " grep -v '\"member\": [23]' $run/metrics.jsonl | sort > $run.lines; done;"
            " test -s calm.lines && cmp calm.lines wild.lines");
    expect(1, "all 3 members were dropped", LEVEL SMALL "--members 3 --lr 1e20 --out none");
    succeed("test ! -e none/model.safetensors");
}

/* ---- Folds ---- */

static void a_folds_targets_do_not_reach_its_predictions(void **state) {
    (void)state;
    need_device();
    static const char *const recipes[] = {"--patience 1 --lr 0.1", "--loss mae --val-split 0",
                                          "--weight b --val-split 0.5"};
    for (size_t i = 0; i < sizeof recipes / sizeof *recipes; i++) {
        const char *train = "mlpc train %s.csv --target level --ignore side --batch 64 " SMALL
                            "--device $DEVICE --folds 4 %s --out %s --overwrite";
        succeed(train, "t", recipes[i], "before");
        /* The targets and the weights of fold 0 become others. */
        succeed(
            "paste -d, before/out_of_fold.csv t.csv | awk -F, -v OFS=, 'NR > 1 && $2 == 0"
            " { $8 = 9000.5 - 7 * $8; if (%d) $5 *= 3 } { print $4, $5, $6, $7, $8 }' > other.csv",
            i == 2);
        succeed(train, "other", recipes[i], "after");
        succeed("for run in before after; do grep '^[0-9]*,0,' $run/out_of_fold.csv > $run.own;"
                " done; test $(wc -l < before.own) = 100 && cmp before.own after.own &&"
                " ! cmp before/out_of_fold.csv after/out_of_fold.csv");
    }
}

static void the_score_is_that_of_the_saved_predictions(void **state) {
    (void)state;
    need_device();
    succeed("sed -i '8s/left\\|right//' t.csv");
    const char *said =
        expect(0, "on 399 out-of-fold rows", SIDE SMALL "--folds 5 --members 2 --out run");
    const double accuracy = number_after(said, "\naccuracy"),
                 spread = number_after(said, "\nspread");
    assert_null(strstr(said, "also chose"));
    said =
        expect(0, "row,fold,side,p_left,p_right",
               "head -1 run/out_of_fold.csv; awk -F, 'NR == FNR { side[FNR - 2] = $4; next }"
               " FNR > 1 { if ($1 <= last && FNR > 2 || side[$1] == \"\") exit 1; last = $1;"
               " hit = side[$1] == $3; hits += hit; own[$2] += hit; rows[$2]++;"
               " left[$2] += side[$1] == \"left\" } END { for (f in rows) {"
               " a = own[f] / rows[f]; sum += a; squares += a * a;"
               " for (g in rows) if (left[f] > left[g] + 1 || rows[f] > rows[g] + 1) exit 1 }"
               " print \"accuracy\", hits / 399, \"spread\", sqrt((squares - sum * sum / 5) / 4) }'"
               " t.csv run/out_of_fold.csv");
    assert_true(fabs(number_after(said, "accuracy") - accuracy) < 1e-4 && accuracy > 0.7);
    assert_true(fabs(number_after(said, "spread") / spread - 1) < 0.01);
    succeed("chmod 600 run/out_of_fold.csv");
    expect(0, "these rows also chose the epochs",
           SIDE SMALL "--folds 2 --val-split 0 --keep loss --out run --overwrite");
    expect(0, "600", "stat -c %%a run/out_of_fold.csv");
    succeed(SIDE SMALL "--out run --overwrite && test ! -e run/out_of_fold.csv");
}

/* A net that can learn its rows by heart must do no better than chance on labels of pure noise. */
static void no_member_trains_on_its_fold(void **state) {
    (void)state;
    need_device();
    succeed(
        "awk -F, -v OFS=, 'NR > 1 { $4 = substr($1, 7, 1) %% 2 ? \"left\" : \"right\" } 1' t.csv"
        " > noise && mv noise t.csv");
    const char *train = SIDE "--folds 4 --bins 100 --hidden 64 --epochs 60 --lr 0.02 --dropout 0"
                             " --weight-decay 0 --keep last --val-split %s --out run --overwrite";
    assert_true(number_after(succeed(train, "0.1"), "\naccuracy") < 0.6);
    assert_true(number_after(succeed(train, "0"), "\naccuracy") < 0.6);
    assert_true(number_after(succeed("mlpc eval run t.csv"), "accuracy") > 0.85);
}

/* ---- The rest ---- */

static void wrong_calls_are_refused(void **state) {
    (void)state;
    static const char *const calls[][2] = {
        {"--sweep lr", "NAME=A,B"},
        {"--sweep lr=", "NAME=A,B"},
        {"--sweep rl=1,2", "unknown setting rl"},
        {"--sweep lr=0.1,fast", "not 'fast'"},
        {"--sweep lr=0.1,,0.2", "--lr is empty"},
        {"--sweep betas=0.9,0.99", "put / between"},
        {"--sweep loss=mse,mae", "and not loss"},
        {"--sweep device=cpu,cuda", "and not device"},
        {"--sweep lr=1,2 --sweep lr=3", "twice"},
        {"--sweep lr=1,2,1", "lists lr 1 twice"},
        {"--sweep hidden=64,64", "put / between nets"},
        {"--init start --sweep bins=0,8", "leave bins out of the sweep"},
        {"--init start --sweep scale=yes,no", "leave scale out of the sweep"},
        {"--sweep category=a,nothing", "with --category nothing: "},
        {"--sweep lr=1,2 --lr 3", "drop --lr"},
        {"--sweep lr=1,2 --val-split 0", "--sweep needs validation rows"},
        {"--sweep optimizer=adamw,sgd --betas 0.9,0.9", "with --optimizer sgd: --betas"},
        {"--sweep lr=1,2 --members 4096", "8192 members"},
        {"--folds 1", "--folds takes"},
        {"--folds 401", "only 400 rows"},
        {"--folds 3 --val t.csv", "drop --val"},
        {"--folds 3 --val-split 0.6", "at most 0.5"},
    };
    succeed(LEVEL SMALL "--out start");
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
        expect(2, calls[i][1], LEVEL "%s --out run", calls[i][0]);
    succeed("test ! -e run");
}

static void the_log_and_the_table_stay_short(void **state) {
    (void)state;
    expect(0, "(180 more in report.html)", LEVEL "--hidden 4 --epochs 50 --members 200 --out run");
    assert_true(strtol(succeed("wc -l < run/metrics.jsonl"), NULL, 10) <= 2500);
}

static void bench_times_members(void **state) {
    (void)state;
    expect(0, "8-8-2:16:msex3", "mlpc bench 8-8-2:16:msex3 --device cpu --threads 3");
    expect(2, "not a case", "mlpc bench tinyx");
    expect(2, "not a case", "mlpc bench tinyx0");
}

static mlpc_status count_rows(const mlpc_predictions *batch, void *rows) {
    for (size_t r = 0; r < batch->rows; r++)
        *(int *)rows += batch->places[r] == (int64_t)r && batch->folds[r] < 2;
    return MLPC_OK;
}

static void the_library_gives_the_results(void **state) {
    (void)state;
    mlpc_settings *settings =
        settings_of("data t.csv target level ignore side epochs 20 folds 2 out run"
                    " sweep lr=1e20,1e-7,0.02 sweep dropout=0");
    mlpc_run *run = NULL;
    mlpc_model *model = NULL;
    mlpc_candidate candidate;
    mlpc_member member;
    mlpc_summary summary;
    OK(mlpc_run_open(&run, NULL, NULL, settings));
    assert_int_equal(mlpc_run_model(run, &model), MLPC_USAGE);
    assert_int_equal(mlpc_run_candidate(run, 0, &candidate), MLPC_USAGE);
    OK(mlpc_train(run, NULL, NULL));
    const mlpc_progress progress = mlpc_run_progress(run);
    assert_true(progress.members == 6 && progress.dropped == 2 && progress.candidates == 3);
    for (int i = 0; i < 6; i++) {
        OK(mlpc_run_member(run, i, &member));
        assert_true(member.candidate == i / 2 && member.fold == i % 2 && member.seed == i % 2);
        assert_int_equal(member.failure != NULL, i < 2);
        OK(mlpc_run_candidate(run, i / 2, &candidate));
        assert_int_equal(candidate.place, 2 - i / 2);
    }
    assert_string_equal(candidate.flags, "--lr 0.02 --dropout 0");
    assert_int_equal(mlpc_run_member(run, 6, &member), MLPC_USAGE);
    int rows = 0;
    OK(mlpc_run_model(run, &model));
    OK(mlpc_run_score(run, model, &summary, count_rows, &rows));
    assert_true(rows == 400 && summary.folds == 2 && summary.score.rmse == candidate.score.rmse);
    mlpc_model_free(model);
    mlpc_run_free(run);
    mlpc_settings_free(settings);

    model = trained(NULL, "resume run", NULL, NULL);
    assert_int_equal(mlpc_model_shape(model).members, 2);
    mlpc_model_free(model);
}

int main(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        device_tests(threads_and_ranks_change_no_bit),
        cpu_test(idle_threads_join_the_last_member),
        bf16_test(idle_threads_join_the_last_member),
        device_tests(stops_and_kills_change_no_bit),
        bf16_test(stops_and_kills_change_no_bit),
        cpu_test(a_member_is_the_lone_run),
        bf16_test(a_member_is_the_lone_run),
        cpu_test(the_winners_flags_train_it_again),
        device_tests(a_nan_changes_no_other_member),
        device_tests(a_folds_targets_do_not_reach_its_predictions),
        device_tests(the_score_is_that_of_the_saved_predictions),
        device_tests(no_member_trains_on_its_fold),
        cpu_test(wrong_calls_are_refused),
        cpu_test(the_log_and_the_table_stay_short),
        cpu_test(bench_times_members),
        cpu_test(the_library_gives_the_results),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
