// Whole steps on a clique whose ranks are streams of one GPU.
#include <initializer_list>

#include "tests/stream_ranks.cuh"

extern "C" {
#include "comm/cuda/gpu.h"
#include "tests/problem.h"
#include "tests/unit.h"
}

#include "tests/gpu.h"

constexpr int STEPS = 43, FIRST_CALL = 38; // which takes every size of graph

static void expect_ok(Status status) {
    if (status) printf("%s\n", error_message());
    assert_int_equal(status, STATUS_OK);
}

// Steps with dropout, clipping and short batches, of which some are skipped for a NaN.
struct Steps {
    Problem problem;
    Rows rows;
    Step steps[STEPS];

    Steps(const Case &spec, const char *path, Precision precision) {
        problem_open(&problem, &spec);
        problem.plan.path = path, problem.plan.precision = precision;
        problem.plan.rule.clip = 0.05F;
        problem.source[SPLIT_TRAIN].bad_row = 0, problem.source[SPLIT_TRAIN].bad_value = NAN;
        rows = synthetic_rows(&problem.source[SPLIT_TRAIN]);
        for (int i = 0; i < STEPS; i++)
            steps[i] = problem.steps[i % PROBLEM_STEPS], steps[i].coefs = {1e-3F, 1e-4F, 1};
        for (size_t i = 0; i < problem.plan.net.size; i++)
            problem.start[STATE_SQUARE][i] = random_unit(3, i) / 1024;
    }
    ~Steps() { problem_close(&problem); }
};

struct Trained {
    StepResult results[STEPS] = {};
    float *state = nullptr; // [STATES, size]
    size_t size = 0;

    Status train(const Steps &given, Backend *backend, Reducer *reducer) {
        size = backend->plan.net.size;
        state = static_cast<float *>(reference_zeros(STATES * size, sizeof(float)));
        for (int i = 0; i < STATES; i++)
            TRY(backend->ops.write(backend, 0, State(i), given.problem.start[i]));
        for (int first = 0, n = FIRST_CALL; first < STEPS; first += n, n = STEPS - first) {
            const Step *steps = given.steps + first;
            TRY(reducer ? walk_shared_steps(reducer, SPLIT_TRAIN, steps, results + first, n)
                        : walk_steps(backend, SPLIT_TRAIN, steps, results + first, n));
        }
        for (int i = 0; i < STATES; i++)
            TRY(backend->ops.read(backend, 0, State(i), state + i * size));
        return STATUS_OK;
    }
    // Returns how many micro-batches could go side by side.
    int train_alone(const Steps &given, bool in_turn) {
        Backend *backend = nullptr;
        const Status status = cuda_open(&backend, &given.problem.plan);
        if (status == STATUS_USAGE && strstr(error_message(), "H100")) skip();
        expect_ok(status);
        const int most = 1 + backend->most_beside;
        if (in_turn) backend->most_beside = 0;
        expect_ok(backend->ops.attach(backend, SPLIT_TRAIN, &given.rows));
        expect_ok(train(given, backend, nullptr));
        backend->ops.close(backend);
        return most;
    }
    // Prints what differs.
    bool equals(const Trained &want, const char *name, int ranks) const {
        int step = 0;
        for (; step < STEPS; step++) {
            const StepResult &a = results[step], &b = want.results[step];
            if (norm_is_finite(b.norm) ? a.norm != b.norm || a.loss != b.loss
                                       : norm_is_finite(a.norm))
                break;
        }
        size_t wrong = 0;
        for (size_t i = 0; i < STATES * size; i++) wrong += state[i] != want.state[i];
        if (step < STEPS)
            printf("%s on %d: step %d has norm %.17g and loss %.9g, not %.17g and %.9g\n", name,
                   ranks, step, results[step].norm, results[step].loss, want.results[step].norm,
                   want.results[step].loss);
        if (wrong) printf("%s on %d: %zu values of the state differ\n", name, ranks, wrong);
        return step == STEPS && !wrong;
    }
    ~Trained() { free(state); }
};

enum Gate { GATED, UNGATED };

static void expect_equal_bits(const Case &spec, const char *path, bool side_by_side,
                              Precision precision = PRECISION_BF16, Gate gate = GATED) {
    const Steps given(spec, path, precision);
    Trained in_turn, beside;
    assert_int_equal(in_turn.train_alone(given, true) > 1, side_by_side);
    int taken = 0;
    for (const StepResult &result : in_turn.results) taken += norm_is_finite(result.norm);
    assert_in_range(taken, STEPS / 3, STEPS - 1);
    beside.train_alone(given, false);
    int wrong = !beside.equals(in_turn, spec.name, 1);
    for (int count : {2, 3, 4, 8}) {
        StreamRanks ranks(count);
        Trained shared[TEST_RANKS];
        expect_ok(ranks.open(given.problem.plan, given.rows, 5));
        expect_ok(ranks.each([&](StreamRanks::Rank &own) {
            if (gate == UNGATED) static_cast<Gpu *>(own.reducer->own)->gated = false;
            return shared[own.number].train(given, own.backend, own.reducer);
        }));
        for (int r = 0; r < count && !wrong; r++)
            wrong += !shared[r].equals(in_turn, spec.name, count);
    }
    assert_int_equal(wrong, 0);
}

