/* Each loss, several labels and row weights, from the user's file to predictions and scores. */
#include "base/random.h"
#include "tests/library.h"
#include "tests/sample_checks.h"
#include "tests/shell.h"

/* The flags for each objective, on the columns of write_rows. */
static const char *const GOALS[] = {
    "--target y,n --loss mse --ignore p,q,c",
    "--target y --loss mae --ignore n,p,q,c",
    "--target y --loss huber --ignore n,p,q,c",
    "--target n --loss poisson --ignore y,p,q,c",
    "--target y,n --quantiles 0.9,0.2,0.5 --ignore p,q,c",
    "--target p,q --ignore y,n,c",
    "--target c --ignore y,n,p,q",
    "--target c --class-weights balanced --ignore y,n,p,q",
};

/* Each row has a weight `w` from 0 to 3, or else comes that many times. */
static void write_rows(const char *path, uint32_t rows, bool copies) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fprintf(file, "a,b,y,n,p,q,c%s\n", copies ? "" : ",w");
    for (uint32_t row = 0; row < rows; row++) {
        const double a = random_unit(1, row), b = random_unit(2, row), noise = random_unit(3, row);
        const uint32_t weight = random_bits(4, row) % 4;
        for (uint32_t i = 0; i < (copies ? weight : 1); i++) {
            fprintf(file, "%.4f,%.4f,%.4f,%d,%s,%d,%c", a, b, 4 * a - b + noise - 1,
                    (int)(6 * b * noise), a > 0.4 ? "Yes" : "no", a + b > 1, 'k' + (int)(2.5 * b));
            fprintf(file, copies ? "\n" : ",%u\n", weight);
        }
    }
    assert_int_equal(fclose(file), 0);
}

static void assert_near(double got, double wanted, double share) {
    const bool near = fabs(got - wanted) <= share * fabs(wanted);
    if (!near) print_error("%.9g is not %.9g\n", got, wanted);
    assert_true(near);
}

TEST(a_row_of_weight_two_gives_the_gradient_and_the_scores_of_two_copies) {
    write_rows("weights.csv", 90, false);
    write_rows("copies.csv", 90, true);
    static const char *const KEYS[] = {"\"loss\":", "\"grad_norm\":", "\"val_loss\":", "(baseline",
                                       "\nloss"};
    for (size_t goal = 0; goal < COUNT(GOALS); goal++) {
        double found[2][COUNT(KEYS)];
        for (int copies = 0; copies < 2; copies++) {
            const char *said =
                succeed("f=%s.csv; mlpc train $f --val $f %s %s --plain --optimizer sgd --hidden 9"
                        " --steps 4 --batch 999 --precision fp32 --out r --overwrite 2>log |"
                        " sed 's/baseline [a-z]*/baseline/' &&"
                        " tail -2 r/metrics.jsonl && mlpc eval r $f",
                        copies ? "copies" : "weights", copies ? "" : "--weight w", GOALS[goal]);
            for (size_t i = 0; i < COUNT(KEYS); i++) found[copies][i] = number_after(said, KEYS[i]);
        }
        for (size_t i = 0; i < COUNT(KEYS); i++) assert_near(found[0][i], found[1][i], 2e-5);
    }
}

static Code scaling_of(const char *text, Loss loss, const char *weight) {
    Sample sample = {.options = {.target = "y", .loss = 1 + (int)loss, .weight = weight}};
    assert_ok(sample_text(&sample, text));
    const Code code = sample.training.encoding->target->code;
    sample_free(&sample);
    return code;
}

