/* What libmlpc does with wrong calls. */
#include <string.h>

#include "tests/library_rows.h"

static void test_wrong_calls_are_refused(void **state) {
    (void)state;
    mlpc_learner *learner = NULL;
    assert_int_equal(mlpc_learner_open(&learner, -1, 1, NULL), MLPC_USAGE);
    assert_int_equal(mlpc_learner_open(&learner, 1, 4000000, NULL), MLPC_USAGE);
    assert_non_null(strstr(mlpc_error(), "not 1 and 4000000"));
    mlpc_model_free(trained(array_data(true), "out run steps 1", NULL, NULL));
    expect(2, "--npy needs a file", "echo 1,2,3,4 | mlpc predict run - --npy -");
}

static mlpc_status write_nothing(FILE *stream, void *context) {
    (void)stream, (void)context;
    return MLPC_OK;
}

static void discard(const char *lines, void *context) { (void)lines, (void)context; }

static void assert_all_refused(const mlpc_status *statuses, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (statuses[i] != MLPC_USAGE) assert_int_equal(i, count); /* shows which */
}
#define ASSERT_ALL_REFUSED(...)                                                                    \
    assert_all_refused((mlpc_status[]){__VA_ARGS__},                                               \
                       sizeof((mlpc_status[]){__VA_ARGS__}) / sizeof(mlpc_status))

static void test_null_and_negative_counts_are_refused(void **state) {
    (void)state;
    mlpc_settings *settings = settings_of("steps 1 task classify");
    mlpc_data *data = array_data(true), *no_data = NULL;
    mlpc_run *run = NULL, *no_run = NULL;
    mlpc_model *model = NULL, *none = NULL;
    mlpc_learner *learner = NULL;
    mlpc_ranks *ranks = NULL;
    OK(mlpc_run_open(&run, data, NULL, settings));
    OK(mlpc_run_model(run, &model));
    OK(mlpc_learner_open(&learner, INPUTS, OUTPUTS, settings));
    const mlpc_array array = {x, MLPC_FLOAT, INPUTS};
    const size_t minus = (size_t)-1;
    const int sockets[] = {-1, -1};
    float y[INPUTS];
    double wide[INPUTS] = {0};
    mlpc_summary summary;

    ASSERT_ALL_REFUSED(mlpc_settings_new(NULL), mlpc_set(NULL, "lr", "1"),
                       mlpc_set(settings, NULL, "1"), mlpc_set(settings, "lr", NULL),
                       mlpc_write_file(NULL, false, write_nothing, NULL),
                       mlpc_write_file("f", false, NULL, NULL));
    ASSERT_ALL_REFUSED(
        mlpc_data_from_arrays(NULL, 1, &array, NULL),
        mlpc_data_from_arrays(&no_data, 1, NULL, NULL),
        mlpc_data_from_arrays(&no_data, minus, &array, NULL),
        mlpc_data_from_arrays(&no_data, 1, &(mlpc_array){x, MLPC_FLOAT, -1}, NULL),
        mlpc_data_from_arrays(&no_data, 1, &array, &(mlpc_array){NULL, MLPC_FLOAT, 1}),
        mlpc_data_load(NULL, "t.csv", NULL, NULL), mlpc_data_load(&no_data, NULL, NULL, NULL));
    ASSERT_ALL_REFUSED(mlpc_model_load(NULL, "m", NULL), mlpc_model_load(&none, NULL, NULL),
                       mlpc_model_save(NULL, "m", false), mlpc_model_save(model, NULL, false),
                       mlpc_model_export(NULL, "m.c", false), mlpc_model_export(model, NULL, false),
                       mlpc_model_describe(NULL, discard, NULL),
                       mlpc_model_describe(model, NULL, NULL));
    ASSERT_ALL_REFUSED(
        mlpc_predict(NULL, y, *x, 1), mlpc_predict(model, NULL, *x, 1),
        mlpc_predict(model, y, NULL, 1), mlpc_predict(model, y, *x, minus),
        mlpc_predict_double(NULL, wide, wide, 1), mlpc_predict_double(model, NULL, wide, 1),
        mlpc_predict_double(model, wide, NULL, 1), mlpc_predict_double(model, wide, wide, minus),
        mlpc_input_gradient(NULL, y, *x, *x, 1), mlpc_input_gradient(model, NULL, *x, *x, 1),
        mlpc_input_gradient(model, y, NULL, *x, 1), mlpc_input_gradient(model, y, *x, NULL, 1),
        mlpc_input_gradient(model, y, *x, *x, minus),
        mlpc_predict_data(NULL, data, NULL, NULL, NULL),
        mlpc_predict_data(model, NULL, NULL, NULL, NULL),
        mlpc_predict_table(model, NULL, NULL, NULL, NULL),
        mlpc_predict_table(model, &(mlpc_table){0}, NULL, NULL, NULL),
        mlpc_evaluate(NULL, data, NULL, &summary.score), mlpc_evaluate(model, data, NULL, NULL));
    ASSERT_ALL_REFUSED(mlpc_run_open(NULL, data, NULL, NULL),
                       mlpc_run_open(&no_run, NULL, NULL, NULL), mlpc_train(NULL, NULL, NULL),
                       mlpc_run_model(NULL, &none), mlpc_run_model(run, NULL),
                       mlpc_run_score(NULL, model, &summary, NULL, NULL),
                       mlpc_run_score(run, NULL, &summary, NULL, NULL),
                       mlpc_run_score(run, model, NULL, NULL, NULL));
    ASSERT_ALL_REFUSED(mlpc_join_launcher(NULL, NULL, NULL),
                       mlpc_join_sockets(NULL, 0, 1, sockets, NULL, NULL),
                       mlpc_join_sockets(&ranks, 0, 1, NULL, NULL, NULL),
                       mlpc_join_sockets(&ranks, -1, 2, sockets, NULL, NULL),
                       mlpc_join_sockets(&ranks, 0, -1, sockets, NULL, NULL),
                       mlpc_join_sockets(&ranks, 0, 2, sockets, NULL, NULL));
    ASSERT_ALL_REFUSED(mlpc_learner_open(NULL, 1, 1, NULL),
                       mlpc_learner_step(NULL, *x, labels, 1, NULL),
                       mlpc_learner_step(learner, NULL, labels, 1, NULL),
                       mlpc_learner_step(learner, *x, NULL, 1, NULL),
                       mlpc_learner_step(learner, *x, labels, -1, NULL),
                       mlpc_learner_queue(NULL, *x, labels, 1, NULL), mlpc_learner_wait(NULL, NULL),
                       mlpc_learner_model(NULL, &none), mlpc_learner_model(learner, NULL));
    mlpc_learner_free(learner);
    mlpc_model_free(model);
    mlpc_run_free(run);
    mlpc_data_free(data);
    mlpc_settings_free(settings);
}

