/* What only the CPU back end has: kinds of vector, bf16 kernels, its GELU, its threads, and
 * prediction. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kernels/cpu/bf16.h"
#include "kernels/cpu/predict.h"
#include "model/net.h"
#include "model/walk.h"
#include "tests/trial.h"
#include "tests/unit.h"

/* Each test below runs once with each; a processor without them runs the next best. */
static const char *const vector_kinds[] = {"avx512", "avx2", "portable"};
static const char *const bf16_kinds[] = {"emulated", "avx512", "amx"};
static Precision precision;

static const Case specs[] = {
    {"parts", {19, 70, 33, 37}, 261, REGULARISED | WITH_CLIP | HEAVY, 0},
    {"chunks", {7, 300, 460, 2}, 53, WITH_MSE | WITH_GELU_TANH | WITH_SGD | HEAVY, 0},
    {"relu", {270, 81, 5}, 211, WITH_RELU | HEAVY, 100},
    {"linear", {5, 3}, 200, WITH_MSE | HEAVY, 0},
};
enum { SPECS = sizeof specs / sizeof *specs };

static void test_trains_like_the_reference(void **state) {
    (void)state;
    Verdict verdict = {.log = stdout};
    for (int i = 0; i < SPECS; i++) {
        Problem problem;
        problem_open(&problem, &specs[i]);
        problem_solve(&problem);
        Trial trial = {&problem, cpu_open, problem.plan, &verdict};
        trial.plan.path = "fused";
        trial.plan.precision = precision;
        for (const TrialCheck *check = trial_checks; check->name; check++) {
            (void)snprintf(verdict.subject, sizeof verdict.subject, "%s %s", specs[i].name,
                           check->name);
            check->run(&trial);
        }
        problem_close(&problem);
    }
    assert_int_equal(verdict.failures, 0);
}

/* Every 509th float, of both signs, then an infinity and a NaN. */
static void test_gelu_is_as_exact_as_floats_allow(void **state) {
    (void)state;
    float values[PAD];
    float slopes[PAD];
    const Units units = {.rows = 1, .columns = PAD, .value = {values, 0}, .slope = {slopes, 0}};
    const Kernels *kernels = choose_kernels();
    for (uint32_t bits = 0; bits < 0x7f000000;) {
        float inputs[PAD];
        for (int i = 0; i < PAD; i += 2, bits += 509) {
            memcpy(&inputs[i], &bits, sizeof bits);
            inputs[i + 1] = -inputs[i];
        }
        memcpy(values, inputs, sizeof values);
        kernels->activate(&units);
        for (int i = 0; i < PAD; i++) {
            double slope = 0;
            const double value = reference_activation(ACTIVATION_GELU, inputs[i], &slope);
            assert_true(fabs(values[i] - value) <= 3e-7 * fabsf(inputs[i]) + FLT_MIN);
            assert_true(fabs(slopes[i] - slope) <= 3e-7);
        }
    }
    values[0] = INFINITY;
    values[1] = NAN;
    values[2] = -NAN;
    kernels->activate(&units);
    assert_true(isinf(values[0]) && isnan(values[1]) && isnan(values[2]));
}

static void test_softmax_survives_huge_logits(void **state) {
    (void)state;
    enum { CLASSES = 3 * PAD + 5 };
    for (int top = 0; top < CLASSES; top++) {
        float logits[4 * PAD] = {0};
        float slopes[4 * PAD];
        for (int j = 0; j < CLASSES; j++) logits[j] = j == top ? -1000 : -3000;
        const int label = (top + 1) % CLASSES;
        assert_true(choose_kernels()->cross_entropy(slopes, logits, CLASSES, label,
                                                    smoothing_of(0, CLASSES), 1) == 2000);
        for (int j = 0; j < 4 * PAD; j++)
            assert_true(slopes[j] == (float)((j == top) - (j == label)));
    }
}

/* One problem's first batch, with the reference's answers. Under MSE, `dy` is the loss's slope. */
typedef struct {
    size_t rows, in, out;
    float *x, *dy;
    double *outputs, *input_gradient;
} Sample;