TEST(targets_are_scaled_as_their_loss_needs) {
    for (Loss loss = 0; (int)loss < EACH_REGRESSION_LOSS(LIST_COUNT) 0; loss++) {
        const Code weighted =
            scaling_of("x,w,y\n.1,0,1e9\n.5,1,1\n.2,3,2\n.3,1,7\n.7,2,30\n", loss, "w");
        const Code copies =
            scaling_of("x,y\n.5,1\n.2,2\n.2,2\n.2,2\n.3,7\n.7,30\n.7,30\n", loss, NULL);
        assert_near(weighted.center, copies.center, 1e-12);
        assert_near(weighted.scale, copies.scale, 1e-12);
    }
    const Code wild = scaling_of("x,y\n.5,1\n.2,2\n.4,3\n.1,4\n.3,1e30\n", LOSS_HUBER, NULL);
    assert_near(wild.center, 3, 0);
    assert_near(1 / wild.scale, 1.4826, 1e-12);
    const Code ties =
        scaling_of("x,y\n.5,0\n.2,0\n.4,0\n.1,0\n.3,0\n.6,40\n.9,1e30\n", LOSS_MAE, NULL);
    assert_near(1 / ties.scale, 40, 1e-12);
    const Code near_ties =
        scaling_of("x,y\n.5,0\n.2,1e-9\n.4,0\n.1,2e-9\n.6,32\n.9,48\n", LOSS_MAE, NULL);
    assert_near(1 / near_ties.scale, 2, 1e-6);
    const Code counts = scaling_of("x,y\n.5,0\n.2,1\n.4,11\n", LOSS_POISSON, NULL);
    assert_true(counts.center == 0);
    assert_near(1 / counts.scale, 4, 1e-12);
}

TEST(a_wild_value_changes_neither_the_fit_nor_the_kept_epoch) {
    write_rows("t.csv", 400, true);
    static const char *const ROBUST[] = {"--loss mae", "--loss huber", "--quantiles 0.5"};
    for (size_t i = 0; i < COUNT(ROBUST); i++) {
        const char *said = succeed(
            "for wild in 1e7 1e200; do sed \"300s/^\\([^,]*,[^,]*\\),[^,]*/\\1,$wild/\" t.csv "
            ">w.csv;"
            " mlpc train w.csv --val w.csv --target y --ignore n,p,q,c %s --hidden 16 --lr 0.01"
            " --dropout 0 --epochs 30 --batch 32 --out r$wild --overwrite >log 2>&1 || exit; done;"
            " cmp r1e7/model.safetensors r1e200/model.safetensors && mlpc eval r1e7 t.csv &&"
            " grep val_loss r1e7/metrics.jsonl | sed 's/.*: //' | sort -u | echo epochs $(wc -l)",
            ROBUST[i]);
        assert_true(number_after(said, "mae") < 0.27); /* the noise alone gives 0.25 */
        assert_true(number_after(said, "epochs") >= 25);
        expect(0, "w.csv:300: this and any other y over", "cat log");
    }
}

TEST(odd_rows_are_not_taken_for_divergence) {
    static const char *const CASES[][2] = {
        {"NR == 900 ? 1e9 : $1, 1", "--loss huber"},
        {"NR == 9 ? 1e9 : $1, 1", "--loss mae --steps 3"},
        {"NR == 900 ? 1e6 : $1, 1", "--loss mse --scale yes"},
        {"$1, NR < 500 ? 1e-9 : 1", "--loss mse"},
        {"$1, NR < 500 ? 0 : 1", "--quantiles 0.1,0.9"},
        {"NR < 500 ? 0 : 1e4 * $1, 1", "--loss poisson --lr 0.03"},
    };
    write_rows("t.csv", 1000, false);
    for (size_t i = 0; i < COUNT(CASES); i++)
        succeed("awk -F, -v OFS=, 'NR > 1 { print $1, $2, %s }' t.csv >odd.csv; mlpc train odd.csv"
                " --target 3 --weight 4 --plain --hidden 8 --batch 4 --epochs 2 %s --out r"
                " --overwrite && ! grep -i 'nan\\|inf[,<]' r/report.html",
                CASES[i][0], CASES[i][1]);
    expect(1, "Diverged",
           "mlpc train t.csv %s --weight w --optimizer sgd --lr 1e4 --clip 0 --out d", GOALS[2]);
}

