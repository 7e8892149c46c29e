/* Takes every case in problem.c through every check in trial.c, on every device, path and
 * precision, and on each card that a Hopper card can imitate. Words, as arguments or in
 * MLPC_TEST_ONLY, narrow that down:
 *
 *     test_backends cuda bf16 tiny mnist gradient    two cases and one check, on each GPU path
 *     test_backends sm_86 bf16                       one imitated card
 *     test_backends path:general quick               one path, on the cases that suit a sanitizer
 */
#include <stdlib.h>
#include <string.h>

#include "tests/unit.h"

#include "tests/cards.h"
#include "tests/gpu.h"
#include "tests/trial.h"

enum { DEVICES = 6, PRECISIONS = 3, MOST_PATHS = 16, MOST_CASES = 128, MOST_WORDS = 128 };

typedef struct {
    const char *name;
    OpenBackend open;
    const char *const *paths;
    int precisions; /* how many of them its general path must take */
    bool imitated;  /* its name is a value of MLPC_CARD */
    bool absent;
    bool reached[MOST_PATHS];
} Device;

static Device devices[DEVICES] = {{"cpu", cpu_open, cpu_paths, 1, .imitated = false},
                                  {"cuda", cuda_open, cuda_paths, PRECISIONS, .imitated = false},
                                  {"sm_75", cuda_open, cuda_paths, 1, .imitated = true},
                                  {"sm_80", cuda_open, cuda_paths, PRECISIONS, .imitated = true},
                                  {"sm_86", cuda_open, cuda_paths, PRECISIONS, .imitated = true},
                                  {"sm_120", cuda_open, cuda_paths, PRECISIONS, .imitated = true}};
static const char *const precisions[PRECISIONS] = {"fp32", "tf32", "bf16"};

/* A kind of name with no word given is not narrowed. */
typedef enum { KIND_DEVICE, KIND_PATH, KIND_PRECISION, KIND_CASE, KIND_CHECK, KINDS } Kind;
static const char *words[KINDS][MOST_WORDS + 1];

static bool wanted(Kind kind, const char *name) {
    for (const char **word = words[kind]; *word; word++)
        if (strcmp(*word, name) == 0) return true;
    return !words[kind][0];
}

static bool note(const char *word, Kind kind, const char *name) {
    if (strcmp(word, name) != 0) return false;
    int count = 0;
    while (words[kind][count]) count++;
    if (count < MOST_WORDS) words[kind][count] = name;
    return true;
}

/* Enough so for an emulator. */
static bool is_small(const Case *spec) {
    double weights = 0;
    for (const int *width = spec->widths; width[1]; width++) weights += (double)width[0] * width[1];
    return weights * spec->batch < 2e6;
}

static bool note_word(const char *word) {
    const char *path_word = strncmp(word, "path:", 5) == 0 ? word + 5 : "";
    bool known = false;
    for (const Case *spec = problem_cases; spec->name; spec++) {
        const bool among = (strcmp(word, "quick") == 0 && (spec->flags & QUICK)) ||
                           (strcmp(word, "small") == 0 && is_small(spec));
        known |= note(among ? spec->name : word, KIND_CASE, spec->name);
    }
    for (const TrialCheck *check = trial_checks; check->name; check++)
        known |= note(word, KIND_CHECK, check->name);
    for (int i = 0; i < PRECISIONS; i++) known |= note(word, KIND_PRECISION, precisions[i]);
    for (const Device *device = devices; device < devices + DEVICES; device++) {
        known |= note(word, KIND_DEVICE, device->name);
        for (const char *const *path = device->paths; *path; path++)
            known |= note(path_word, KIND_PATH, *path);
    }
    if (!known) printf("\"%s\" is no device, path:NAME, precision, case or check\n", word);
    return known;
}

static bool path_wanted(const Device *device, int path) {
    return !device->absent && wanted(KIND_DEVICE, device->name) &&
           wanted(KIND_PATH, device->paths[path]);
}

/* Returns whether the path takes the plan. */
static bool probe(const Trial *trial, bool must) {
    Backend *backend = NULL;
    const Status status = trial->open(&backend, &trial->plan);
    if (status == STATUS_USAGE && !must) {
        printf("SKIP %s: %s\n", trial->verdict->subject, error_message());
    } else if (status != STATUS_OK) {
        verdict_fail(trial->verdict, "open: %s", error_message());
    } else {
        if (strcmp(backend->path, trial->plan.path) != 0)
            verdict_fail(trial->verdict, "opened the path %s", backend->path);
        backend->ops.close(backend);
    }
    return status == STATUS_OK;
}

static int trials_run;

