/* Scorecards, importance and copied columns, through the library. The long decimals are
 * scikit-learn's. */
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "predict/ranking.h"
#include "tests/library.h"
#include "tests/unit.h"

enum { ROWS = 8 };
static const double WEIGHTS[ROWS] = {1, 2, 0.5, 1, 0, 3, 1, 1.5};
static const double THREE[ROWS * 3] = {.7, .2,  .1,  .2, .5, .3, .2, .5, .3, .1, .1, .8,
                                       .9, .05, .05, .4, .3, .3, .2, .2, .6, .4, .5, .1};
static const double LABELS[ROWS * 3] = {1, 0, 0, 0, 1, 1, 0, 1, 0, 0, 0, 1,
                                        0, 0, 0, 1, 1, 0, 0, 0, 1, 0, 0, 1};

static void assert_within(double got, double wanted, double gap) {
    if (fabs(got - wanted) <= gap) return;
    print_error("%.17g is not within %g of %.17g\n", got, gap, wanted);
    _fail(__FILE__, __LINE__);
}
#define assert_same(got, wanted) assert_within(got, wanted, 1e-14)

/* A card, and the untrained model that gives it its shape. */
static mlpc_model *model;
static mlpc_scorecard *card;

static int free_card(void **state) {
    (void)state;
    mlpc_scorecard_free(card);
    mlpc_model_free(model);
    card = NULL;
    model = NULL;
    return 0;
}

static void start_card(const char *words, int outputs) {
    mlpc_settings *settings = settings_of(words);
    mlpc_learner *learner = NULL;
    OK(mlpc_learner_open(&learner, 1, outputs, settings));
    OK(mlpc_learner_model(learner, &model));
    OK(mlpc_scorecard_new(&card, model));
    mlpc_learner_free(learner);
    mlpc_settings_free(settings);
}

static void add_rows(size_t rows, const double *outputs, const int *classes, const double *truth,
                     const double *weights) {
    OK(mlpc_scorecard_add(&(mlpc_predictions){rows, outputs, classes, truth, .weights = weights},
                          card));
}

static void add_binary(double probability, bool truth, double weight) {
    add_rows(1, (double[]){1 - probability, probability}, (int[]){probability > 0.5},
             (double[]){truth}, &weight);
}

static mlpc_measures measures(int part) {
    mlpc_measures found;
    OK(mlpc_scorecard_measures(card, part, &found));
    return found;
}

static void assert_ranks(int part, double auc, double average_precision, double f1) {
    assert_same(measures(part).auc, auc);
    assert_same(measures(part).average_precision, average_precision);
    assert_same(measures(part).f1, f1);
}

static void test_two_classes_with_ties_and_weights(void **state) {
    (void)state;
    static const double P[ROWS] = {.1, .4, .4, .8, .9, .6, .6, .3};
    static const bool TRUTH[ROWS] = {0, 1, 0, 1, 0, 1, 0, 0};
    start_card("task classify", 2);
    for (int i = 0; i < ROWS; i++) add_binary(P[i], TRUTH[i], WEIGHTS[i]);
    assert_int_equal(mlpc_scorecard_parts(card), 1);
    assert_string_equal(measures(0).name, "1");
    assert_same(measures(MLPC_WHOLE).log_loss, 0.5400278361683567);
    assert_same(measures(MLPC_WHOLE).constant_log_loss, 0.6730116670092564);
    assert_ranks(MLPC_WHOLE, 0.8333333333333333, 0.8333333333333334, 0.7272727272727273);

    static const double X[] = {0, 0, 0.25, 0.375, 0.75, 1}, Y[] = {0, 1. / 6, 2. / 3, 1, 1, 1};
    mlpc_curve roc;
    OK(mlpc_scorecard_curve(card, 0, MLPC_ROC, &roc));
    assert_int_equal(roc.points, 6);
    for (int i = 0; i < 6; i++) {
        assert_same(roc.x[i], X[i]);
        assert_same(roc.y[i], Y[i]);
    }
}

