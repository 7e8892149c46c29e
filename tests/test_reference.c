/* Checks the checkers: the reference against finite differences and values worked out by hand, and
 * the comparisons against planted faults. */
#include <stdlib.h>
#include <string.h>

#include "tests/trial.h"
#include "tests/unit.h"

static double loss_at(const Problem *problem, const double *params, double *gradient) {
    const Rows rows = synthetic_rows(&problem->source[SPLIT_TRAIN]);
    return reference_pass(&problem->plan, params, &rows, SPLIT_TRAIN, problem->steps,
                          (ReferenceWants){.gradient = gradient});
}

static void expect_slopes(int flags, int batch) {
    const double nudge = 1e-6;
    Problem problem;
    problem_open(&problem, &(Case){"", {3, 5, 4, 3}, batch, flags, 0});
    const size_t size = problem.plan.net.size;
    double *params = doubles_from(problem.start[STATE_PARAMS], size);
    double *gradient = reference_zeros(size, sizeof(double));
    loss_at(&problem, params, gradient);
    assert_true(reference_norm(gradient, size) > 0.1);
    for (size_t i = 0; i < size; i++) {
        const double value = params[i];
        if (value == 0) continue;
        params[i] = value + nudge;
        const double above = loss_at(&problem, params, NULL);
        params[i] = value - nudge;
        const double below = loss_at(&problem, params, NULL);
        params[i] = value;
        assert_true(fabs((above - below) / (2 * nudge) - gradient[i]) <= 1e-7);
    }
    free(params);
    free(gradient);
    problem_close(&problem);
}

static void test_gradient_is_the_slope_of_the_loss(void **state) {
    (void)state;
    for (int loss = 0; loss < LOSSES; loss++) expect_slopes(WITH_LOSS(loss) | REGULARISED, 7);
    for (int kind = 0; kind < ACTIVATIONS; kind++) expect_slopes(WITH_ACTIVATION(kind), 7);
    expect_slopes(WITH_MSE, 130); /* more rows than the reference takes at once */
}

static void test_activations_keep_the_padding_silent(void **state) {
    (void)state;
    for (int kind = 0; kind < ACTIVATIONS; kind++) assert_true(activate(kind, 0).value == 0);
}

/* AdamW's first step, with its corrections, is the rate times the gradient's sign. */
static void test_first_steps_by_hand(void **state) {
    (void)state;
    Plan plan = {.net = {.size = 2, .first_bias = 1},
                 .rule = {.mean_rate = 0.5F, .square_rate = 0.25F, .clip = 2.5F}};
    const double gradient[] = {3, -4};
    double values[STATES][2] = {{1, 1}};
    double *const arrays[STATES] = {values[0], values[1], values[2]};
    reference_update(&plan, arrays, gradient, (Coefs){0.125F / 0.5F, 0.5F, 2});
    assert_float_equal(values[STATE_PARAMS][0], 0.5 - 0.125, 1e-6);
    assert_float_equal(values[STATE_PARAMS][1], 1 + 0.125, 1e-6);
    assert_float_equal(values[STATE_MEAN][1], -1, 1e-6);

    plan.rule = (Rule){.optimizer = OPTIMIZER_SGD, .momentum = 0.5F, .decay_biases = true};
    reference_update(&plan, arrays, gradient, (Coefs){.step_size = 0.5F, .decay = 2});
    assert_float_equal(values[STATE_PARAMS][1], 1.125 - 0.5 * (-0.5 - 4 + 2.25), 1e-6);
}

/* The CPU back end, but for one element of whatever is read from it. */
static Status (*true_read)(Backend *, int, State, float *);
static size_t planted_at;
static float planted_change;

static Status planted_read(Backend *backend, int seat, State state, float *to) {
    const Status status = true_read(backend, seat, state, to);
    to[planted_at] += planted_change;
    return status;
}

static Status planted_open(Backend **backend, const Plan *plan) {
    const Status status = cpu_open(backend, plan);
    if (status != STATUS_OK) return status;
    true_read = (*backend)->ops.read;
    (*backend)->ops.read = planted_read;
    return status;
}

static void test_a_planted_fault_is_caught(void **state) {
    (void)state;
    const struct {
        size_t column;
        float change;
        const char *report;
    } faults[] = {{7, 0, ""},
                  {7, 1e-3F, "worst [2, 7]"},
                  {7, NAN, "rows 2-2, columns 7-7"},
                  {40, 1e-30F, "padding at [2, 40]"}};
    Problem problem;
    problem_open(&problem, &(Case){"", {5, 40, 30, 3}, 20, 0, 0});
    problem_solve(&problem);
    const Layer *layer = &problem.plan.net.layer[1];
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        char report[1024] = "";
        Verdict verdict = {.log = fmemopen(report, sizeof report - 1, "w")};
        assert_non_null(verdict.log);
        planted_at = layer->weight + 2 * (size_t)layer->in_pad + faults[i].column;
        planted_change = faults[i].change;
        trial_checks[0].run(&(Trial){&problem, planted_open, problem.plan, &verdict});
        assert_int_equal(fclose(verdict.log), 0);
        assert_int_equal(verdict.failures, i > 0);
        assert_non_null(strstr(report, faults[i].report));
        assert_true(i == 0 || strstr(report, "layer 1's weights"));
    }
    problem_close(&problem);
}

static void test_one_bit_or_a_nan_is_caught(void **state) {
    (void)state;
    const Net net = {.layers = 1, .layer = {{1, 1, 1, 1, 0, 1}}};
    char report[1024];
    Verdict verdict = {.log = fmemopen(report, sizeof report, "w")};
    assert_non_null(verdict.log);
    verdict_same_bits(&verdict, "", &net, (float[]){1, 2}, (float[]){1, 2});
    verdict_number(&verdict, "", 0, 1.05, 1, 0.1);
    assert_int_equal(verdict.failures, 0);
    verdict_same_bits(&verdict, "", &net, (float[]){1, 2}, (float[]){1, nextafterf(2, 3)});
    verdict_number(&verdict, "", 0, 1.15, 1, 0.1);
    verdict_number(&verdict, "", 0, NAN, 1, 0.1);
    assert_int_equal(verdict.failures, 3);
    assert_int_equal(fclose(verdict.log), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_gradient_is_the_slope_of_the_loss),
        cmocka_unit_test(test_activations_keep_the_padding_silent),
        cmocka_unit_test(test_first_steps_by_hand),
        cmocka_unit_test(test_a_planted_fault_is_caught),
        cmocka_unit_test(test_one_bit_or_a_nan_is_caught),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