static void test_calls_with_no_status_take_null(void **state) {
    (void)state;
    mlpc_set_log(NULL, discard, NULL);
    mlpc_set_ranks(NULL, NULL);
    assert_true(!mlpc_get(NULL, "lr") && !mlpc_option_at(-1) && !mlpc_input_name(NULL, 0) &&
                !mlpc_output_name(NULL, 0) && !mlpc_target_name(NULL, 0));
    assert_true(mlpc_category(NULL, 0, "red") == -1 && mlpc_model_shape(NULL).inputs == 0 &&
                mlpc_run_progress(NULL).steps == 0 && mlpc_rank(NULL) == 0 &&
                !mlpc_ranks_lost(NULL));
}

static void test_a_row_that_overflows_is_named(void **state) {
    (void)state;
    mlpc_model *model = trained(array_data(true), "plain yes task classify steps 1", NULL, NULL);
    const double rows[3][INPUTS] = {{0}, {1e300, 1e300}, {-1e300}};
    mlpc_data *data = NULL;
    OK(mlpc_data_from_arrays(&data, 3, &(mlpc_array){rows, MLPC_DOUBLE, INPUTS},
                             &(mlpc_array){labels, MLPC_INT32, 1}));
    assert_int_equal(mlpc_predict_data(model, data, NULL, NULL, NULL), MLPC_DATA);
    assert_non_null(strstr(mlpc_error(), "row 2 overflows"));
    assert_int_equal(mlpc_evaluate(model, data, NULL, &(mlpc_score){0}), MLPC_DATA);
    mlpc_data_free(data);
    mlpc_model_free(model);
}

static void test_a_refused_setting_changes_nothing(void **state) {
    (void)state;
    mlpc_settings *settings = settings_of("lr 0.5");
    assert_int_equal(mlpc_set(settings, "lr", "fast"), MLPC_USAGE);
    assert_non_null(strstr(mlpc_error(), "'fast'"));
    assert_string_equal(mlpc_get(settings, "lr"), "0.5");
    assert_null(mlpc_get(settings, "batch"));
    mlpc_settings_free(settings);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        shell_test(test_wrong_calls_are_refused),
        shell_test(test_null_and_negative_counts_are_refused),
        shell_test(test_calls_with_no_status_take_null),
        shell_test(test_a_row_that_overflows_is_named),
        shell_test(test_a_refused_setting_changes_nothing),
    };
    return cmocka_run_group_tests(tests, make_rows, NULL);
}