static Sample sample_of(const Problem *problem) {
    const Net *net = &problem->plan.net;
    const Layer *last = &net->layer[net->layers - 1];
    const Step step = {.rows = problem->plan.batch};
    Sample sample = {.rows = step.rows, .in = net->layer[0].in_pad, .out = last->out_pad};
    sample.x = reference_zeros(sample.rows * sample.in, sizeof(float));
    sample.dy = reference_zeros(sample.rows * sample.out, sizeof(float));
    sample.outputs = reference_zeros(sample.rows * sample.out, sizeof(double));
    sample.input_gradient = reference_zeros(sample.rows * sample.in, sizeof(double));

    const Rows rows = synthetic_rows(&problem->source[SPLIT_TRAIN]);
    double *params = doubles_from(problem->start[STATE_PARAMS], net->size);
    double *gradient = reference_zeros(net->size, sizeof(double));
    reference_pass(&problem->plan, params, &rows, SPLIT_VALIDATE, &step,
                   (ReferenceWants){gradient, sample.outputs, sample.input_gradient, false});
    for (int32_t r = 0; r < step.rows; r++)
        rows.fill(rows.source, &r, 1, sample.x + r * sample.in, sample.dy + r * sample.out);
    for (size_t i = 0; i < sample.rows * sample.out; i++)
        sample.dy[i] = (float)(2 * (sample.outputs[i] - sample.dy[i]) / step.rows / last->out);
    free(params);
    free(gradient);
    return sample;
}

/* Returns how many rows give other bits alone than in `y` and `dx`. Several threads ask at once. */
static int count_changed_rows(const Predictor *predictor, const Sample *sample, const float *y,
                              const float *dx) {
    int changed = 0;
#pragma omp parallel for num_threads(3) reduction(+ : changed)
    for (size_t r = 0; r < sample->rows; r++) {
        const float *x = sample->x + r * sample->in;
        void *alone = reference_zeros(sample->in + sample->out, sizeof(float));
        changed += predictor_forward(predictor, alone, x, 1) != STATUS_OK ||
                   memcmp(alone, y + r * sample->out, sample->out * sizeof(float)) != 0 ||
                   predictor_input_gradient(predictor, alone, x, sample->dy + r * sample->out, 1) ||
                   memcmp(alone, dx + r * sample->in, sample->in * sizeof(float)) != 0;
        free(alone);
    }
    return changed;
}

static void check_prediction(const Problem *problem) {
    const Net *net = &problem->plan.net;
    const Sample sample = sample_of(problem);
    const int rows = (int)sample.rows;
    Memory memory = {0};
    float *y = memory_scratch(&memory, sample.rows * sample.out, sizeof(float));
    float *dx = memory_scratch(&memory, sample.rows * sample.in, sizeof(float));
    Predictor *predictor = NULL;
    assert_int_equal(predictor_open(&predictor, net, problem->start[STATE_PARAMS]), STATUS_OK);
    assert_int_equal(predictor_forward(predictor, y, sample.x, 0), STATUS_OK);
    assert_int_equal(predictor_forward(predictor, y, sample.x, rows), STATUS_OK);
    assert_int_equal(predictor_input_gradient(predictor, dx, sample.x, sample.dy, rows), STATUS_OK);

    Verdict verdict = {.log = stdout, .subject = "prediction"};
    const TensorShape outputs = {0, rows, net->layer[net->layers - 1].out, rows, (int)sample.out};
    const TensorShape inputs = {0, rows, net->layer[0].in, rows, (int)sample.in};
    verdict_tensor(&verdict, "outputs", outputs, y, sample.outputs, NULL, FP32_BOUND);
    verdict_tensor(&verdict, "gradient", inputs, dx, sample.input_gradient, NULL, FP32_BOUND);
    assert_int_equal(verdict.failures, 0);
    assert_int_equal(count_changed_rows(predictor, &sample, y, dx), 0);
    assert_int_equal(memory_check(&memory), STATUS_OK);

    predictor_close(predictor);
    memory_free(&memory);
    free(sample.x);
    free(sample.dy);
    free(sample.outputs);
    free(sample.input_gradient);
}

