/* The race, the refit, calibration, ensembles and fine-tuning. */
#include <math.h>
#include <stdio.h>

#include "base/random.h"
#include "tests/devices.h"
#include "tests/library.h"

#define LEVEL "mlpc train t.csv --target level --ignore side --hidden 24,16 --device $DEVICE "
#define SIDE "mlpc train t.csv --target side --ignore level --hidden 24,16 --device $DEVICE "
#define SAME_GPU " $(test $DEVICE = cpu || echo --gpu 0) "

/* ---- The race ---- */

static void the_winners_flags_train_it_again(void **state) {
    (void)state;
    const char *said =
        expect(0, "the race: how its 4 recipes", SIDE "--dropout 0.05 --out race | tee out");
    assert_non_null(strstr(said, "refitted on all rows"));
    assert_non_null(strstr(said, "these rows also chose the flags and the epochs"));
    assert_non_null(strstr(said, "  40%  ")); /* a loser stopped early */
    succeed("grep -c -e --dropout out | grep -qx 0 && ! grep -q member race/metrics.jsonl");
    expect(0, "--dropout 0.05", SIDE "--dropout 0.05 $(sed -n 's/^best: //p' out) --out again");
    expect_same_runs("race", "again");
    assert_null(strstr(succeed("mlpc info race"), "member"));
}

/* Given these flags, the recipes encode the inputs alike, and differ in their targets' link. */
static void each_recipe_trains_with_its_own_loss(void **state) {
    (void)state;
    succeed("awk 'BEGIN { print \"x,y\"; for (i = 0; i < 2000; i++) print sin(i) \",\" "
            "exp(2 * sin(i)) }' > y.csv");
    const char *train = "mlpc train y.csv --hidden none --bins 0 --squash no --screen no --lr 0.05 "
                        "--weight-decay 0 --refit no --out";
    succeed("%s race > out && grep -q '^best: --loss poisson' out", train);
    succeed("%s again $(sed -n 's/^best: //p' out)", train);
    expect_same_runs("race", "again");
}

static void threads_and_ranks_change_no_bit(void **state) {
    (void)state;
    need_device();
    succeed(LEVEL "--epochs 30 --micro-batch 32 --threads 1 --out one");
    static const char *const ways[] = {"--threads 3", "--gpus 2", "--gpus 5"};
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
        succeed(LEVEL "--epochs 30 --micro-batch 32 %s" SAME_GPU "--out many --overwrite", ways[i]);
        expect_same_runs("one", "many");
    }
}

static bool stop_at_once(const mlpc_progress *progress, void *context) {
    (void)context;
    return progress->finished;
}

/* Closes the run after each round, and gives the stages that it was in. */
static const char *train_in_pieces(const char *words) {
    static char stages[256];
    char first[256];
    *stages = 0;
    snprintf(first, sizeof first, "data t.csv out run checkpoint-every 7 device %s %s",
             getenv("DEVICE"), words);
    for (bool finished = false; !finished;) {
        mlpc_settings *settings = NULL;
        if (*stages) OK(mlpc_settings_new(&settings));
        if (*stages) OK(mlpc_set(settings, "resume", "run"));
        if (!*stages) settings = settings_of(first);
        mlpc_run *run = NULL;
        OK(mlpc_run_open(&run, NULL, NULL, settings));
        OK(mlpc_train(run, stop_at_once, NULL));
        const mlpc_progress progress = mlpc_run_progress(run);
        finished = progress.finished;
        if (!strstr(stages, progress.stage))
            snprintf(stages + strlen(stages), sizeof stages - strlen(stages), "%s ",
                     progress.stage);
        mlpc_model *model = NULL;
        if (strcmp(progress.contest, "ensemble") != 0) {
            OK(mlpc_run_model(run, &model));
            mlpc_model_free(model);
            OK(mlpc_model_load(&model, "run/checkpoint.safetensors", NULL));
            mlpc_model_free(model);
        }
        mlpc_run_free(run);
        mlpc_settings_free(settings);
    }
    return stages;
}

static void a_stop_in_any_stage_changes_no_bit(void **state) {
    (void)state;
    need_device();
    succeed(LEVEL "--hidden 19,8 --epochs 10 --out whole");
    assert_string_equal(train_in_pieces("target level ignore side epochs 10 race yes refit yes"),
                        "race refit train ");
    expect_same_runs("whole", "run");
    succeed("rm run/model.safetensors && mlpc train --resume run");
    expect_same_runs("whole", "run");
}

static bool stop_in_the_refit(const mlpc_progress *progress, void *context) {
    (void)context;
    return strcmp(progress->stage, "refit") != 0;
}

