// A learner's steps on the caller's device memory and streams.
#include <cmath>
#include <initializer_list>

#include "base/random.h"
#include "kernels/backend.h"

extern "C" {
#include "tests/library.h"
#include "tests/unit.h"
}

#include "tests/gpu.h"

constexpr int STEPS = 12, BATCH = 200, INPUTS = 21, OUTPUTS = 3;

template <int ROWS_, int WIDTH_>
struct LotOf {
    static constexpr int ROWS = ROWS_, WIDTH = WIDTH_;
    float x[ROWS * WIDTH], targets[ROWS * OUTPUTS], weights[ROWS];
    int32_t labels[ROWS];
};
using Lot = LotOf<BATCH, INPUTS>;

template <class L>
static __host__ __device__ void make_row(L &lot, uint32_t step, int row) {
    float *x = lot.x + row * L::WIDTH;
    for (int i = 0; i < L::WIDTH; i++) x[i] = random_unit(step + 1, row * L::WIDTH + i) - 0.5F;
    for (int i = 0; i < OUTPUTS; i++) lot.targets[row * OUTPUTS + i] = fabsf(x[i]);
    lot.labels[row] = (x[0] > 0) + (x[1] > 0);
    lot.weights[row] = row % 4 * 0.5F + 0.25F; // every four average 1, as a run would make them
}

// Slow, so that a step that did not wait for it would see the rows before.
static __global__ void make_lot(Lot *lot, int step) {
    __nanosleep(500000);
    make_row(*lot, step, threadIdx.x);
}

// What a learner is to learn. Every loss takes a lot's targets, which lie from 0 to 1/2.
struct Goal {
    const char *words;
    bool classify, weighted;
};
constexpr Goal CLASSES = {"task classify", true, false};
constexpr Goal GOALS[] = {CLASSES,
                          {"task classify", true, true},
                          {"task regress", false, false},
                          {"loss mae activation silu", false, false},
                          {"loss huber activation tanh", false, true},
                          {"loss poisson", false, true},
                          {"quantiles 0.1,0.5,0.9", false, false},
                          {"quantiles 0.2,0.7", false, true},
                          {"task multilabel", false, true}};

template <class L>
static const void *y_of(const L *lot, Goal goal) {
    return goal.classify ? static_cast<const void *>(lot->labels) : lot->targets;
}

template <class L>
static mlpc_status step_on(mlpc_learner *learner, const L *lot, Goal goal, int rows, float *loss) {
    if (!goal.weighted) return mlpc_learner_step(learner, lot->x, y_of(lot, goal), rows, loss);
    return mlpc_learner_step_weighted(learner, lot->x, y_of(lot, goal), lot->weights, rows, loss);
}

static mlpc_status queue_on(mlpc_learner *learner, const Lot *lot, Goal goal, int rows,
                            cudaStream_t stream) {
    if (!goal.weighted) return mlpc_learner_queue(learner, lot->x, y_of(lot, goal), rows, stream);
    return mlpc_learner_queue_weighted(learner, lot->x, y_of(lot, goal), lot->weights, rows,
                                       stream);
}

static int rows_in(int step) { return step % 5 == 3 ? BATCH / 3 : BATCH; }

static mlpc_settings *recipe(const char *how, Goal goal, int batch) {
    char words[256];
    snprintf(words, sizeof words,
             "%s %s plain yes batch %d steps %d schedule linear lr 0.01 betas 0.9,0.99 clip 1"
             " weight-decay 0.1 dropout 0.1",
             how, goal.words, batch, STEPS);
    return settings_of(words);
}

template <class L = Lot>
static mlpc_learner *learner_for(const char *how, Goal goal) {
    mlpc_settings *settings = recipe(how, goal, L::ROWS);
    mlpc_learner *learner = nullptr;
    OK((goal.weighted ? mlpc_learner_open_weighted : mlpc_learner_open)(&learner, L::WIDTH, OUTPUTS,
                                                                        settings));
    mlpc_settings_free(settings);
    return learner;
}

static mlpc_model *model_of(mlpc_learner *learner) {
    mlpc_model *model = nullptr;
    OK(mlpc_learner_model(learner, &model));
    return model;
}