static void test_several_classes(void **state) {
    (void)state;
    start_card("task classify", 3);
    add_rows(ROWS, THREE, (int[]){0, 1, 1, 2, 0, 0, 2, 1}, (double[]){0, 1, 2, 2, 1, 1, 0, 0},
             WEIGHTS);
    assert_same(measures(MLPC_WHOLE).log_loss, 0.9163891681758942);
    assert_same(measures(MLPC_WHOLE).constant_log_loss, 0.998579331587392);
    assert_ranks(MLPC_WHOLE, 0.7523436041083099, 0.6511784511784512, 0.42751322751322746);
    assert_ranks(2, 0.8627450980392156, 0.7333333333333333, 0.5714285714285714);
    assert_same(measures(2).precision, 0.5);
    assert_same(measures(2).recall, 2. / 3);
    assert_same(measures(2).share, 0.15);
}

static void test_labels(void **state) {
    (void)state;
    start_card("task multilabel", 3);
    add_rows(ROWS, THREE, NULL, LABELS, WEIGHTS);
    assert_same(measures(MLPC_WHOLE).log_loss, 0.6547939505546037);
    assert_same(measures(MLPC_WHOLE).constant_log_loss, 0.6830964314788112);
    assert_ranks(MLPC_WHOLE, 0.7549452861952862, 0.7385642135642135, 0.3111111111111111);
}

static void test_targets(void **state) {
    (void)state;
    start_card("task regress", 3);
    add_rows(ROWS, THREE, NULL, LABELS, WEIGHTS);
    assert_same(measures(1).rmse, 0.5059644256269407);
    assert_same(measures(1).mae, 0.46);
    assert_same(measures(1).r2, -0.0343434343434339);
    assert_same(measures(MLPC_WHOLE).mae, 0.42);
    assert_true(isnan(measures(MLPC_WHOLE).auc));
}

static void test_absent_classes_are_left_out_of_the_means(void **state) {
    (void)state;
    start_card("task classify", 3);
    assert_true(isnan(measures(MLPC_WHOLE).log_loss));
    add_rows(1, (double[]){1, 0, 0}, (int[]){0}, (double[]){0}, WEIGHTS);
    assert_true(isnan(measures(MLPC_WHOLE).auc));
    add_rows(1, (double[]){0, 1, 0}, (int[]){1}, (double[]){1}, WEIGHTS);
    assert_ranks(MLPC_WHOLE, 1, 1, 1);
    assert_true(isnan(measures(2).auc) && isnan(measures(2).f1));
    add_rows(1, (double[]){0, 1, 0}, (int[]){1}, (double[]){2}, WEIGHTS);
    assert_same(measures(MLPC_WHOLE).log_loss, 52 * log(2) / 3);
}

static void test_refuses_what_it_cannot_index(void **state) {
    (void)state;
    start_card("task classify", 3);
    mlpc_predictions row = {1, THREE, (int[]){0}, (double[]){3}, .weights = WEIGHTS};
    assert_int_equal(mlpc_scorecard_add(&row, card), MLPC_USAGE);
    row.truth = NULL;
    assert_int_equal(mlpc_scorecard_add(&row, card), MLPC_USAGE);
    assert_int_equal(mlpc_scorecard_measures(card, 3, &(mlpc_measures){0}), MLPC_USAGE);
    assert_int_equal(mlpc_scorecard_curve(card, -2, MLPC_ROC, &(mlpc_curve){0}), MLPC_USAGE);
}

