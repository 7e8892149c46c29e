/* What only the CUDA back end does, and shapes too large for the double-precision reference. */
#include "model/net.h"
#include "model/walk.h"
#include "tests/unit.h"

#include "tests/cards.h"
#include "tests/gpu.h"
#include "tests/verdict.h"

static Plan on_path(const Problem *problem, const char *path) {
    Plan plan = problem->plan;
    plan.path = path;
    plan.precision = PRECISION_BF16;
    return plan;
}

/* After one step from zero moments, the mean is the gradient times a constant. */
static float *state_after(const Problem *problem, const Plan *plan, int count, State state) {
    Backend *backend = NULL;
    const Status status = cuda_open(&backend, plan);
    if (status == STATUS_USAGE && card_lacks_path()) skip();
    if (status) printf("%s\n", error_message());
    assert_int_equal(status, STATUS_OK);

    Step *steps = reference_zeros(count, sizeof *steps);
    StepResult *results = reference_zeros(count, sizeof *results);
    float *values = reference_zeros(plan->net.size, sizeof *values);
    for (int i = 0; i < count; i++) {
        steps[i] = problem->steps[i % PROBLEM_STEPS];
        steps[i].coefs = (Coefs){.step_size = 1e-3F, .unbias = 1};
    }
    const Rows rows = synthetic_rows(&problem->source[SPLIT_TRAIN]);
    assert_int_equal(backend->ops.write(backend, 0, STATE_PARAMS, problem->start[STATE_PARAMS]), 0);
    assert_int_equal(backend->ops.attach(backend, SPLIT_TRAIN, &rows), 0);
    assert_int_equal(walk_steps(backend, SPLIT_TRAIN, steps, results, count), 0);
    assert_int_equal(backend->ops.read(backend, 0, state, values), 0);
    for (int i = 0; i < count; i++) assert_true(norm_is_finite(results[i].norm));
    backend->ops.close(backend);
    free(steps);
    free(results);
    return values;
}

/* Frees both. */
static void assert_same_bits(const Plan *plan, float *got, float *want) {
    Verdict verdict = {.log = stdout};
    verdict_same_bits(&verdict, plan->path, &plan->net, got, want);
    free(got);
    free(want);
    assert_int_equal(verdict.failures, 0);
}

/* The general path stands in for the reference, which holds it on smaller shapes. */
static void assert_gradient_matches_general(const Problem *problem, const char *path) {
    const Net *net = &problem->plan.net;
    Plan plan = on_path(problem, path);
    float *got = state_after(problem, &plan, 1, STATE_MEAN);
    plan.path = "general";
    plan.precision = PRECISION_FP32;
    float *exact = state_after(problem, &plan, 1, STATE_MEAN);
    double *want = doubles_from(exact, net->size);
    Verdict verdict = {.log = stdout};
    verdict_tensors(&verdict, problem->spec->name, net, got, want, NULL,
                    0x1p-8 * sqrt(8.0 * net->layers));
    free(got);
    free(exact);
    free(want);
    assert_int_equal(verdict.failures, 0);
}

static void test_large_blocks_with_ragged_edges(void **state) {
    (void)state;
    need_gpu();
    const Case cases[] = {{"large", {2000, 2000, 2010, 2000}, 4030, REGULARISED, 0},
                          {"medium", {300, 500, 330, 70}, 30011, WITH_MSE | WITH_DROPOUT, 0},
                          {"medium, gathered", {1000, 200, 70, 5}, 17001, WITH_DROPOUT, 0},
                          {"medium, gathered, split", {9000, 200, 3}, 4090, 0, 0},
                          {"gathered, gradient whole", {16800, 20, 3}, 4090, WITH_MSE, 0},
                          {"large, classes", {20, 500, 210}, 60001, REGULARISED, 0},
                          {"large, outputs", {20, 2000, 2010}, 4030, WITH_MSE, 0},
                          {"medium, gathered, loss", {300, 100}, 33000, REGULARISED, 0},
                          {"large, split", {4008, 334, 123}, 2048, WITH_DROPOUT, 0},
                          {"medium, split", {2114, 994, 37, 95, 14, 140}, 1024, WITH_MSE, 0}};
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        Problem problem;
        problem_open(&problem, &cases[i]);
        assert_gradient_matches_general(&problem, "layers");
        problem_close(&problem);
    }
}

static void test_nets_deeper_than_one_launch(void **state) {
    (void)state;
    need_gpu();
    const Case spec = {"deep", {20, 40, 5}, 300, WITH_DROPOUT, 0};
    const int widths[] = {20, 40, 64, 33, 50, 17, 64, 48, 40, 40, 5};
    Problem problem;
    problem_open(&problem, &spec);
    Net *net = &problem.plan.net;
    assert_int_equal(net_layout(net, widths, 10, ACTIVATION_GELU), STATUS_OK);
    free(problem.start[STATE_PARAMS]);
    problem.start[STATE_PARAMS] = reference_zeros(net->size, sizeof(float));
    net_init(net, problem.start[STATE_PARAMS], 1);
    assert_gradient_matches_general(&problem, "rows");
    assert_gradient_matches_general(&problem, "layers");
    problem_close(&problem);
}

