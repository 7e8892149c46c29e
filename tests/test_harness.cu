// The checker is checked: kernels with one planted fault each must fail, and get no time.
#include <unistd.h>

#include "dev/harness/harness.cuh"

extern "C" {
#include "tests/unit.h"
}

#include "tests/gpu.h"

static void assert_has(const std::string &whole, const char *part) {
    if (whole.find(part) == std::string::npos)
        print_error("no \"%s\" in: %s\n", part, whole.c_str());
    assert_true(whole.find(part) != std::string::npos);
}

struct Doubling {
    float *out;
    const float *in;
    size_t n;
};

static Doubling prepare(Bench &bench, size_t n) {
    const float *in = bench.input<float>(n, Uniform{1, 1, 2});
    const auto twice = [=] __device__(size_t i) { return Expected{2.0 * in[i]}; };
    bench.shape = text("%zu values", n);
    bench.bytes = 8.0 * n;
    bench.tolerance = 1e-5;
    return {bench.output<float>("out", n, twice), in, n};
}

enum Fault {
    NO_FAULT,
    WRITES_NAN,
    SKIPS_ONE,
    WRITES_NOTHING,
    WRITES_AFTER,
    WRITES_BEFORE,
    COPIES_ONE_TOO_MANY,
    CHANGES_INPUT,
    SLIGHTLY_OFF,
    ONLY_WHEN_LARGE,
    STRAYS_WHEN_TIMED,
    JITTERS,
    FOLLOWS_BLOCK,
    CRASHES
};

template <Fault FAULT>
__global__ void doubling_kernel(Doubling d, bool timed, int call) {
    const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= d.n || FAULT == WRITES_NOTHING || (FAULT == SKIPS_ONE && i == 500)) return;
    d.out[i] = 2 * d.in[i];
    if (i != d.n - 1) return;
    if (FAULT == WRITES_NAN) d.out[i] = NAN;
    if (FAULT == WRITES_AFTER || (FAULT == STRAYS_WHEN_TIMED && timed)) d.out[d.n] = 0;
    if (FAULT == WRITES_BEFORE) d.out[-1] = 0;
    if (FAULT == COPIES_ONE_TOO_MANY) d.out[d.n] = d.in[d.n];
    if (FAULT == CHANGES_INPUT) const_cast<float *>(d.in)[i] = 0;
    if (FAULT == SLIGHTLY_OFF || (FAULT == ONLY_WHEN_LARGE && d.n > 2000)) d.out[i] += 2e-5F;
    if (FAULT == JITTERS) d.out[i] += 1e-6F * (call % 2);
    if (FAULT == FOLLOWS_BLOCK) d.out[i] += 1e-6F * (blockDim.x == 128);
    if (FAULT == CRASHES) __trap();
}

template <Fault FAULT>
static void doubling(const Doubling &d, int block) {
    static int calls;
    doubling_kernel<FAULT><<<ceil_div(d.n, block), block>>>(d, !being_checked(), calls++);
}