TEST(wrong_targets_and_weights_are_refused_with_their_line) {
    static const char *const CASES[][3] = {
        {"x,y\\n.5,1\\n\\n.2,-1\\n", "--loss poisson", "t:4: the target y is -1"},
        {"x,s,y\\n.5,\"a\\nb\",1\\n.2,c,2\\n.1,c,-3\\n", "--loss poisson",
         "t:5: the target y is -3"},
        {"# note\\n1 1:2\\n\\n-2 1:3\\n", "--loss poisson", "t:4: the target label is -2"},
        {"x,w,y\\n.5,1,.3\\n.2,-1,.4\\n", "--weight w", "t:3: the weight w is -1"},
        {"x,w,y\\n.5,1,.3\\n.1,,\\n.2,NA,.4\\n", "--weight w", "t:4: the weight w is missing"},
        {"x,w,y\\n.5,1,.3\\n.2,big,.4\\n", "--weight w", "t:3: 'big' in column w"},
        {"x,w,y\\n.5,0,.3\\n.2,0,.4\\n", "--weight w", "the weight w is 0 in every"},
        {"x,a,b\\n.5,0,1\\n.2,1,0\\n.4,1,2\\n", "--target a,b --task multilabel",
         "t:4: the target b is 2"},
        {"x,a,b\\n.5,0,no\\n.2,1,yes\\n.4,1,maybe\\n", "--target a,b",
         "t:4: the label b has a third"},
        {"x,a,b\\n.5,0,ok\\n.2,1,ok\\n", "--target a,b", "the label b is always 'ok'"},
    };
    for (size_t i = 0; i < COUNT(CASES); i++)
        expect(1, CASES[i][2], "printf '%s' >t; mlpc train t %s --out r", CASES[i][0], CASES[i][1]);
    succeed("printf 'x,w,y\\n.5,1,3\\n.2,2,4\\n' >t; mlpc train t --loss poisson --weight w "
            "--steps 1 --out r");
    expect(1, "t:300002: the weight w is -1",
           "(echo x,w,y; yes 1,1,1 | head -300000; echo 1,-1,1) >t; mlpc eval r t");
    expect(2, "drop --loss", "mlpc train t --loss mae --quantiles 0.5 --out u");
    expect(2, "--task regress", "mlpc train t --loss mae --task classify --out u");
    expect(2, "different numbers", "mlpc train t --quantiles 0.5,0.50 --out u");
    expect(2, "different numbers", "mlpc train t --quantiles 10,90 --out u");
    expect(2, "another flag", "mlpc train t --target y --weight y --out u");

    mlpc_data *data = NULL;
    mlpc_run *run = NULL;
    const mlpc_array column = {(const float[]){1, 2, -3}, MLPC_FLOAT, 1};
    mlpc_settings *settings = settings_of("loss poisson");
    OK(mlpc_data_from_arrays(&data, 3, &column, &column));
    assert_refused((Status)mlpc_run_open(&run, data, NULL, settings), "the targets: row 3:");
    mlpc_settings_free(settings);
    mlpc_data_free(data);
}

TEST(labels_come_back_as_they_were_spelled) {
    succeed("(echo x,a,b,c,d,e; for i in 1 2 3 4; do echo 0.1,no,1,Ja,false,0; echo "
            "0.9,Yes,-1,Nein,false,1;"
            " done; echo 0.5,,1,Ja,false,0) >t.csv");
    expect(0, "labels a = Yes, b = 1, c = Ja, d = true, e\n",
           "mlpc train t.csv --target a,b,c,d,e --hidden 8 --out r");
    expect(0, "a,b,c,d,e,p_a,p_b,p_c,p_d,p_e\nno,1,Ja,false,0,",
           "printf 'x\\n0.1\\n' | mlpc predict r -");
    expect(0, "\nYes,-1,Nein,false,1,0.", "printf 'x\\n0.9\\n' | mlpc predict r -");
    expect(0, "\"accuracy\": 0.8,",
           "printf 'x,a,b,c,d,e\\n0.1,NO,1,ja,TRUE,0\\n' | mlpc eval r - --json");
    expect(0, "task: regress",
           "printf 'x,a,b\\n.1,0,.5\\n.2,1,1\\n' | mlpc train - --target a,b --steps 1 --out s");
}