static void test_gradients_layer_by_layer_keep_their_bits(void **state) {
    (void)state;
    need_gpu();
    const Case cases[] = {{"wide", {700, 2000, 1500, 30}, 600, REGULARISED, 300},
                          {"strips", {700, 2000, 300, 100, 30}, 600, REGULARISED, 300},
                          {"gathered", {16800, 20, 3}, 4090, 0, 0}};
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        Problem problem;
        problem_open(&problem, &cases[i]);
        Plan plan = on_path(&problem, "layers");
        float *together = state_after(&problem, &plan, 3, STATE_PARAMS);
        plan.layer_by_layer = true;
        assert_same_bits(&plan, state_after(&problem, &plan, 3, STATE_PARAMS), together);
        problem_close(&problem);
    }
}

static void assert_streaming_keeps_bits(const Problem *problem, const char *path, int steps) {
    const Plan plan = on_path(problem, path);
    float *resident = state_after(problem, &plan, steps, STATE_PARAMS);
    assert_int_equal(setenv("MLPC_RESIDENT_MIB", "0", 1), 0);
    float *streamed = state_after(problem, &plan, steps, STATE_PARAMS);
    assert_int_equal(unsetenv("MLPC_RESIDENT_MIB"), 0);
    assert_same_bits(&plan, streamed, resident);
}

/* Enough steps for several windows, every size of graph and more than one cluster launch. */
static void test_streamed_rows_give_the_same_bits(void **state) {
    (void)state;
    need_gpu();
    const Case spec = {"streamed", {60, 64, 33, 5}, 500, WITH_MSE | WITH_DROPOUT, 0};
    const Case gathered = {"gathered", {1000, 20, 3}, 4300, 0, 0};
    Problem problem;
    problem_open(&problem, &spec);
    for (const char *const *path = cuda_paths; *path; path++)
        if (gpu_is_hopper() || gpu_takes(&spec, *path, PRECISION_BF16))
            assert_streaming_keeps_bits(&problem, *path, 423);
    problem_close(&problem);
    problem_open(&problem, &gathered);
    assert_streaming_keeps_bits(&problem, "layers", 41);
    problem_close(&problem);
}

static void test_out_of_memory_gives_both_sizes(void **state) {
    (void)state;
    need_gpu();
    const int widths[] = {16, MAX_WIDTH, 16};
    Plan plan = {.batch = 1 << 20, .micro_batch = 1 << 20, .slots = 1, .threads = 1};
    assert_int_equal(net_layout(&plan.net, widths, 2, ACTIVATION_GELU), STATUS_OK);
    Backend *backend = NULL;
    assert_int_equal(cuda_open(&backend, &plan), STATUS_MEMORY);
    const char *needs = strstr(error_message(), "needs ");
    assert_non_null(needs);
    char *rest = NULL;
    assert_true(strtol(needs + strlen("needs "), &rest, 10) > 4L << 20);
    assert_in_range(strtol(rest + strlen(" MiB and "), NULL, 10), 1, 1 << 20);
}

/* Returns the device line's facts, or the message of a refusal. */
static const char *opened_as(const char *card, bool or_fp32) {
    static char facts[512];
    Problem problem;
    problem_open(&problem, problem_cases);
    Plan plan = on_path(&problem, NULL);
    plan.or_fp32 = or_fp32;
    Backend *backend = NULL;
    setenv("MLPC_CARD", card, 1);
    if (cuda_open(&backend, &plan)) {
        (void)snprintf(facts, sizeof facts, "%s", error_message());
    } else {
        (void)snprintf(facts, sizeof facts, "%s: %s in %s", backend->device, backend->path,
                       backend->plan.precision == PRECISION_BF16 ? "bf16" : "fp32");
        backend->ops.close(backend);
    }
    unsetenv("MLPC_CARD");
    problem_close(&problem);
    return facts;
}

static void test_an_imitated_card_is_named_and_takes_its_own_paths(void **state) {
    (void)state;
    need_gpu();
    if (!gpu_can_imitate()) skip();
    assert_non_null(strstr(opened_as("sm_75", true), " imitating sm_75: general in fp32"));
    assert_non_null(strstr(opened_as("sm_75", false), "use --precision fp32"));
    assert_non_null(strstr(opened_as("3090", true), "MLPC_CARD is '3090': try sm_75"));
    assert_null(strstr(opened_as("sm_90", true), "imitating"));
    if (strstr(opened_as("sm_86", true), "general")) skip(); /* CARDS left its kernels out */
    assert_non_null(strstr(opened_as("sm_86", true), " imitating sm_86: rows in bf16"));
}

int main(void) {
    if (setenv("MLPC_CHECK_MEMORY", "1", 0) != 0) return 2;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_out_of_memory_gives_both_sizes),
        cmocka_unit_test(test_an_imitated_card_is_named_and_takes_its_own_paths),
        cmocka_unit_test(test_large_blocks_with_ragged_edges),
        cmocka_unit_test(test_nets_deeper_than_one_launch),
        cmocka_unit_test(test_gradients_layer_by_layer_keep_their_bits),
        cmocka_unit_test(test_streamed_rows_give_the_same_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