static Lot *device_lots(int count) {
    Lot *lots = nullptr;
    assert_int_equal(cudaMalloc(&lots, count * sizeof *lots), cudaSuccess);
    return lots;
}

// Each stream rewrites its one buffer for each of its steps, and the host never waits.
static void check_queue(const char *how, Goal goal) {
    cudaStream_t streams[3] = {nullptr, cudaStreamPerThread};
    assert_int_equal(cudaStreamCreateWithFlags(&streams[2], cudaStreamNonBlocking), cudaSuccess);
    mlpc_learner *queued = learner_for(how, goal), *waited = learner_for(how, goal);
    Lot *lots = device_lots(3), host;
    for (int step = 0; step < STEPS; step++) {
        const int turn = step < STEPS / 2 ? 2 : step % 3;
        make_lot<<<1, BATCH, 0, streams[turn]>>>(lots + turn, step);
        OK(queue_on(queued, lots + turn, goal, rows_in(step), streams[turn]));
    }
    cudaStreamDestroy(streams[2]);
    float got = 0, want = 0;
    OK(mlpc_learner_wait(queued, &got));
    for (int step = 0; step < STEPS; step++) {
        for (int row = 0; row < BATCH; row++) make_row(host, step, row);
        OK(step_on(waited, &host, goal, rows_in(step), &want));
    }
    assert_true(got != 0 && got == want);
    assert_same_weights(model_of(queued), model_of(waited));
    mlpc_learner_free(queued);
    mlpc_learner_free(waited);
    cudaFree(lots);
}

static void test_queued_steps_keep_their_order_and_their_bits(void **) {
    need_gpu();
    for (const char *const *how = gpu_recipes(); *how; how++)
        for (Goal goal : GOALS) check_queue(*how, goal);
}

template <class L>
static void check_against_a_run(const char *how, Goal goal) {
    static L lot; // may outgrow the stack
    for (int row = 0; row < L::ROWS; row++) make_row(lot, 0, row);
    mlpc_learner *learner = learner_for<L>(how, goal);
    for (int step = 0; step < STEPS; step++) OK(step_on(learner, &lot, goal, L::ROWS, nullptr));

    // A run finds its weights in a column, here the last.
    static float table[L::ROWS * (L::WIDTH + 1)];
    const int columns = L::WIDTH + goal.weighted;
    for (int row = 0; row < L::ROWS; row++) {
        memcpy(table + row * columns, lot.x + row * L::WIDTH, L::WIDTH * sizeof(float));
        if (goal.weighted) table[row * columns + L::WIDTH] = lot.weights[row];
    }
    const mlpc_array x = {table, MLPC_FLOAT, columns}, labels = {lot.labels, MLPC_INT32, 1},
                     targets = {lot.targets, MLPC_FLOAT, OUTPUTS};
    mlpc_settings *settings = recipe(how, goal, L::ROWS);
    char weight[16];
    snprintf(weight, sizeof weight, "%d", columns);
    if (goal.weighted) OK(mlpc_set(settings, "weight", weight));
    mlpc_data *data = nullptr;
    mlpc_run *run = nullptr;
    mlpc_model *model = nullptr;
    OK(mlpc_data_from_arrays(&data, L::ROWS, &x, goal.classify ? &labels : &targets));
    OK(mlpc_run_open(&run, data, nullptr, settings));
    OK(mlpc_train(run, nullptr, nullptr));
    OK(mlpc_run_model(run, &model));
    assert_same_weights(model_of(learner), model);
    mlpc_run_free(run);
    mlpc_data_free(data);
    mlpc_settings_free(settings);
    mlpc_learner_free(learner);
}

static void test_a_learner_equals_a_plain_run(void **) {
    need_gpu();
    for (const char *const *how = gpu_recipes(); *how; how++)
        for (Goal goal : GOALS) check_against_a_run<Lot>(*how, goal);
    // Large enough that the first layer's GEMMs gather the rows themselves.
    check_against_a_run<LotOf<4300, 1000>>("device cuda hidden 20", CLASSES);
}