static void test_equal_bits_on_layers(void **) {
    need_gpu();
    const Case cases[] = {
        {"strips", {784, 256, 128, 10}, 256, REGULARISED, 64},
        {"strips alone", {20, 48, 40, 5}, 5000, WITH_MSE | WITH_SGD, 64},
        {"above GEMMs", {128, 512, 512, 512, 16}, 850, WITH_DROPOUT, 128},
        {"split-K", {4000, 20, 4100, 3}, 320, REGULARISED, 64},
        {"loss kernel", {20, 30, 4500}, 300, REGULARISED, 64},
        {"loss GEMM", {20, 290}, 7000, WITH_MSE, 2368},
        {"gathered", {1030, 2}, 9000, WITH_MSE, 4160},
        {"long chunks", {300, 1536, 1280, 20}, 384, WITH_BIAS_DECAY, 128},
    };
    for (const Case &spec : cases) expect_equal_bits(spec, "layers", true);
    expect_equal_bits({"ragged", {300, 400, 200, 150}, 200, WITH_DROPOUT, 72}, "layers", false);
}

static void test_equal_bits_on_rows(void **) {
    need_gpu();
    expect_equal_bits({"tiny", {32, 64, 64, 16}, 700, REGULARISED, 128}, "rows", true);
    expect_equal_bits({"segments", {32, 128, 128, 128, 128, 4}, 4000, WITH_MSE, 1024}, "rows",
                      true);
    expect_equal_bits({"one chunk", {3, 9, 1}, 100, WITH_MSE, 16}, "rows", false);
}

static void test_equal_bits_on_general(void **) {
    need_gpu();
    expect_equal_bits({"fp32", {50, 128, 96, 10}, 500, REGULARISED, 64}, "general", false,
                      PRECISION_FP32);
}

// Ranks with a card each have no gate. These nets need none on one card either, as all ranks'
// blocks fit on it at once. Most counts of ranks leave some without a micro-batch, and the last net
// leaves some without a slice.
static void test_equal_bits_without_the_gate(void **) {
    need_gpu();
    expect_equal_bits({"layers", {40, 64, 48, 10}, 192, REGULARISED, 64}, "layers", true,
                      PRECISION_BF16, UNGATED);
    expect_equal_bits({"rows", {32, 64, 64, 16}, 700, REGULARISED, 128}, "rows", true,
                      PRECISION_BF16, UNGATED);
    expect_equal_bits({"fp32", {50, 64, 10}, 100, REGULARISED, 64}, "general", false,
                      PRECISION_FP32, UNGATED);
    expect_equal_bits({"one chunk", {3, 9, 1}, 100, WITH_MSE, 16}, "rows", false, PRECISION_BF16,
                      UNGATED);
}

static void expect_missing_rank_named(Gate gate) {
    const Steps given({"missing", {32, 64, 16}, 192, 0, 64}, nullptr, PRECISION_BF16);
    Trained alone, shared[2];
    alone.train_alone(given, true);
    StreamRanks ranks(3);
    expect_ok(ranks.open(given.problem.plan, given.rows, 1));
    const Status status = ranks.each([&](StreamRanks::Rank &own) {
        if (gate == UNGATED) static_cast<Gpu *>(own.reducer->own)->gated = false;
        return own.number == 2 ? ranks_meet(&own.ranks)
                               : shared[own.number].train(given, own.backend, own.reducer);
    });
    assert_int_equal(status, STATUS_DEVICE);
    assert_string_equal(error_message(), "rank 2 missed a barrier");
}

static void test_clique_names_a_missing_rank(void **) {
    need_gpu();
    for (Gate gate : {GATED, UNGATED}) expect_missing_rank_named(gate);
}

int main(int argc, char **argv) {
    setenv("MLPC_CHECK_MEMORY", "1", 0);
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1); // a queue for each stream
    const CMUnitTest tests[] = {
        cmocka_unit_test(test_equal_bits_on_layers),
        cmocka_unit_test(test_equal_bits_on_rows),
        cmocka_unit_test(test_equal_bits_on_general),
        cmocka_unit_test(test_equal_bits_without_the_gate),
        cmocka_unit_test(test_clique_names_a_missing_rank),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