/* Rows come true at half the rate that is claimed, and all lie below 0.01. */
static void test_bins_agree_with_single_rows(void **state) {
    (void)state;
    start_card("task classify", 2);
    for (uint32_t i = 0; i < RANKED_EXACTLY; i++) {
        const double probability = 0.01 * random_unit(1, i % 5000);
        add_binary(probability, random_unit(2, i) < probability / 2, 1);
    }
    const mlpc_measures exact = measures(0);
    add_binary(0, false, 1e-300);
    assert_true(!exact.binned && measures(0).binned);
    assert_within(exact.auc, 2. / 3, 0.015);
    assert_within(measures(0).auc, exact.auc, 1e-5);
    assert_within(measures(0).average_precision / exact.average_precision, 1, 1e-3);

    mlpc_curve curve;
    OK(mlpc_scorecard_curve(card, MLPC_WHOLE, MLPC_CALIBRATION, &curve));
    assert_int_equal(curve.points, 10);
    for (int i = 0; i < curve.points; i++) assert_within(curve.y[i], curve.x[i] / 2, 5e-4);
    OK(mlpc_scorecard_curve(card, MLPC_WHOLE, MLPC_ROC, &curve));
    assert_in_range(curve.points, 200, MLPC_CURVE_POINTS);
}

/* In a fitted sum, shuffling a term adds twice its variance to the squared error. */
static void test_importance_of_a_sum(void **state) {
    (void)state;
    enum { COUNT = 3000 };
    static float x[COUNT][4], y[COUNT];
    for (uint32_t i = 0; i < COUNT; i++) {
        for (uint32_t k = 0; k < 3; k++) x[i][k] = random_unit(k, i);
        y[i] = x[i][0] + 3 * x[i][2];
    }
    const mlpc_array inputs = {x, MLPC_FLOAT, 4}, targets = {y, MLPC_FLOAT, 1};
    mlpc_data *data = NULL;
    OK(mlpc_data_from_arrays(&data, COUNT, &inputs, &targets));
    model = trained(data, "hidden none epochs 40 batch 64 lr 0.03 weight-decay 0", NULL, NULL);
    OK(mlpc_data_from_arrays(&data, COUNT, &inputs, &targets));
    mlpc_score score;
    mlpc_importance found[4];
    OK(mlpc_evaluate_fully(model, data, NULL, &score, NULL, found));
    mlpc_data_free(data);
    assert_true(found[0].input == 2 && found[1].input == 0 && found[0].rows == COUNT);
    assert_within(found[0].value, 3 / sqrt(6), 0.03);
    assert_within(found[1].value, 1 / sqrt(6), 0.01);
    assert_within(found[0].loss / found[1].loss, 9, 0.5);
    assert_within(found[2].value, 0, 0.003);
}

static mlpc_status join_copies(const mlpc_predictions *batch, const mlpc_copies *copies,
                               void *text) {
    for (size_t i = 0; i < batch->rows * copies->columns; i++)
        sprintf(strchr(text, 0), "%s=%s ", copies->names[i % copies->columns], copies->cells[i]);
    return MLPC_OK;
}

static void test_copies_long_integers_from_an_array(void **state) {
    (void)state;
    start_card("task regress", 1);
    const int64_t ids[] = {9007199254740993, INT64_MIN};
    mlpc_data *data = NULL;
    OK(mlpc_data_from_arrays(&data, 2, &(mlpc_array){ids, MLPC_INT64, 1}, NULL));
    mlpc_settings *settings = settings_of("with 1");
    char text[128] = "";
    OK(mlpc_predict_with(model, data, settings, join_copies, text));
    assert_string_equal(text, "1=9007199254740993 1=-9223372036854775808 ");
    mlpc_settings_free(settings);
    mlpc_data_free(data);
}

#define card_test(test) cmocka_unit_test_teardown(test, free_card)

int main(void) {
    const struct CMUnitTest tests[] = {
        card_test(test_two_classes_with_ties_and_weights),
        card_test(test_several_classes),
        card_test(test_labels),
        card_test(test_targets),
        card_test(test_absent_classes_are_left_out_of_the_means),
        card_test(test_refuses_what_it_cannot_index),
        card_test(test_bins_agree_with_single_rows),
        card_test(test_importance_of_a_sum),
        card_test(test_copies_long_integers_from_an_array),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