static void a_resume_still_shows_the_race(void **state) {
    (void)state;
    succeed(LEVEL "--hidden 19,8 --epochs 10 --out whole > whole.txt");
    mlpc_settings *settings =
        settings_of("data t.csv out run target level ignore side epochs 10 race yes refit yes");
    mlpc_run *run = NULL;
    OK(mlpc_run_open(&run, NULL, NULL, settings));
    OK(mlpc_train(run, stop_in_the_refit, NULL));
    mlpc_run_free(run);
    mlpc_settings_free(settings);
    expect(0, "resuming after step", "mlpc train --resume run > run.txt");
    expect(0, "the race: how its",
           "for r in whole run; do sed '/^trained in/,$d' $r.txt > $r.top; done;"
           " cmp whole.top run.top && grep -q 'The race.*<th>--lr' run/report.html && cat run.top");
}

enum { ROWS = 300 };

static void text_and_arrays_give_one_model(void **state) {
    (void)state;
    static float x[ROWS][3], y[ROWS];
    FILE *file = fopen("same.csv", "w");
    for (uint32_t row = 0; row < ROWS; row++) {
        for (uint32_t i = 0; i < 3; i++) x[row][i] = (float)(random_bits(i, row) % 4096) / 64;
        y[row] = x[row][0] * x[row][1] + (float)(random_bits(9, row) % 999);
        fprintf(file, "%.6f,%.6f,%.6f,%.12f\n", x[row][0], x[row][1], x[row][2], y[row]);
    }
    fclose(file);
    mlpc_data *arrays = NULL, *text = NULL;
    OK(mlpc_data_from_arrays(&arrays, ROWS, &(mlpc_array){x, MLPC_FLOAT, 3},
                             &(mlpc_array){y, MLPC_FLOAT, 1}));
    OK(mlpc_data_load(&text, "same.csv", NULL, NULL));
    const char *words = "race yes refit yes epochs 10";
    assert_same_weights(trained(arrays, words, NULL, NULL), trained(text, words, NULL, NULL));
}

static void long_work_races_on_a_sample_or_not_at_all(void **state) {
    (void)state;
    write_table("t.csv", 61000);
    const char *said = expect(0, "on a sample of", LEVEL "--steps 20 --out long");
    assert_non_null(strstr(said, "54900 training rows"));
    expect(0, "no race, as it would take long",
           LEVEL "--epochs 100000 --patience 1 --lr 0 --out longer");
}

/* `formula` is awk's, for y from x and a uniform u. */
static void write_function(const char *path, int rows, int seed, const char *formula) {
    succeed("awk 'BEGIN { s = %d; print \"x,y\"; for (i = 0; i < %d; i++) {"
            " s = s * 16807 %% 2147483647; x = s / 214748364.7;"
            " s = s * 16807 %% 2147483647; u = s / 2147483647; print x \",\" (%s) } }' > %s",
            123456789 + seed, rows, formula, path);
}

static void a_line_goes_on(void **state) {
    (void)state;
    need_device();
    write_function("line.csv", 500, 0, "2 * x + 1");
    expect(0, "--squash no",
           "mlpc train line.csv --hidden 32,32 --device $DEVICE --out run | grep best:");
    assert_float_equal(number_after(succeed("printf 'x\\n11\\n' | mlpc predict run -"), "y\n"), 23,
                       0.5);
}

/* ---- Calibration ---- */

/* The sum of a column of predictions, over that of the targets. */
static double total_over_truth(int column) {
    return number_after(
        succeed("mlpc predict run y.csv | paste -d, - y.csv | awk -F, 'NR > 1 {"
                " p += $%d; t += $NF; if ($%d < 0) exit 1 } END { print \"is\", p / t }'",
                column, column),
        "is");
}

static void rates_and_totals_add_up(void **state) {
    (void)state;
    need_device();
    const char *train =
        "mlpc train y.csv --hidden 16 --race no --epochs 5 --device $DEVICE --out run --overwrite";
    write_function("y.csv", 3000, 0, "u < x / 200");
    succeed("%s --label-smoothing 0.2 --lr 0.03 --calibrate no", train);
    assert_true(total_over_truth(3) > 2);
    succeed("%s --label-smoothing 0.2 --lr 0.03", train);
    assert_float_equal(total_over_truth(3), 1, 0.08);
    write_function("y.csv", 3000, 0, "u < x / 20 && x > 4 ? exp(x / 2) * u : 0");
    succeed("%s", train);
    assert_float_equal(total_over_truth(1), 1, 0.01);
    succeed("%s --loss poisson", train);
    assert_float_equal(total_over_truth(1), 1, 0.01);
}

