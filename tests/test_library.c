/* libmlpc, through mlpc.h alone. */
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "tests/library_rows.h"

/* Takes both. */
static void assert_same_models(mlpc_model *a, mlpc_model *b) {
    static float first[ROWS][OUTPUTS], second[ROWS][OUTPUTS];
    OK(mlpc_predict(a, *first, *x, ROWS));
    OK(mlpc_predict(b, *second, *x, ROWS));
    assert_memory_equal(first, second, sizeof first);
    mlpc_model_free(a);
    mlpc_model_free(b);
}

static bool stop_always(const mlpc_progress *progress, void *stops) {
    (void)progress;
    ++*(int *)stops;
    return false;
}

static void test_stops_change_nothing(void **state) {
    (void)state;
    int stops = 0;
    const char *words = "batch 50 epochs 5 dropout 0.2 val-split 0.2";
    assert_same_models(trained(array_data(true), words, stop_always, &stops),
                       trained(array_data(true), words, NULL, NULL));
    assert_true(stops >= 10);
    expect(0, "[]", "echo \"[$(ls)]\""); /* with no folder set, it wrote nothing */
}

static void test_resumes_on_arrays(void **state) {
    (void)state;
    mlpc_data *data = array_data(false), *other = array_data(true);
    mlpc_settings *first = settings_of("out run batch 50 epochs 3 optimizer sgd");
    mlpc_settings *again = settings_of("resume run");
    mlpc_run *run = NULL, *rival = NULL;
    OK(mlpc_run_open(&run, data, NULL, first));
    OK(mlpc_train(run, stop_always, &(int){0}));
    assert_int_equal(mlpc_run_open(&rival, data, NULL, again), MLPC_IO);
    mlpc_run_free(run);
    assert_int_equal(mlpc_run_open(&run, other, NULL, again), MLPC_DATA);
    assert_null(run);
    mlpc_data_free(other);
    mlpc_settings_free(first);
    mlpc_settings_free(again);

    mlpc_model_free(trained(data, "resume run", NULL, NULL));
    mlpc_model *loaded = NULL;
    OK(mlpc_model_load(&loaded, "run", NULL));
    assert_same_models(loaded,
                       trained(array_data(false), "batch 50 epochs 3 optimizer sgd", NULL, NULL));
}

typedef struct {
    const mlpc_model *model;
    float y[ROWS][OUTPUTS];
    bool failed;
} Worker;

static void *predict_singly(void *context) {
    Worker *worker = context;
    for (int r = 0; r < ROWS; r++)
        worker->failed |= mlpc_predict(worker->model, worker->y[r], x[r], 1);
    return NULL;
}

static void test_threads_share_a_model(void **state) {
    (void)state;
    enum { THREADS = 6 };
    static Worker workers[THREADS];
    static float together[ROWS][OUTPUTS];
    mlpc_model *model = trained(array_data(true), "epochs 60 lr 0.02", NULL, NULL);
    pthread_t threads[THREADS];
    for (int t = 0; t < THREADS; t++) {
        workers[t].model = model;
        assert_int_equal(pthread_create(&threads[t], NULL, predict_singly, &workers[t]), 0);
    }
    OK(mlpc_predict(model, *together, *x, ROWS));
    for (int t = 0; t < THREADS; t++) {
        pthread_join(threads[t], NULL);
        assert_false(workers[t].failed);
        assert_memory_equal(workers[t].y, together, sizeof together);
    }
    mlpc_data *data = array_data(true);
    mlpc_score score;
    OK(mlpc_evaluate(model, data, NULL, &score));
    assert_true(score.rows == ROWS && score.accuracy > 0.9);
    mlpc_data_free(data);
    mlpc_model_free(model);
}

static void test_a_models_own_threads_change_no_bit(void **state) {
    (void)state;
    enum { CALLERS = 3, FEW = 5 };
    static Worker callers[CALLERS];
    static float together[ROWS][OUTPUTS];
    float dx[2][FEW][INPUTS];
    mlpc_model *plain = trained(array_data(true), "out run steps 3 hidden 250,330,200", NULL, NULL);
    mlpc_model *threaded = NULL;
    mlpc_settings *settings = settings_of("threads 4");
    OK(mlpc_model_load(&threaded, "run", settings));
    OK(mlpc_predict(plain, *together, *x, ROWS));
    pthread_t threads[CALLERS];
    for (int t = 0; t < CALLERS; t++) {
        callers[t].model = threaded;
        assert_int_equal(pthread_create(&threads[t], NULL, predict_singly, &callers[t]), 0);
    }
    for (int t = 0; t < CALLERS; t++) {
        pthread_join(threads[t], NULL);
        assert_false(callers[t].failed);
        assert_memory_equal(callers[t].y, together, sizeof together);
    }
    OK(mlpc_input_gradient(plain, *dx[0], *x, *targets, FEW));
    OK(mlpc_input_gradient(threaded, *dx[1], *x, *targets, FEW));
    assert_memory_equal(dx[0], dx[1], sizeof dx[0]);
    assert_same_models(plain, threaded);
    mlpc_settings_free(settings);
}