/* Returns the number of failures. */
static int try_path(Problem *problem, Device *device, int path, Precision precision) {
    char subject[96];
    (void)snprintf(subject, sizeof subject, "%s %s path:%s %s", problem->spec->name, device->name,
                   device->paths[path], precisions[precision]);
    Verdict verdict = {.log = stdout};
    memcpy(verdict.subject, subject, sizeof subject);
    Trial trial = {problem, device->open, problem->plan, &verdict};
    trial.plan.path = device->paths[path];
    trial.plan.precision = precision;
    const bool general = strcmp(trial.plan.path, "general") == 0;
    /* The general path's kernels are the same on every card, so one precision is enough. */
    if (device->imitated && general && (int)precision != device->precisions - 1) return 0;
    if (!probe(&trial, general && (int)precision < device->precisions)) {
        device->reached[path] |= card_lacks_path();
        return verdict.failures;
    }

    device->reached[path] = true;
    trials_run++;
    problem_solve(problem);
    trial.plan.rule = problem->plan.rule;
    for (const TrialCheck *check = trial_checks; check->name; check++) {
        /* After a wrong gradient, the check of whole steps would only repeat it thrice over. */
        const bool moot = verdict.failures && strcmp(check->name, "steps") == 0;
        (void)snprintf(verdict.subject, sizeof verdict.subject, "%s %s", subject, check->name);
        if (wanted(KIND_CHECK, check->name) && !moot) check->run(&trial);
    }
    if (!verdict.failures)
        printf("ok   %s: at most %.2f of a bound (%s)\n", subject, verdict.closest,
               verdict.closest_name);
    return verdict.failures;
}

static void test_case(void **state) {
    Problem problem;
    problem_open(&problem, *state);
    int failures = 0;
    for (Device *device = devices; device < devices + DEVICES; device++) {
        const bool imitates = device->imitated && !device->absent;
        if (imitates) setenv("MLPC_CARD", device->name, 1);
        for (int path = 0; device->paths[path]; path++)
            for (int precision = 0; precision < PRECISIONS; precision++)
                if (path_wanted(device, path) && wanted(KIND_PRECISION, precisions[precision]))
                    failures += try_path(&problem, device, path, precision);
        if (imitates) unsetenv("MLPC_CARD");
    }
    problem_close(&problem);
    assert_int_equal(failures, 0);
}

static void test_finds_the_gpu(void **state) {
    (void)state;
    bool any = false;
    for (Device *gpu = devices + 1; gpu < devices + DEVICES; gpu++) {
        any |= wanted(KIND_DEVICE, gpu->name);
        gpu->absent = true; /* need_gpu does not return without one */
    }
    if (!any) skip();
    need_gpu();
    const bool imitates = gpu_can_imitate();
    for (Device *gpu = devices + 1; gpu < devices + DEVICES; gpu++)
        gpu->absent = gpu->imitated && !imitates;
    if (!gpu_takes(problem_cases, "general", PRECISION_BF16)) devices[1].precisions = 1;
}

static void test_reached_every_path(void **state) {
    (void)state;
    assert_true(trials_run > 0);
    if (words[KIND_CASE][0] || words[KIND_PRECISION][0]) return;
    int missed = 0;
    for (const Device *device = devices; device < devices + DEVICES; device++)
        for (int path = 0; device->paths[path]; path++) {
            if (device->reached[path] || !path_wanted(device, path)) continue;
            printf("FAIL %s path:%s: no case reached it\n", device->name, device->paths[path]);
            missed++;
        }
    assert_int_equal(missed, 0);
}

static bool note_words(int count, char **arguments) {
    bool known = true;
    for (int i = 1; i < count; i++) known &= note_word(arguments[i]);
    const char *variable = getenv("MLPC_TEST_ONLY");
    char only[1024];
    (void)snprintf(only, sizeof only, "%s", variable ? variable : "");
    for (char *word = strtok(only, " ,"); word; word = strtok(NULL, " ,")) known &= note_word(word);
    return known;
}

int main(int argc, char **argv) {
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    if (!note_words(argc, argv) || setenv("MLPC_CHECK_MEMORY", "1", 0) != 0) return 2;
    struct CMUnitTest tests[MOST_CASES + 2] = {cmocka_unit_test(test_finds_the_gpu)};
    size_t count = 1;
    for (const Case *spec = problem_cases; spec->name; spec++) {
        if (count > MOST_CASES) abort();
        if (wanted(KIND_CASE, spec->name))
            tests[count++] = (struct CMUnitTest){
                .name = spec->name, .test_func = test_case, .initial_state = (void *)spec};
    }
    tests[count++] = (struct CMUnitTest)cmocka_unit_test(test_reached_every_path);
    return _cmocka_run_group_tests("back ends", tests, count, NULL, NULL) != 0;
}