static void a_net_that_is_too_sure_is_cooled(void **state) {
    (void)state;
    succeed(
        "awk -F, -v OFS=, 'NR > 1 && NR %% 4 == 0 { $4 = $4 == \"left\" ? \"right\" : \"left\" } 1'"
        " t.csv > noisy.csv && mv noisy.csv t.csv");
    const char *train = SIDE "--race no --keep last --dropout 0 --weight-decay 0 --lr 0.02 "
                             "--epochs 300 --overwrite --out run";
    const double raw = number_after(succeed("%s --calibrate no", train), "log loss");
    assert_true(raw > 1.5 && number_after(succeed("%s", train), "log loss") < raw / 2);
}

/* A net that has learned its rows' noise gives intervals that are too narrow for new ones. */
static void an_interval_covers_new_rows(void **state) {
    (void)state;
    for (int i = 0; i < 2; i++) {
        write_function("one.csv", 1000, i, "x + u");
        succeed("awk -F, '{ print $0 \",\" (NR > 1 ? 50 * $1 - 9 * $2 : \"z\") }' one.csv > %d.csv",
                i);
    }
    const char *train = "mlpc train 0.csv --target y,z --quantiles 0.1,0.4,0.9 --fourier 12"
                        " --hidden 64,64 --batch 64 --epochs 65 --keep last --val-split 0.5"
                        " --refit yes --overwrite --out run";
    const char *eval = "> /dev/null && mlpc eval run 1.csv";
    assert_true(number_after(succeed("%s --calibrate no %s", train, eval), "coverage") < 0.68);
    assert_float_equal(number_after(succeed("%s --refit no %s", train, eval), "coverage"), 0.8,
                       0.05);
    assert_true(number_after(succeed("%s %s", train, eval), "coverage") > 0.75);
}

/* Most targets are tied, and have moved by a hair. Only a large factor would cover them. */
static void near_misses_spare_the_other_intervals(void **state) {
    (void)state;
    write_function("old.csv", 2000, 0, "x < 6 ? 0 : 2 * u - 1");
    write_function("new.csv", 2000, 1, "x < 6 ? 0.02 : 2 * u - 1");
    const char *train = "mlpc train old.csv --val new.csv --quantiles 0.1,0.9 --hidden 32 --race no"
                        " --batch 64 --epochs 60 --keep last --seed 2 --overwrite --out run";
    const char *eval = "> /dev/null && mlpc eval run new.csv";
    const double raw = number_after(succeed("%s --calibrate no %s", train, eval), "pinball");
    assert_true(number_after(succeed("%s %s", train, eval), "pinball") < 1.02 * raw);
}

static void class_weights_weigh_the_validation(void **state) {
    (void)state;
    write_function("y.csv", 2000, 0, "u < x / 100");
    const char *said =
        succeed("mlpc train y.csv --class-weights balanced --lr 0 --race no --steps 1"
                " --hidden none --scale no --out run > /dev/null && cat run/metrics.jsonl");
    /* Always giving one class is right for half of the weight. */
    assert_float_equal(number_after(said, "\"val_accuracy\":"), 0.5, 0.06);
}

/* ---- Ensembles ---- */

static void an_ensemble_blends_recipes(void **state) {
    (void)state;
    need_device();
    const char *train = LEVEL "--ensemble --epochs 20";
    const char *said = expect(0, "recipes on 5 folds: ", "%s --threads 1 --out one", train);
    const double blend = number_after(strstr(said, "the blend:"), "rmse");
    const int kept = (int)number_after(strstr(said, "the blend:"), "kept");
    assert_true(kept % 5 == 0 && kept < number_after(said, "folds:"));
    /* The table's first row is the best single recipe. */
    assert_true(blend <= strtod(strchr(strstr(said, "  share"), '\n'), NULL));
    assert_true(number_after(succeed("mlpc eval one t.csv"), "rmse") < 1.2 * blend);
    succeed("%s --gpus 3" SAME_GPU "--out many", train);
    succeed("test -s one/out_of_fold.csv && grep -q 'all have: --' one/report.html");
    expect_same_runs("one", "many");
    succeed("rm many/model.safetensors && mlpc train --resume many && cmp one/model.safetensors "
            "many/model.safetensors");
    expect(2, "drop --sweep", "%s --sweep lr=0.1,0.2 --out no", train);
    expect(2, "drop --val", "%s --val t.csv --out no", train);
}