TEST(scores_follow_from_the_predictions) {
    write_rows("t.csv", 200, false);
    succeed("mlpc train t.csv --target y --ignore n,p,q,c --weight w --quantiles 0.9,0.2,0.45 "
            "--steps 3 --out r");
    expect(0, "y_q0.2,y_q0.45,y_q0.9\n", "cut -d, -f1,2 t.csv | mlpc predict r - | tee p.csv");
    const char *said = succeed(
        "mlpc eval r t.csv; paste -d, p.csv t.csv | awk -F, 'function pin(e, q) { return e > 0 ? q "
        "* e"
        " : (q - 1) * e } NR > 1 { y = $6; w = $11; all += w; crossed += $1 > $2 || $2 > $3;"
        " p += w * (pin(y - $1, .2) + pin(y - $2, .45) + pin(y - $3, .9)) / 3;"
        " m += w * 2 * pin(y - $2, .5); s += w * (y - $2) ^ 2; c += w * (y >= $1 && y <= $3) } END"
        " { print \"P\", p / all, \"M\", m / all, \"S\", sqrt(s / all), \"C\", c / all, \"X\", "
        "crossed }'");
    assert_near(number_after(said, "pinball"), number_after(said, "P"), 1e-5);
    assert_near(number_after(said, "mae"), number_after(said, "M"), 1e-5);
    assert_near(number_after(said, "rmse"), number_after(said, "S"), 1e-5);
    assert_near(number_after(said, "coverage"), number_after(said, "C"), 1e-5);
    assert_true(number_after(said, "X") == 0);
    expect(0, "has no column w, so its rows count alike", "cut -d, -f1-3 t.csv | mlpc eval r -");
}

TEST(a_later_run_keeps_the_loss_and_the_weights) {
    write_rows("t.csv", 200, false);
    for (size_t goal = 0; goal < COUNT(GOALS); goal++) {
        succeed(
            "rm -rf r s; mlpc train t.csv %s --weight w --hidden 8 --batch 32 --steps 20 --out r",
            GOALS[goal]);
        expect(0, "rows are weighted by w", "mlpc train t.csv --init r --steps 1 --lr 0 --out s");
        succeed("mlpc eval r t.csv >before && mlpc eval s t.csv | cmp - before");
    }
    succeed("mlpc train t.csv %s --weight w --steps 1 --out mae", GOALS[1]);
    expect(0, "loss huber\nrows are weighted by n",
           "mlpc train t.csv --init mae --loss huber --weight n --steps 1 --out h && mlpc info h");
    expect(2, "drop --loss", "mlpc train t.csv --init mae --loss poisson --out u");
    expect(2, "drop --quantiles", "mlpc train t.csv --init mae --quantiles 0.5 --out u");
    expect(2, "reads or predicts 'a'", "mlpc train t.csv --init mae --weight a --out u");
}

enum { ROWS = 40 };
static const char *const WORDS[] = {"loss mae activation silu", "loss huber activation tanh",
                                    "loss poisson", "quantiles 0.7,0.1,0.5", "task multilabel"};

typedef struct {
    float x[ROWS][2], with_weights[ROWS][3], y[ROWS][2], weights[ROWS];
} Batch;

static Batch make_batch(void) {
    Batch batch;
    for (uint32_t row = 0; row < ROWS; row++) {
        for (uint32_t i = 0; i < 2; i++) {
            batch.x[row][i] = batch.with_weights[row][i] = random_unit(1 + i, row);
            batch.y[row][i] = (1 + batch.x[row][i] * batch.x[row][0]) / 2;
        }
        batch.weights[row] = batch.with_weights[row][2] = (float)(row % 4) / 2 + 0.25F;
    }
    return batch;
}