static void test_predicts_like_the_reference(void **state) {
    (void)state;
    for (int i = 0; i < SPECS; i++) {
        Case spec = specs[i];
        spec.flags = (spec.flags & ~WITH_WEIGHTS) | WITH_MSE;
        Problem problem;
        problem_open(&problem, &spec);
        check_prediction(&problem);
        problem_close(&problem);
    }
}

static Backend *open_on(const Problem *problem, const Plan *plan) {
    Backend *backend = NULL;
    const Rows rows = synthetic_rows(&problem->source[SPLIT_TRAIN]);
    assert_int_equal(cpu_open(&backend, plan), STATUS_OK);
    assert_int_equal(backend->ops.write(backend, 0, STATE_PARAMS, problem->start[STATE_PARAMS]), 0);
    assert_int_equal(backend->ops.attach(backend, SPLIT_TRAIN, &rows), STATUS_OK);
    return backend;
}

static void test_chooses_a_path_or_says_why_not(void **state) {
    (void)state;
    Problem problem;
    problem_open(&problem, specs);
    Plan plan = problem.plan;
    Backend *backend = open_on(&problem, &plan);
    const bool portable = choose_kernels() == &portable_kernels;
    assert_string_equal(backend->path, portable ? "general" : "fused");
    assert_int_equal(strstr(backend->declined, "AVX2") != NULL, portable);
    assert_non_null(strstr(backend->device, choose_kernels()->name));
    assert_int_equal(walk_steps(backend, SPLIT_VALIDATE, problem.validation, &(StepResult){0}, 1),
                     STATUS_USAGE);
    backend->ops.close(backend);

    plan.path = "fastest";
    assert_int_equal(cpu_open(&backend, &plan), STATUS_USAGE);
    assert_non_null(strstr(error_message(), "fastest"));
    plan = problem.plan;
    plan.precision = PRECISION_TF32;
    assert_int_equal(cpu_open(&backend, &plan), STATUS_USAGE);
    assert_non_null(strstr(error_message(), "fp32"));
    assert_null(backend);
    plan.precision = PRECISION_BF16;
    plan.path = "general";
    assert_int_equal(cpu_open(&backend, &plan), STATUS_USAGE);
    assert_non_null(
        strstr(error_message(), choose_bf16_kernels() ? "fused" : "AVX512-BF16 or AMX"));
    problem_close(&problem);
}

/* Many workers cut a pass up quite differently. Two of the back ends also run at once. */
static void test_any_number_of_threads_gives_the_same_bits(void **state) {
    (void)state;
    Problem problem;
    problem_open(&problem, &(Case){"", {40, 400, 350, 9}, 1100, WITH_DROPOUT, 0});
    problem.steps[0].coefs = (Coefs){1e-3F, 0, 1};
    problem.plan.path = "fused";
    problem.plan.precision = precision;
    const int threads[] = {1, 48, 16, 3};
    Backend *backends[4];
    StepResult results[4][2] = {0};
    for (int i = 0; i < 4; i++) {
        problem.plan.threads = threads[i];
        backends[i] = open_on(&problem, &problem.plan);
    }
    for (int i = 0; i < 2; i++) (void)walk_steps(backends[i], 0, problem.steps, results[i], 2);
#pragma omp parallel for num_threads(2)
    for (int i = 2; i < 4; i++) (void)walk_steps(backends[i], 0, problem.steps, results[i], 2);
    for (int i = 0; i < 4; i++) {
        assert_true(results[i][1].norm > 0 && results[i][1].norm == results[0][1].norm);
        assert_true(results[i][1].loss == results[0][1].loss);
        backends[i]->ops.close(backends[i]);
    }
    problem_close(&problem);
}

/* The child has neither the workers nor the contents of the tile registers. */
static void test_a_fork_trains_on_to_the_same_bits(void **state) {
    (void)state;
    Problem problem;
    problem_open(&problem, specs);
    problem.plan.precision = precision;
    problem.plan.threads = 2;
    Backend *backend = open_on(&problem, &problem.plan);
    assert_non_null(strstr(backend->device, choose_bf16_kernels()->name));
    StepResult first = {0}, again = {0};
    assert_int_equal(walk_steps(backend, SPLIT_TRAIN, problem.steps, &first, 1), STATUS_OK);
    assert_int_equal(backend->ops.write(backend, 0, STATE_PARAMS, problem.start[STATE_PARAMS]), 0);
    const pid_t child = fork();
    if (child == 0)
        _exit(walk_steps(backend, SPLIT_TRAIN, problem.steps, &again, 1) ||
              again.norm != first.norm);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    backend->ops.close(backend);
    problem_close(&problem);
}