/* The level jumps in the latest rows, which only a refit can learn. */
static void dated_rows_all_reach_the_model(void **state) {
    (void)state;
    write_function("y.csv", 400, 0, "(x > 8.6) * 10 + u");
    const char *train = "mlpc train y.csv --time x --hidden 19,8 --epochs 150 --keep last --lr "
                        "0.02 --dropout 0 --weight-decay 0 --overwrite";
    static const char *const ways[] = {"", "--folds 3", "--ensemble --folds 2"};
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
        assert_true(
            number_after(succeed("%s %s --out whole | grep ^rmse", train, ways[i]), "rmse") > 3);
        assert_true(number_after(succeed("mlpc eval whole y.csv"), "rmse") < 1.5);
    }
    succeed("%s --ensemble --folds 2 --epochs 4 --out whole && cp y.csv t.csv", train);
    assert_string_equal(train_in_pieces("time x ensemble yes folds 2 epochs 4 keep last lr 0.02 "
                                        "dropout 0 weight-decay 0 refit yes"),
                        "train refit ");
    succeed("cmp whole/model.safetensors run/model.safetensors");
}

static void a_wild_held_out_target_ends_no_refit(void **state) {
    (void)state;
    write_function("y.csv", 400, 0, "x + u");
    succeed("echo 11,9999 >> y.csv");
    const char *train = "mlpc train y.csv --time x --hidden 16 --epochs 20 --out run --overwrite";
    expect(0, "y.csv:402: the target y is 9999", "%s", train);
    expect(0, "refitted", "%s --folds 3", train);
    expect(0, "--keep last", "%s --race no", train);
}

/* The latest row is held out, and only a net that trains on it blows up. */
static void a_refit_that_diverges_leaves_its_trial(void **state) {
    (void)state;
    need_device();
    write_function("y.csv", 400, 0, "x + u");
    succeed("echo 1e7,0 >> y.csv");
    const char *train =
        "mlpc train y.csv --time x --scale no --hidden none --optimizer sgd --clip 0"
        " --lr 0.001 --device $DEVICE --overwrite";
    /* A long refit overflows, and a short one only ends with a huge loss. */
    static const char *const ways[] = {"--epochs 40",
                                       "--epochs 2",
                                       "--epochs 40 --members 2",
                                       "--epochs 40 --checkpoint-every 1",
                                       "--epochs 40 --members 2 --gpus 2" SAME_GPU,
                                       "--epochs 40 --micro-batch 128 --gpus 2" SAME_GPU};
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
        succeed("%s %s --refit no --out trial", train, ways[i]);
        assert_null(
            strstr(expect(0, "the refit diverged", "%s %s --out run", train, ways[i]), "refitted"));
        expect_same_runs("trial", "run");
        succeed("rm run/model.safetensors && mlpc train --resume run");
        expect_same_runs("trial", "run");
    }
}

/* ---- Fine-tuning ---- */

static void a_few_rows_do_no_harm(void **state) {
    (void)state;
    write_function("many.csv", 2000, 0, "sin(x) + u");
    write_function("few.csv", 60, 1, "sin(x) + u");
    write_function("moved.csv", 60, 1, "sin(x) + u + 2");
    succeed("mlpc train many.csv --hidden 32,32 --race no --dropout 0 --weight-decay 0.1 --lr 0.01 "
            "--out base");
    expect(1, "too few to tell", "head -16 few.csv | mlpc train - --init base --out run");
    expect(1, "too few to tell",
           "head -7 few.csv | mlpc train - --init base --val-split 0.2 --out run");
    expect(0, "no sure gain", "mlpc train few.csv --init base --out run");
    succeed("mlpc predict base few.csv > before && mlpc predict run few.csv | cmp - before");
    succeed("mlpc train moved.csv --init base --out moved");
    assert_true(number_after(succeed("mlpc eval moved moved.csv"), "rmse") < 0.5);
}

int main(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cpu_test(the_winners_flags_train_it_again),
        cpu_test(each_recipe_trains_with_its_own_loss),
        device_tests(threads_and_ranks_change_no_bit),
        device_tests(a_stop_in_any_stage_changes_no_bit),
        cpu_test(a_resume_still_shows_the_race),
        cpu_test(text_and_arrays_give_one_model),
        cpu_test(long_work_races_on_a_sample_or_not_at_all),
        device_tests(a_line_goes_on),
        device_tests(rates_and_totals_add_up),
        cpu_test(a_net_that_is_too_sure_is_cooled),
        cpu_test(an_interval_covers_new_rows),
        cpu_test(near_misses_spare_the_other_intervals),
        cpu_test(class_weights_weigh_the_validation),
        device_tests(an_ensemble_blends_recipes),
        cpu_test(dated_rows_all_reach_the_model),
        cpu_test(a_wild_held_out_target_ends_no_refit),
        device_tests(a_refit_that_diverges_leaves_its_trial),
        cpu_test(a_few_rows_do_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