static void test_floats_and_doubles_agree(void **state) {
    (void)state;
    mlpc_model *model = trained(array_data(false), "steps 5", NULL, NULL);
    const float rows[2][INPUTS] = {{0.1F, -0.7F, 0.3F, 9}, {0.1F, NAN, 0.3F, 9}};
    for (int r = 0; r < 2; r++) {
        const float *row = rows[r];
        float narrow[OUTPUTS];
        double wide[OUTPUTS];
        OK(mlpc_predict(model, narrow, row, 1));
        OK(mlpc_predict_double(model, wide, (double[]){row[0], row[1], row[2], row[3]}, 1));
        for (int i = 0; i < OUTPUTS; i++) assert_true(narrow[i] == (float)wide[i]);
    }
    mlpc_model_free(model);
}

/* Takes `model`. `units` gives each input's own scale. */
static void check_gradient(mlpc_model *model, const float *row, const double *units) {
    const mlpc_shape shape = mlpc_model_shape(model);
    const float dy[OUTPUTS] = {1, -2, 0.5F};
    float dx[INPUTS];
    OK(mlpc_input_gradient(model, dx, row, dy, 1));
    double largest = 0, worst = 0;
    for (int i = 0; i < shape.inputs && i < INPUTS; i++) {
        const double step = 1e-3;
        double nudged[2][INPUTS], y[2][OUTPUTS] = {{0}}, slope = 0;
        for (int side = 0; side < 2; side++) {
            for (int j = 0; j < INPUTS; j++) nudged[side][j] = row[j];
            nudged[side][i] += (side ? step : -step) * units[i];
            OK(mlpc_predict_double(model, y[side], nudged[side], 1));
        }
        for (int o = 0; o < OUTPUTS; o++) slope += dy[o] * (y[1][o] - y[0][o]) / (2 * step);
        assert_true(isfinite(dx[i]));
        worst = fmax(worst, fabs(dx[i] * units[i] - slope));
        largest = fmax(largest, fabs(slope));
    }
    assert_true(largest > 1e-3 && worst <= 5e-3 * largest);
    mlpc_model_free(model);
}

static void test_input_gradients_match_differences(void **state) {
    (void)state;
    const double ones[INPUTS] = {1, 1, 1, 1};
    check_gradient(trained(array_data(true), "steps 30", NULL, NULL), x[3], ones);
    check_gradient(trained(array_data(false), "steps 30 fourier 2", NULL, NULL), x[3], ones);

    write_table("t.csv", 500);
    mlpc_model *model = trained(NULL, "data t.csv ignore side steps 60 bins 4", NULL, NULL);
    assert_string_equal(mlpc_input_name(model, 2), "colour");
    assert_int_equal(mlpc_category(model, 2, "mauve"), -1);
    const float row[INPUTS] = {0.9F, 13, (float)mlpc_category(model, 2, "green")};
    double y = 0;
    OK(mlpc_predict_double(model, &y, (double[]){row[0], row[1], row[2]}, 1));
    OK(mlpc_model_save(model, "m.safetensors", false));
    const char *printed =
        succeed("printf 'a,b,colour\\n0.9,13,green\\n' | mlpc predict m.safetensors -");
    assert_true(fabs(number_after(printed, "level\n") - y) < 1e-5);
    check_gradient(model, row, (double[]){1, 100, 0, 0});
}

static void check_learner(bool classify) {
    enum { BATCH = 256 };
    const char *words = classify ? "plain yes batch 256 steps 7 lr 0.01 betas 0.9,0.99 clip 0.1 "
                                   "weight-decay 0.1 dropout 0.1 task classify"
                                 : "plain yes batch 256 steps 7 lr 0.01 optimizer sgd clip 0 "
                                   "schedule linear micro-batch 100 task regress";
    mlpc_settings *settings = settings_of(words);
    mlpc_learner *learner = NULL;
    OK(mlpc_learner_open(&learner, INPUTS, OUTPUTS, settings));
    mlpc_settings_free(settings);
    for (int step = 0; step < 7; step++) {
        const int first = step % 3 * BATCH, rows = ROWS - first < BATCH ? ROWS - first : BATCH;
        float loss = NAN;
        OK(mlpc_learner_step(learner, x[first], classify ? (void *)&labels[first] : targets[first],
                             rows, &loss));
        assert_true(loss > 0);
    }
    mlpc_model *model = NULL;
    OK(mlpc_learner_model(learner, &model));
    mlpc_learner_free(learner);
    assert_same_models(model, trained(array_data(classify), words, NULL, NULL));
}

