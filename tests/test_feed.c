/* Rows on their way to a GPU: as bytes, streamed, shared among ranks, and for prediction. */
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/random.h"
#include "data/encode/examples.h"
#include "predict/loaded.h"
#include "tests/library.h"
#include "tests/problem.h"
#include "tests/shell.h"

#include "tests/gpu.h"

/* As bytes the rows take under 1 MiB, and as values more. */
enum { ROWS = 20011, INPUTS = 37, OUTPUTS = 3 };
static uint8_t bytes[ROWS][INPUTS];
static float x[ROWS][INPUTS], targets[ROWS][OUTPUTS];
static int32_t labels[ROWS];

static int make_rows(void **state) {
    (void)state;
    for (uint32_t r = 0; r < ROWS; r++) {
        for (uint32_t i = 0; i < INPUTS; i++)
            x[r][i] = bytes[r][i] = (uint8_t)(random_bits(i + 1, r) % (i % 5 ? 256 : 4));
        for (int i = 0; i < OUTPUTS; i++) targets[r][i] = x[r][i] * x[r][i + 1] / 256;
        labels[r] = (x[r][1] > 99) + (x[r][2] > 99);
    }
    return 0;
}

static mlpc_data *array_data(bool as_bytes, bool classify) {
    mlpc_data *data = NULL;
    OK(mlpc_data_from_arrays(&data, ROWS,
                             as_bytes ? &(mlpc_array){bytes, MLPC_UINT8, INPUTS}
                                      : &(mlpc_array){x, MLPC_FLOAT, INPUTS},
                             classify ? &(mlpc_array){labels, MLPC_INT32, 1}
                                      : &(mlpc_array){targets, MLPC_FLOAT, OUTPUTS}));
    return data;
}

static void check_levels(const char *words, CellType type) {
    enum { PICKS = 300, MOST_INPUTS = 1024 };
    static float levels[BYTE_LEVELS * MOST_INPUTS], values[PICKS * MOST_INPUTS];
    static uint8_t stored[PICKS][INPUTS];
    int32_t columns[MOST_INPUTS] = {0}, picks[PICKS], y[2][PICKS];
    mlpc_model *model = trained(array_data(true, true), words, NULL, NULL);
    const int width = model->ensemble.members->net.layer[0].in_pad;
    assert_in_range(width, INPUTS, MOST_INPUTS);
    Dataset *dataset = NULL;
    Examples *examples = NULL;
    OK(dataset_from_arrays(&dataset, ROWS, &(Array){bytes, type, INPUTS},
                           &(Array){labels, CELL_I32, 1}));
    OK(examples_bind(&examples, dataset, model->encoding, WANT_TARGETS, NULL));
    const Rows rows = examples_rows(examples);
    assert_int_equal(rows.bytes.width, INPUTS);

    for (uint32_t i = 0; i < PICKS; i++) picks[i] = (int32_t)random_permute(1, i, ROWS);
    memset(levels, 0, sizeof levels);
    rows.fill(rows.source, picks, PICKS, values, y[0]);
    rows.bytes.fill(rows.source, picks, PICKS, *stored, y[1]);
    rows.bytes.describe(rows.source, columns, levels);
    assert_memory_equal(y[0], y[1], sizeof y[0]);
    for (int r = 0; r < PICKS; r++)
        for (int i = 0; i < width; i++)
            assert_memory_equal(&levels[stored[r][columns[i]] * width + i], &values[r * width + i],
                                sizeof(float));
    examples_free(examples);
    dataset_free(dataset);
    mlpc_model_free(model);
}

static void test_bytes_and_their_levels_give_the_encoded_rows(void **state) {
    (void)state;
    check_levels("steps 1", CELL_U8);
    check_levels("steps 1", CELL_I8);
    check_levels("steps 1 bins 4 fourier 2 category 1,6 ignore 3", CELL_U8);
}

static mlpc_model *trained_within(const char *mib, bool as_bytes, bool classify, const char *how) {
    char words[256];
    snprintf(words, sizeof words, "%s plain yes shuffle yes batch 500 steps 900 dropout 0.1", how);
    setenv("MLPC_RESIDENT_MIB", mib, 1);
    mlpc_model *model = trained(array_data(as_bytes, classify), words, NULL, NULL);
    unsetenv("MLPC_RESIDENT_MIB");
    return model;
}