static Results try_out(std::vector<Variant<Doubling>> variants, int only = 0) {
    const Ceiling fixed = {"a constant", false, [] { return 1000.0; }};
    return climb(ladder("doubling", prepare, {1001, 100'003}, variants, fixed), {"test", "", only});
}

// A sound kernel on each side shows that the fault is neither hidden by nor blamed on another.
static void expect_failure(Variant<Doubling> faulty, const char *why) {
    need_gpu();
    const Results results =
        try_out({{"before", doubling<NO_FAULT>}, faulty, {"after", doubling<NO_FAULT>}});
    assert_int_equal(results.variants[1].outcome, FAILED);
    assert_has(results.variants[1].why, why);
    assert_false(results.variants[1].timed());
    for (int sound : {0, 2}) {
        assert_int_equal(results.variants[sound].outcome, PASSED);
        assert_true(results.variants[sound].timed() && results.variants[sound].cold.seconds > 0);
    }
}

static void test_wrong_values_fail(void **) {
    expect_failure({"", doubling<WRITES_NAN>}, "out[1000] is nan");
    expect_failure({"", doubling<SLIGHTLY_OFF>}, "1 of 1001 wrong");
    expect_failure({"", doubling<ONLY_WHEN_LARGE>}, "out[100002]");
}

static void test_unwritten_values_fail(void **) {
    expect_failure({"", doubling<SKIPS_ONE>}, "out[500]");
    expect_failure({"", doubling<WRITES_NOTHING>}, "1001 of 1001 wrong");
}

static void test_stray_writes_fail(void **) {
    expect_failure({"", doubling<WRITES_AFTER>}, "past the end of out");
    expect_failure({"", doubling<WRITES_BEFORE>}, "before the start of out");
    expect_failure({"", doubling<COPIES_ONE_TOO_MANY>}, "past the end of out");
    expect_failure({"", doubling<STRAYS_WHEN_TIMED>}, "past the end of out");
    expect_failure({"", doubling<CHANGES_INPUT>}, "changed an input");
}

static void test_refused_launch_fails(void **) {
    expect_failure({"", doubling<NO_FAULT>, {OURS, "block", {256, 2048}}}, "block 2048");
}

static void test_bits_are_compared(void **) {
    need_gpu();
    const Results results = try_out({{"", doubling<NO_FAULT>, BLOCK_SIZES},
                                     {"", doubling<FOLLOWS_BLOCK>, BLOCK_SIZES},
                                     {"", doubling<JITTERS>}});
    for (const Result &result : results.variants) assert_int_equal(result.outcome, PASSED);
    assert_int_equal(results.variants[0].bits, BITS_SAME);
    assert_int_equal(results.variants[0].sweep.size(), BLOCK_SIZES.settings.size());
    assert_int_equal(results.variants[1].bits, BITS_BY_SETTING);
    assert_int_equal(results.variants[2].bits, BITS_VARY);
}

static void test_one_variant_keeps_its_ratio(void **) {
    need_gpu();
    const Results results = try_out({{"wrong", doubling<WRITES_NAN>},
                                     {"rough", doubling<SLIGHTLY_OFF>, FIXED, 1e-4},
                                     {"library", doubling<NO_FAULT>, LIBRARY}},
                                    2);
    assert_int_equal(results.variants.size(), 1);
    assert_int_equal(results.variants[0].outcome, PASSED);
    assert_true(fabs(results.variants[0].error - 2e-5) < 1e-6);
    assert_string_equal(results.yardstick.c_str(), "library");
    assert_true(results.yardstick_rate > 0);
}

// Last, because the trap ends the process's use of the GPU.
static void test_crash_is_blamed_on_its_variant(void **) {
    need_gpu();
    const Results results = try_out({{"", doubling<CRASHES>}, {"", doubling<NO_FAULT>}});
    assert_int_equal(results.variants[0].outcome, FAILED);
    assert_int_equal(results.variants[1].outcome, SKIPPED);
}

static void test_only_rounding_is_forgiven(void **) {
    for (ElementType number : {ElementType::FP64, ElementType::FP32, ElementType::FP16,
                               ElementType::BF16, ElementType::INT32}) {
        assert_true(error_of(number, 0, {0, 0}) == 0);
        assert_true(error_of(number, 3, {3}) == 0);
        for (double stray : {NAN, INFINITY, -INFINITY}) {
            assert_true(error_of(number, stray, {1}) == INFINITY);
            assert_true(error_of(number, 1, {stray}) == INFINITY);
        }
    }
    assert_true(error_of(ElementType::BF16, 1, {1 + 0x1p-8}) == 0);
    assert_true(error_of(ElementType::BF16, 1, {1 + 0x1p-7, 4}) == 0x1p-10);
    assert_true(error_of(ElementType::FP16, 0, {0x1p-24}) == 0x1p-25);
    assert_true(error_of(ElementType::FP32, 1, {1 + 0x1p-23}) == 0x1p-24);
    assert_true(error_of(ElementType::INT32, 1 << 30, {(1 << 30) + 1}) == 1);
}

static void test_median_and_spread_ignore_an_outlier(void **) {
    const TimeSummary timing = summarise({5, 400, 3, 1, 4});
    assert_true(timing.seconds == 4 && timing.spread == 0.5);
    assert_true(summarise({2}).seconds == 2 && summarise({1, 2}).seconds == 1.5);
}

static Findings made_up_findings() {
    Results results = {"title", "shape", "", "GB/s", "a copy", 4000, "library", 500};
    results.variants = {{1, "a<b & \"c\""}, {2, "broken", OURS, FAILED, "it broke"}};
    Result &good = results.variants[0];
    good.shape = "shape", good.work = 2, good.hot = {1e-3, 0.01}, good.cold = {2e-3, 0.02};
    return {"experiment", "card", {results}};
}

static void test_json_has_no_time_for_a_failure(void **) {
    json_t *json = to_json(made_up_findings()), *failed;
    const char *name;
    double rate, cold_us, share, ratio;
    assert_int_equal(json_unpack(json, "{s[{s[{ss s{sf} s{sf} sf sf} o]}]}", "ladders", "variants",
                                 "name", &name, "hot", "rate", &rate, "cold", "us", &cold_us,
                                 "share_of_ceiling", &share, "ratio", &ratio, &failed),
                     0);
    assert_string_equal(name, "a<b & \"c\"");
    assert_true(rate == 2000 && cold_us == 2000 && share == 0.5 && ratio == 4);
    assert_string_equal(json_string_value(json_object_get(failed, "why")), "it broke");
    assert_null(json_object_get(failed, "hot"));
    json_decref(json);
}

static void test_table_and_chart(void **) {
    char table[1024] = {};
    FILE *file = fmemopen(table, sizeof table - 1, "w");
    print_table(file, made_up_findings().ladders[0]);
    fclose(file);
    assert_has(table, "2000   50.0%     4.00x\n");
    assert_has(table, "FAIL: it broke\n");
    const std::string chart = bar_chart(made_up_findings());
    for (const char *part : {"a&#60;b &#38; \"c\"", ">2000 GB/s<", ">failed<"})
        assert_has(chart, part);
}

// Runs a whole experiment, with its stdout and stderr in one file.
static void expect_exit(int code, const char *said, std::vector<std::string> words,
                        Variant<Doubling> variant = {"sound", doubling<NO_FAULT>}) {
    words.insert(words.begin(), "test");
    std::vector<char *> argv;
    for (std::string &word : words) argv.push_back(word.data());
    FILE *file = tmpfile();
    assert_non_null(file);
    const int out = dup(STDOUT_FILENO), err = dup(STDERR_FILENO);
    fflush(stdout), dup2(fileno(file), STDOUT_FILENO), dup2(fileno(file), STDERR_FILENO);
    const int got =
        run_experiment(argv.size(), argv.data(), {ladder("doubling", prepare, {1001}, {variant})});
    fflush(stdout), dup2(out, STDOUT_FILENO), dup2(err, STDERR_FILENO), close(out), close(err);

    std::string output(4096, 0);
    rewind(file);
    output.resize(fread(output.data(), 1, output.size(), file));
    fclose(file);
    assert_has(output, said);
    assert_int_equal(got, code);
}

static void test_exit_codes(void **) {
    expect_exit(2, "1 sound", {"2"});
    expect_exit(2, "no such variant", {"halving"});
    if (cuda_device_count() == 0) return expect_exit(1, "needs a GPU", {});
    expect_exit(0, "1 sound", {"--check", "1", "doubling"});
    expect_exit(1, "FAIL: out[1000]", {"--check"}, {"", doubling<WRITES_NAN>});
    expect_exit(1, "SKIP: never", {"--check"},
                {"", [](const Doubling &, int) { decline("never"); }});
}

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(test_only_rounding_is_forgiven),
        cmocka_unit_test(test_median_and_spread_ignore_an_outlier),
        cmocka_unit_test(test_json_has_no_time_for_a_failure),
        cmocka_unit_test(test_table_and_chart),
        cmocka_unit_test(test_exit_codes),
        cmocka_unit_test(test_wrong_values_fail),
        cmocka_unit_test(test_unwritten_values_fail),
        cmocka_unit_test(test_stray_writes_fail),
        cmocka_unit_test(test_refused_launch_fails),
        cmocka_unit_test(test_bits_are_compared),
        cmocka_unit_test(test_one_variant_keeps_its_ratio),
        cmocka_unit_test(test_crash_is_blamed_on_its_variant),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr) != 0;
}