static void test_bf16_is_the_nearest_with_ties_to_even(void **state) {
    (void)state;
    const float cases[][2] = {
        {1 + 0x1p-8F, 1}, {1 + 0x3p-8F, 1 + 0x1p-6F}, {-1 - 0x1.01p-8F, -1 - 0x1p-7F},
        {2 - 0x1p-9F, 2}, {FLT_MAX, INFINITY},        {FLT_MIN / 2, 0},
        {NAN, NAN}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        float row[PAD] = {[5] = cases[i][0]}, ones[TILE_DEPTH][PAD] = {0};
        if (isnan(row[5])) memset(&row[5], 0xff, sizeof *row); /* rounding this up would wrap */
        for (int r = 0; r < TILE_DEPTH; r++) ones[r][5] = 1;
        Bf16Tile tile;
        const Factor down = {&tile, 1, true};
        const Block block = {0, PAD + 1, 0, PAD};
        choose_bf16_kernels()->round((Factor){0}, down, (Matrix){row, 0}, block);
        choose_bf16_kernels()->scale((Matrix){ones[0], PAD}, down, block);
        for (int r = 0; r < TILE_DEPTH; r++) {
            const float want = r < block.rows ? cases[i][1] : 0;
            assert_true(isnan(want) ? isnan(ones[r][5]) : ones[r][5] == want);
        }
    }
}

static void test_the_emulation_has_the_bits_of_avx512_bf16(void **state) {
    (void)state;
    assert_int_equal(setenv("MLPC_VECTORS", "avx512", 1), 0);
    if (!choose_bf16_kernels()) skip();
    Problem problem;
    problem_open(&problem, specs);
    problem.plan.precision = PRECISION_BF16;
    StepResult results[2] = {0};
    for (int i = 0; i < 2; i++) {
        assert_int_equal(setenv("MLPC_VECTORS", bf16_kinds[i], 1), 0);
        Backend *backend = open_on(&problem, &problem.plan);
        assert_int_equal(walk_steps(backend, SPLIT_TRAIN, problem.steps, &results[i], 1), 0);
        backend->ops.close(backend);
    }
    assert_true(results[0].norm > 0 && results[0].norm == results[1].norm);
    problem_close(&problem);
}

static void test_denormals_are_flushed_in_steps_alone(void **state) {
    (void)state;
#ifndef __x86_64__
    skip();
#endif
    Problem problem;
    problem_open(&problem, specs);
    problem.plan.dropout = dropout_of(0);
    Backend *backend = open_on(&problem, &problem.plan);
    const Layer *first = &problem.plan.net.layer[0];
    /* Padding has no gradient, so these moments only decay. */
    float *mean = problem.start[STATE_MEAN];
    mean[first->in] = FLT_MIN;
    assert_int_equal(backend->ops.write(backend, 0, STATE_MEAN, mean), STATUS_OK);
    assert_int_equal(walk_steps(backend, SPLIT_TRAIN, problem.steps, &(StepResult){0}, 1), 0);
    assert_int_equal(backend->ops.read(backend, 0, STATE_MEAN, mean), STATUS_OK);
    assert_int_not_equal(fpclassify(mean[first->in]), FP_SUBNORMAL);
    const volatile float smallest = FLT_MIN;
    assert_int_equal(fpclassify(smallest / 2), FP_SUBNORMAL);
    backend->ops.close(backend);
    problem_close(&problem);
}