/* Bytes are widened once, kept as they are, or streamed. */
static void test_rows_give_the_same_bits_wherever_they_are_kept(void **state) {
    (void)state;
    need_gpu();
    bool classify = false;
    for (const char *const *how = gpu_recipes(); *how; how++, classify = !classify) {
        const char *limits[] = {"0", "100", "1", "0"};
        for (int i = 0; i < 4; i++)
            assert_same_weights(trained_within(limits[i], i > 0, classify, *how),
                                trained_within("100", false, classify, *how));
    }
}

static void test_streamed_validation_gives_the_same_files(void **state) {
    (void)state;
    need_gpu();
    const char *words = "device cuda batch 300 micro-batch 128 epochs 3 val-split 0.3 out run";
    for (int streamed = 0; streamed < 2; streamed++) {
        setenv("MLPC_RESIDENT_MIB", streamed ? "0" : "100", 1);
        mlpc_model_free(trained(array_data(true, true), words, NULL, NULL));
        succeed("mv run run%d", streamed);
    }
    unsetenv("MLPC_RESIDENT_MIB");
    succeed("diff -r run0 run1");
}

static void test_a_mistyped_limit_is_refused(void **state) {
    (void)state;
    need_gpu();
    write_table("t.csv", 100);
    expect(2, "'2G'", "MLPC_RESIDENT_MIB=2G mlpc train t.csv --device cuda --out run");
}

static atomic_int rows_pulled;

static void count_and_fill(const void *source, const int32_t *rows, int n, float *to, void *y) {
    rows_pulled += n;
    synthetic_rows(source).fill(source, rows, n, to, y);
}

static void second_part_only(Backend *backend, Split split, void *context) {
    (void)context;
    const Pass pass = {.split = split, .offset = backend->plan.micro_batch};
    backend->ops.gather(backend, pass);
    for (int l = 0; l < backend->plan.net.layers; l++) backend->ops.forward(backend, pass, l);
    backend->ops.loss(backend, pass);
    for (int l = backend->plan.net.layers; l-- > 0;) backend->ops.backward(backend, pass, l);
    backend->ops.sum_slots(backend, (SlotSum){.leaves = 1}, true);
    backend->ops.update(backend);
}

static void test_a_rank_streams_only_its_own_rows(void **state) {
    (void)state;
    need_gpu();
    Problem problem;
    problem_open(&problem, &(Case){"shared", {20, 40, 5}, 250, WITH_DROPOUT, 100});
    Plan plan = problem.plan;
    plan.parts_before = plan.parts_after = 1;
    Rows rows = synthetic_rows(&problem.source[SPLIT_TRAIN]);
    rows.fill = count_and_fill;
    StepResult results[2][PROBLEM_STEPS];
    for (int streamed = 0; streamed < 2; streamed++) {
        Backend *backend = NULL;
        setenv("MLPC_RESIDENT_MIB", streamed ? "0" : "100", 1);
        rows_pulled = 0;
        OK(cuda_open(&backend, &plan));
        OK(backend->ops.write(backend, 0, STATE_PARAMS, problem.start[STATE_PARAMS]));
        OK(backend->ops.attach(backend, SPLIT_TRAIN, &rows));
        OK(backend->ops.run(backend, SPLIT_TRAIN, problem.steps, results[streamed], PROBLEM_STEPS,
                            second_part_only, NULL));
        backend->ops.close(backend);
    }
    unsetenv("MLPC_RESIDENT_MIB");
    assert_int_equal(rows_pulled, PROBLEM_STEPS * plan.micro_batch);
    assert_true(results[0][0].norm > 0);
    assert_memory_equal(results[0], results[1], sizeof results[0]);
    problem_close(&problem);
}

typedef struct {
    const mlpc_model *model;
    float y[OUTPUTS];
    int row;
    mlpc_status status;
} Single;

static void *predict_single(void *context) {
    Single *single = context;
    single->status = mlpc_predict(single->model, single->y, x[single->row], 1);
    return NULL;
}