static void check_bad_rows(const char *how) {
    mlpc_learner *learner = learner_for(how, CLASSES);
    mlpc_model *before = model_of(learner);
    Lot *lot = device_lots(1);
    make_lot<<<1, BATCH>>>(lot, 0);
    cudaMemsetAsync(lot->labels + 7, 1, 2 * sizeof(int32_t));
    OK(mlpc_learner_queue(learner, lot->x, lot->labels, BATCH, nullptr));
    assert_int_equal(mlpc_learner_wait(learner, nullptr), MLPC_USAGE);
    assert_non_null(strstr(mlpc_error(), "2 in all"));

    float loss = 0;
    make_lot<<<1, BATCH>>>(lot, 0);
    cudaMemsetAsync(lot->x, 0xff, sizeof(float)); // NaN
    for (int skipped = 2; skipped <= 10; skipped++) {
        OK(mlpc_learner_queue(learner, lot->x, lot->labels, BATCH, nullptr));
        if (skipped >= 9)
            assert_int_equal(mlpc_learner_wait(learner, &loss), skipped < 10 ? 0 : MLPC_DIVERGED);
    }
    assert_true(std::isnan(loss));
    assert_same_weights(before, model_of(learner));
    make_lot<<<1, BATCH>>>(lot, 0);
    OK(mlpc_learner_queue(learner, lot->x, lot->labels, BATCH, nullptr));
    OK(mlpc_learner_wait(learner, &loss));
    assert_true(loss > 0);
    mlpc_learner_free(learner);
    cudaFree(lot);
}

static void check_wrong_values(const char *how, Goal goal) {
    mlpc_learner *learner = learner_for(how, goal);
    mlpc_model *before = model_of(learner);
    Lot *lot = device_lots(1);
    const float negative = -1;
    for (float *wrong : {lot->weights + 5, lot->targets + 11}) {
        if (goal.classify && wrong != lot->weights + 5) continue;
        make_lot<<<1, BATCH>>>(lot, 0);
        cudaMemcpy(wrong, &negative, sizeof negative, cudaMemcpyHostToDevice);
        OK(queue_on(learner, lot, goal, BATCH, nullptr));
        assert_int_equal(mlpc_learner_wait(learner, nullptr), MLPC_USAGE);
        assert_non_null(strstr(mlpc_error(), "1 in all"));
    }
    assert_same_weights(before, model_of(learner));
    const float on_host[BATCH] = {};
    assert_int_equal(
        mlpc_learner_queue_weighted(learner, lot->x, y_of(lot, goal), on_host, BATCH, nullptr),
        MLPC_USAGE);
    mlpc_learner_free(learner);
    cudaFree(lot);
}

static void test_bad_rows_skip_their_step_and_are_reported(void **) {
    need_gpu();
    for (const char *const *how = gpu_recipes(); *how; how++) {
        check_bad_rows(*how);
        check_wrong_values(*how, {"task classify", true, true});
        check_wrong_values(*how, {"loss poisson", false, true});
        check_wrong_values(*how, {"task multilabel", false, true});
    }
}

static void test_refuses_host_memory_and_capture(void **) {
    need_gpu();
    mlpc_learner *learner = learner_for("device cuda", CLASSES);
    Lot *lot = device_lots(1), host = {};
    assert_int_equal(mlpc_learner_queue(learner, host.x, lot->labels, 1, nullptr), MLPC_USAGE);
    assert_int_equal(mlpc_learner_queue(learner, lot->x, host.labels, 1, nullptr), MLPC_USAGE);
    cudaGraph_t graph = nullptr;
    cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal);
    assert_int_equal(mlpc_learner_queue(learner, lot->x, lot->labels, 1, cudaStreamPerThread),
                     MLPC_USAGE);
    assert_int_equal(cudaStreamEndCapture(cudaStreamPerThread, &graph), cudaSuccess);
    OK(mlpc_learner_step(learner, host.x, host.labels, 1, nullptr));
    mlpc_learner_free(learner);
    cudaGraphDestroy(graph);
    cudaFree(lot);
}

int main() {
    if (setenv("MLPC_CHECK_MEMORY", "1", 0) != 0) return 2;
    const CMUnitTest tests[] = {
        cmocka_unit_test(test_queued_steps_keep_their_order_and_their_bits),
        cmocka_unit_test(test_a_learner_equals_a_plain_run),
        cmocka_unit_test(test_bad_rows_skip_their_step_and_are_reported),
        cmocka_unit_test(test_refuses_host_memory_and_capture),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr) != 0;
}