static void test_scratch_is_poisoned_and_guarded(void **state) {
    (void)state;
    Problem problem;
    problem_open(&problem, specs);
    for (int after = 0; after < 2; after++) {
        Backend *backend = open_on(&problem, &problem.plan);
        float *slot = backend->ops.slot(backend, 0);
        assert_true(isnan(slot[0]));
        assert_int_equal(backend->ops.read(backend, 0, STATE_MEAN, problem.start[STATE_MEAN]), 0);
        *(after ? slot + slot_size(&problem.plan.net) : slot - 1) = 0;
        assert_int_not_equal(backend->ops.read(backend, 0, STATE_MEAN, problem.start[STATE_MEAN]),
                             0);
        assert_non_null(strstr(error_message(), after ? "guard after" : "guard before"));
        backend->ops.close(backend);
    }
    problem_close(&problem);
}

/* A buffer for each of these rows would take terabytes. */
static void test_memory_does_not_grow_with_the_batch(void **state) {
    (void)state;
    Plan plan = {
        .batch = 1 << 30, .micro_batch = 1 << 30, .slots = 1, .threads = 2, .path = "fused"};
    for (int width = 64; width <= 512; width *= 8) {
        Backend *backend = NULL;
        assert_int_equal(net_layout(&plan.net, (int[]){width, width, 4}, 2, ACTIVATION_GELU), 0);
        assert_int_equal(cpu_open(&backend, &plan), STATUS_OK);
        backend->ops.close(backend);
    }
}

static void test_refuses_more_than_the_machine_holds(void **state) {
    (void)state;
    Plan plan = {.batch = 1, .micro_batch = 1, .slots = 1 << 20, .threads = 1};
    Backend *backend = NULL;
    assert_int_equal(net_layout(&plan.net, (int[]){8192, 8192}, 1, ACTIVATION_GELU), 0);
    assert_int_equal(cpu_open(&backend, &plan), STATUS_MEMORY);
    assert_non_null(strstr(error_message(), "the machine has"));
}

int main(void) {
    const struct CMUnitTest for_each_kind[] = {
        cmocka_unit_test(test_trains_like_the_reference),
        cmocka_unit_test(test_gelu_is_as_exact_as_floats_allow),
        cmocka_unit_test(test_softmax_survives_huge_logits),
        cmocka_unit_test(test_predicts_like_the_reference),
        cmocka_unit_test(test_chooses_a_path_or_says_why_not),
    };
    const struct CMUnitTest for_each_bf16_kind[] = {
        cmocka_unit_test(test_bf16_is_the_nearest_with_ties_to_even),
        cmocka_unit_test(test_trains_like_the_reference),
        cmocka_unit_test(test_any_number_of_threads_gives_the_same_bits),
        cmocka_unit_test(test_a_fork_trains_on_to_the_same_bits),
    };
    const struct CMUnitTest once[] = {
        cmocka_unit_test(test_any_number_of_threads_gives_the_same_bits),
        cmocka_unit_test(test_denormals_are_flushed_in_steps_alone),
        cmocka_unit_test(test_scratch_is_poisoned_and_guarded),
        cmocka_unit_test(test_memory_does_not_grow_with_the_batch),
        cmocka_unit_test(test_refuses_more_than_the_machine_holds),
        cmocka_unit_test(test_the_emulation_has_the_bits_of_avx512_bf16),
    };
    if (setenv("MLPC_CHECK_MEMORY", "1", 1) != 0) return 1;
    int failures = cmocka_run_group_tests(once, NULL, NULL);
    for (size_t i = 0; i < sizeof vector_kinds / sizeof *vector_kinds; i++) {
        if (setenv("MLPC_VECTORS", vector_kinds[i], 1) != 0) return 1;
        printf("With %s vectors:\n", choose_kernels()->name);
        failures += cmocka_run_group_tests(for_each_kind, NULL, NULL);
    }
    precision = PRECISION_BF16;
    for (size_t i = 0; i < sizeof bf16_kinds / sizeof *bf16_kinds; i++) {
        if (setenv("MLPC_VECTORS", bf16_kinds[i], 1) != 0) return 1;
        if (!choose_bf16_kernels()) continue;
        printf("In bf16 with %s:\n", choose_bf16_kernels()->name);
        failures += cmocka_run_group_tests(for_each_bf16_kind, NULL, NULL);
    }
    return failures != 0;
}