/* More threads than the GPU has workspaces. */
static void assert_rows_alone_give(const mlpc_model *model, float (*together)[OUTPUTS]) {
    enum { THREADS = 24 };
    Single singles[THREADS];
    pthread_t threads[THREADS];
    for (int t = 0; t < THREADS; t++) {
        singles[t] = (Single){model, .row = ROWS - 1 - 811 * t};
        assert_int_equal(pthread_create(&threads[t], NULL, predict_single, &singles[t]), 0);
    }
    for (int t = 0; t < THREADS; t++) pthread_join(threads[t], NULL);
    for (const Single *single = singles; single < singles + THREADS; single++) {
        assert_int_equal(single->status, MLPC_OK);
        assert_memory_equal(single->y, together[single->row], sizeof single->y);
    }
}

static void check_gpu_prediction(bool classify, const char *words) {
    static float y[2][ROWS][OUTPUTS];
    float dx[2][INPUTS];
    mlpc_score score[2];
    mlpc_model_free(trained(array_data(false, classify), words, NULL, NULL));
    mlpc_data *data = array_data(true, classify);
    for (int gpu = 0; gpu < 2; gpu++) {
        mlpc_settings *settings = settings_of(gpu ? "device cuda" : "device cpu");
        mlpc_model *model = NULL;
        OK(mlpc_model_load(&model, "run", settings));
        assert_int_equal(model->gpu != NULL, gpu);
        OK(mlpc_predict(model, *y[gpu], *x, ROWS));
        OK(mlpc_evaluate(model, data, NULL, &score[gpu]));
        OK(mlpc_input_gradient(model, dx[gpu], x[0], targets[0], 1));
        assert_rows_alone_give(model, y[gpu]);
        mlpc_model_free(model);
        mlpc_settings_free(settings);
    }
    mlpc_data_free(data);
    for (int i = 0; i < OUTPUTS; i++) {
        float largest = 0;
        for (int r = 0; r < ROWS; r++) largest = fmaxf(largest, fabsf(y[0][r][i]));
        for (int r = 0; r < ROWS; r++) assert_true(fabsf(y[1][r][i] - y[0][r][i]) < 1e-5 * largest);
    }
    assert_true(score[1].rows == ROWS && fabs(score[1].loss / score[0].loss - 1) < 1e-5);
    assert_memory_equal(dx[0], dx[1], sizeof dx[0]);
}

static void test_a_gpu_predicts_as_the_cpu_does(void **state) {
    (void)state;
    need_gpu();
    check_gpu_prediction(true, "out run steps 50 hidden 300,70");
    check_gpu_prediction(false, "out run overwrite yes steps 50 activation relu bins 4");
    check_gpu_prediction(false, "out run overwrite yes steps 50 hidden none");
}

static void test_the_command_streams_a_file_through_the_gpu(void **state) {
    (void)state;
    need_gpu();
    write_table("t.csv", 300000); /* more than one piece */
    succeed("mlpc train t.csv --ignore level --target side --device cpu --steps 200 --out run");
    succeed("for on in cpu cuda; do mlpc predict run t.csv --device $on > $on || exit; done");
    expect(0, "300001 0",
           "paste -d, cpu cuda | awk -F, '($2 - $5)^2 > 1e-10 {far++} END {print NR, far + 0}'");
}

static void test_a_missing_gpu_is_refused(void **state) {
    (void)state;
    mlpc_model_free(trained(array_data(true, true), "out run steps 1", NULL, NULL));
    mlpc_settings *settings = settings_of("device auto gpu 63");
    mlpc_model *model = NULL;
    assert_int_equal(mlpc_model_load(&model, "run", settings), MLPC_DEVICE);
    assert_null(model);
    mlpc_settings_free(settings);
}

int main(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    if (setenv("MLPC_CHECK_MEMORY", "1", 0) != 0) return 2;
    const struct CMUnitTest tests[] = {
        shell_test(test_bytes_and_their_levels_give_the_encoded_rows),
        shell_test(test_rows_give_the_same_bits_wherever_they_are_kept),
        shell_test(test_streamed_validation_gives_the_same_files),
        shell_test(test_a_mistyped_limit_is_refused),
        shell_test(test_a_rank_streams_only_its_own_rows),
        shell_test(test_a_gpu_predicts_as_the_cpu_does),
        shell_test(test_the_command_streams_a_file_through_the_gpu),
        shell_test(test_a_missing_gpu_is_refused),
    };
    return cmocka_run_group_tests(tests, make_rows, NULL) != 0;
}