static mlpc_data *weighted_data(const Batch *batch) {
    mlpc_data *data = NULL;
    OK(mlpc_data_from_arrays(&data, ROWS, &(mlpc_array){batch->with_weights, MLPC_FLOAT, 3},
                             &(mlpc_array){batch->y, MLPC_FLOAT, 2}));
    return data;
}

static bool stop_at_step_four(const mlpc_progress *progress, void *context) {
    (void)context;
    return progress->step < 4;
}

TEST(a_resume_keeps_the_bits_and_gradients_follow_the_link) {
    const Batch batch = make_batch();
    for (size_t i = 0; i < COUNT(WORDS); i++) {
        char words[256];
        snprintf(words, sizeof words,
                 "activation gelu bins 0 squash no lr 0.01 dropout 0 %s weight 3 batch 8 steps 9 "
                 "checkpoint-every 4 out r overwrite yes",
                 WORDS[i]);
        mlpc_model *whole = trained(weighted_data(&batch), words, NULL, NULL);
        mlpc_settings *settings = settings_of(words);
        mlpc_data *data = weighted_data(&batch);
        mlpc_run *run = NULL;
        OK(mlpc_run_open(&run, data, NULL, settings));
        OK(mlpc_train(run, stop_at_step_four, NULL));
        assert_int_equal(mlpc_run_progress(run).step, 4);
        mlpc_run_free(run);
        mlpc_settings_free(settings);
        for (int row = 0; row < 4; row++) assert_gradient_matches(whole, batch.x[row], 2);
        assert_same_weights(whole, trained(data, "resume r", NULL, NULL));
    }
}

TEST(a_weighted_learner_equals_a_plain_run) {
    for (size_t i = 0; i < COUNT(WORDS); i++) {
        Batch batch = make_batch();
        char words[256];
        const int length =
            snprintf(words, sizeof words,
                     "%s plain yes steps 5 batch %d lr 0.01 betas 0.9,0.99 weight-decay 0.1",
                     WORDS[i], ROWS);
        mlpc_settings *settings = settings_of(words);
        mlpc_learner *learner = NULL;
        mlpc_model *model = NULL;
        OK(mlpc_learner_open_weighted(&learner, 2, 2, settings));
        for (int step = 0; step < 5; step++)
            OK(mlpc_learner_step_weighted(learner, *batch.x, batch.y, batch.weights, ROWS, NULL));
        OK(mlpc_learner_model(learner, &model));
        snprintf(words + length, sizeof words - length, " weight 3");
        assert_same_weights(model, trained(weighted_data(&batch), words, NULL, NULL));

        assert_int_equal(mlpc_learner_step(learner, *batch.x, batch.y, ROWS, NULL), MLPC_USAGE);
        batch.y[3][1] = batch.weights[7] = -1;
        const bool bounded = strstr(words, "poisson") || strstr(words, "multilabel");
        assert_refused((Status)mlpc_learner_step_weighted(learner, *batch.x, batch.y, batch.weights,
                                                          ROWS, NULL),
                       bounded ? "row 3 has the target -1" : "row 7 has the negative weight");
        mlpc_learner_free(learner);
        mlpc_settings_free(settings);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        shell_test(a_row_of_weight_two_gives_the_gradient_and_the_scores_of_two_copies),
        cmocka_unit_test(targets_are_scaled_as_their_loss_needs),
        shell_test(a_wild_value_changes_neither_the_fit_nor_the_kept_epoch),
        shell_test(odd_rows_are_not_taken_for_divergence),
        shell_test(wrong_targets_and_weights_are_refused_with_their_line),
        shell_test(labels_come_back_as_they_were_spelled),
        shell_test(scores_follow_from_the_predictions),
        shell_test(a_later_run_keeps_the_loss_and_the_weights),
        shell_test(a_resume_keeps_the_bits_and_gradients_follow_the_link),
        cmocka_unit_test(a_weighted_learner_equals_a_plain_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