static void test_a_learner_equals_a_plain_run(void **state) {
    (void)state;
    check_learner(true);
    check_learner(false);
}

static void test_a_learner_refuses_bad_batches(void **state) {
    (void)state;
    mlpc_settings *settings = settings_of("task classify batch 8");
    mlpc_learner *learner = NULL;
    assert_int_equal(mlpc_learner_open(&learner, 0, OUTPUTS, settings), MLPC_USAGE);
    OK(mlpc_learner_open(&learner, INPUTS, OUTPUTS, settings));
    mlpc_settings_free(settings);
    mlpc_model *before = NULL, *after = NULL;
    OK(mlpc_learner_model(learner, &before));
    assert_int_equal(mlpc_learner_step(learner, *x, labels, 9, NULL), MLPC_USAGE);
    assert_int_equal(mlpc_learner_step(learner, *x, &(int32_t){OUTPUTS}, 1, NULL), MLPC_USAGE);
    assert_int_equal(mlpc_learner_queue(learner, *x, labels, 1, NULL), MLPC_USAGE);
    for (int step = 1; step <= 10; step++) {
        float loss = 0;
        assert_int_equal(mlpc_learner_step(learner, (float[INPUTS]){NAN}, labels, 1, &loss),
                         step < 10 ? MLPC_OK : MLPC_DIVERGED);
        assert_true(isnan(loss));
    }
    OK(mlpc_learner_model(learner, &after));
    mlpc_learner_free(learner);
    assert_same_models(before, after);
}

static double logged_rate(int step) {
    return number_after(succeed("grep '\"step\": %d, \"loss' run/metrics.jsonl", step), "\"lr\":");
}

static void test_schedules(void **state) {
    (void)state;
    static const struct {
        const char *name;
        double quarter, last; /* of the 8 steps after the warm-up */
    } schedules[] = {{"constant", 1, 1}, {"linear", 0.75, 0.125}, {"cosine", 0.8535534, 0.0380602}};
    for (size_t i = 0; i < sizeof schedules / sizeof *schedules; i++) {
        char words[128];
        snprintf(words, sizeof words, "out run overwrite yes steps 12 warmup 4 lr 0.01 schedule %s",
                 schedules[i].name);
        mlpc_model_free(trained(array_data(true), words, NULL, NULL));
        const double wanted[][2] = {
            {1, 0.25}, {4, 1}, {5, 1}, {7, schedules[i].quarter}, {12, schedules[i].last}};
        for (size_t j = 0; j < sizeof wanted / sizeof *wanted; j++)
            assert_true(fabs(logged_rate((int)wanted[j][0]) - 0.01 * wanted[j][1]) < 1e-9);
    }
}

static void test_a_decimal_comma_locale_gives_the_same_bytes(void **state) {
    (void)state;
    write_table("t.csv", 200);
    succeed("localedef -i de_DE -f ISO-8859-1 ./comma");
    mlpc_model_free(trained(NULL, "data t.csv steps 9 lr 0.0125 out a", NULL, NULL));
    setenv("LOCPATH", ".", 1);
    assert_non_null(setlocale(LC_NUMERIC, "comma"));
    unsetenv("LOCPATH");
    assert_string_equal(localeconv()->decimal_point, ",");
    mlpc_model_free(trained(NULL, "data t.csv steps 9 lr 0.0125 out b", NULL, NULL));
    mlpc_model *model = NULL;
    OK(mlpc_model_load(&model, "a", NULL));
    OK(mlpc_model_save(model, "again.safetensors", false));
    mlpc_model_free(model);
    setlocale(LC_NUMERIC, "C");
    succeed("diff -r a b && cmp a/model.safetensors again.safetensors");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        shell_test(test_stops_change_nothing),
        shell_test(test_resumes_on_arrays),
        shell_test(test_threads_share_a_model),
        shell_test(test_a_models_own_threads_change_no_bit),
        shell_test(test_floats_and_doubles_agree),
        shell_test(test_input_gradients_match_differences),
        shell_test(test_a_learner_equals_a_plain_run),
        shell_test(test_a_learner_refuses_bad_batches),
        shell_test(test_schedules),
        shell_test(test_a_decimal_comma_locale_gives_the_same_bytes),
    };
    return cmocka_run_group_tests(tests, make_rows, NULL);
}
