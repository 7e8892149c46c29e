/* The trainer on back ends of several seats, with no GPU. The linker sends its calls of cuda_open
 * to a mock, whose seats are CPU back ends, so every result must be the CPU's to the bit.
 *
 * Given the argument "time", this prints the host's cost of a step instead: the mock does nothing.
 */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "model/walk.h"
#include "optim/optim.h"
#include "tests/library.h"
#include "tests/shell.h"

static struct {
    int seats; /* the most in a back end */
    int room;  /* how many back ends fit in its memory; 0 is any number */
    bool idle; /* steps take no time, and their losses fall */
    atomic_int open, broken_rules, validations, largest_group;
} mock;

typedef struct {
    Backend backend;
    Backend *seat[MAX_SEATS];
    float loss;
} Mock;

static Backend *inner(Backend *backend, int seat) { return ((Mock *)backend)->seat[seat]; }

static void mock_close(Backend *backend) {
    for (int seat = 0; seat < backend->seats && inner(backend, seat); seat++)
        inner(backend, seat)->ops.close(inner(backend, seat));
    free(backend);
    mock.open--;
}

static Status mock_write(Backend *backend, int seat, State state, const float *from) {
    return inner(backend, seat)->ops.write(inner(backend, seat), 0, state, from);
}

static Status mock_read(Backend *backend, int seat, State state, float *to) {
    return inner(backend, seat)->ops.read(inner(backend, seat), 0, state, to);
}

static Status mock_keep(Backend *backend, const bool *marked) {
    for (int seat = 0; seat < backend->seats && !mock.idle; seat++)
        TRY(inner(backend, seat)->ops.keep(inner(backend, seat), &marked[seat]));
    return STATUS_OK;
}

static Status mock_assign(Backend *backend, int seat, const SeatPlan *plan) {
    mock.broken_rules += backend->plan.own_targets != (plan->rows != NULL);
    return inner(backend, seat)->ops.assign(inner(backend, seat), 0, plan);
}

static Status mock_attach(Backend *backend, Split split, const Rows *rows) {
    for (int seat = 0; seat < backend->seats; seat++)
        TRY(inner(backend, seat)->ops.attach(inner(backend, seat), split, rows));
    return STATUS_OK;
}

static Status mock_run(Backend *backend, Split split, const Step *steps, StepResult *results, int n,
                       StepBody body, void *context) {
    (void)body, (void)context;
    const int records = n * backend->seats;
    const int most_rows = split == SPLIT_TRAIN ? backend->plan.batch : backend->plan.micro_batch;
    mock.broken_rules += n < 1 || n > MAX_RUN_STEPS || records > MAX_RUN_RECORDS;
    mock.validations += split == SPLIT_VALIDATE;
    if (mock.idle) {
        const StepResult result = {.norm = 1, .loss = 1 / ++((Mock *)backend)->loss};
        for (int i = 0; i < records; i++) results[i] = result;
        return STATUS_OK;
    }
    for (int i = 0; i < records; i++) {
        mock.broken_rules += steps[i].rows < 0 || steps[i].rows > most_rows;
        results[i] = (StepResult){NAN, NAN, NAN}; /* an idle step has none */
        TRY(walk_steps(inner(backend, i % backend->seats), split, &steps[i], &results[i], 1));
    }
    return STATUS_OK;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
int __wrap_cuda_device_count(void) { return 1; }
Status __wrap_cuda_check_gpu(int gpu) { return gpu ? STATUS_DEVICE : STATUS_OK; }

Status __wrap_cuda_open(Backend **backend, const Plan *plan) {
    *backend = NULL;
    Mock *own = ++mock.open > mock.room && mock.room ? NULL : calloc(1, sizeof *own);
    if (!own) {
        mock.open--;
        return fail(STATUS_MEMORY, "the mock is full");
    }
    if (plan->members > mock.largest_group) mock.largest_group = plan->members;
    own->backend = (Backend){.ops = {mock_close, mock_write, mock_read, mock_keep, mock_assign,
                                     mock_attach, .run = mock_run},
                             .plan = *plan,
                             .seats = max_int(1, min_int(plan->members, mock.seats)),
                             .device = "mock",
                             .path = "seats"};
    Plan each = *plan;
    each.precision = PRECISION_FP32;
    each.threads = 1;
    for (int seat = 0; seat < own->backend.seats; seat++) {
        const Status status = cpu_open(&own->seat[seat], &each);
        if (status) mock_close(&own->backend);
        TRY(status);
    }
    *backend = &own->backend;
    return STATUS_OK;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void use_mock(int seats, int room) {
    assert_int_equal(mock.open, 0);
    assert_int_equal(mock.broken_rules, 0);
    mock.seats = seats;
    mock.room = room;
    mock.validations = mock.largest_group = 0;
}

/* Trains until `callback` stops the run, and returns whether it has finished. */
static bool train(const char *recipe, const char *more, mlpc_callback callback) {
    char words[512];
    snprintf(words, sizeof words, "precision fp32 %s %s", recipe, more);
    mlpc_settings *settings = settings_of(words);
    mlpc_run *run = NULL;
    OK(mlpc_run_open(&run, NULL, NULL, settings));
    OK(mlpc_train(run, callback, NULL));
    const bool finished = mlpc_run_progress(run).finished;
    mlpc_run_free(run);
    mlpc_settings_free(settings);
    return finished;
}

/* The last checkpoint has every member's weights, and ends in them. */
static void assert_same_as_on_the_cpu(void) {
    succeed("cmp cpu/model.safetensors run/model.safetensors && for d in cpu run; do"
            " sort $d/metrics.jsonl > $d.lines; f=$d/checkpoint.safetensors;"
            " tail -c +$((9 + $(od -An -tu8 -N8 $f))) $f > $d.weights; done &&"
            " test -s cpu.weights && cmp cpu.lines run.lines && cmp cpu.weights run.weights &&"
            " rm -r run");
}

/* Members end in the middle of an epoch, run out of patience and diverge at different times. 193
 * rows make folds of 65, 64 and 64, of which two leave a row over after four batches. */
static const char *const recipes[] = {
    "data t.csv target level ignore side folds 3 val-split 0 keep loss batch 32 micro-batch 20 "
    "log-every 1 patience 2"
    " sweep lr=0.2,1e12,0.002 sweep steps=21,60 sweep dropout=0,0.3",
    "data t.csv target side ignore level members 2 batch 48 log-every 2 epochs 6"
    " sweep optimizer=adamw,sgd sweep activation=gelu,relu sweep clip=0,0.1 sweep bins=0,3",
    "data t.csv target side weight b ignore level class-weights balanced folds 4 members 2 epochs 3"
    " batch 50 sweep betas=0.5,0.9/0.9,0.999 sweep label-smoothing=0,0.2",
    "data t.csv target level ignore side val-split 0 members 7 steps 40 batch 64",
};
enum { RECIPES = sizeof recipes / sizeof *recipes };

static void test_seats_change_no_bit(void **state) {
    (void)state;
    write_table("t.csv", 193);
    for (int r = 0; r < RECIPES; r++) {
        train(recipes[r], "out cpu overwrite yes threads 1", NULL);
        static const int seats[] = {1, 2, 5, MAX_SEATS};
        for (size_t i = 0; i < sizeof seats / sizeof *seats; i++) {
            use_mock(seats[i], 0);
            train(recipes[r], "out run device cuda threads 3", NULL);
            assert_same_as_on_the_cpu();
        }
    }
    assert_int_equal(mock.largest_group, 7);
    use_mock(0, 0);
}

static bool stop(const mlpc_progress *progress, void *context) {
    (void)progress, (void)context;
    return false;
}

static void test_a_resume_may_have_other_seats(void **state) {
    (void)state;
    write_table("t.csv", 193);
    for (int r = 0; r < 2; r++) {
        train(recipes[r], "out cpu overwrite yes", NULL);
        use_mock(7, 0);
        bool finished = train(recipes[r], "out run device cuda checkpoint-every 7", stop);
        int resumes = 0;
        for (; !finished; resumes++) {
            use_mock(3 + resumes * 5 % 17, 0);
            finished = train("resume run", "device cuda threads 2", stop);
        }
        assert_true(resumes >= 3);
        assert_same_as_on_the_cpu();
    }
}

static void test_members_take_turns_in_too_little_memory(void **state) {
    (void)state;
    write_table("t.csv", 193);
    train(recipes[1], "out cpu", NULL);
    for (int room = 1; room <= 2; room++)
        for (int seats = 1; seats <= 3; seats += 2) {
            use_mock(seats, room);
            train(recipes[1], "out run device cuda threads 4", NULL);
            assert_same_as_on_the_cpu();
        }
}

static void test_seats_validate_together(void **state) {
    (void)state;
    write_table("t.csv", 193);
    use_mock(MAX_SEATS, 0);
    train("data t.csv target level ignore side batch 64 members 5 sweep epochs=4,9", "device cuda",
          NULL);
    assert_int_equal(mock.largest_group, 10);
    assert_int_equal(mock.validations, 9);
}

/* Unlike schedules and betas evict each other's blocks, and steps are asked for in any order. */
static void test_cached_coefficients_are_exact(void **state) {
    (void)state;
    enum { STEPS = 300 };
    FactorCache *cache = calloc(1, sizeof *cache);
    assert_non_null(cache);
    for (uint32_t trial = 0; trial < 2000; trial++) {
        const uint32_t bits = random_bits(5, trial);
        const Optim optim = {.schedule = bits % 3,
                             .warmup = (int64_t)(bits / 3 % 3) * 150,
                             .steps = 40000 + bits / 9 % 2,
                             .lr = 0.003,
                             .betas = {bits / 18 % 4 * 0.3, 0.999 - bits / 72 % 2 * 0.049},
                             .weight_decay = 0.1};
        const int64_t first = 1 + random_bits(6, trial) % (trial % 2 ? 1000 : 39000);
        Coefs coefs[STEPS];
        optim_many_coefs(coefs, &optim, first, STEPS, cache);
        for (int i = 0; i < STEPS; i++) {
            const double step = (double)(first + i), rate = optim_rate(&optim, first + i);
            assert_true(coefs[i].step_size == (float)(rate / (1 - pow(optim.betas[0], step))));
            assert_true(coefs[i].decay == (float)(rate * optim.weight_decay));
            assert_true(coefs[i].unbias == (float)(1 / sqrt(1 - pow(optim.betas[1], step))));
        }
    }
    free(cache);
}

static double cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

static bool note_time(const mlpc_progress *progress, void *time) {
    if (!progress->finished) *(double *)time = cpu_seconds();
    return true;
}

/* 128 members of the tiny case's size, each with settings of its own. */
static void time_the_host(void **state) {
    (void)state;
    write_table("t.csv", 65536);
    use_mock(MAX_SEATS, 0);
    mock.idle = true;
    mlpc_settings *settings =
        settings_of("data t.csv target level ignore side bins 14 hidden 64,64 epochs 60 device "
                    "cuda threads 1 out run"
                    " sweep lr=1e-4,2e-4,4e-4,8e-4,1e-3,2e-3,4e-3,8e-3 sweep dropout=0,0.1,0.2,0.3"
                    " sweep betas=0.9,0.95/0.9,0.999 sweep warmup=0,100");
    mlpc_run *run = NULL;
    const double start = cpu_seconds();
    OK(mlpc_run_open(&run, NULL, NULL, settings));
    double opened = cpu_seconds(), trained = 0;
    OK(mlpc_train(run, note_time, &trained));
    const mlpc_progress progress = mlpc_run_progress(run);
    const double step = (trained - opened) / (double)progress.steps;
    printf("CPU time: %.0f ms to open; %.2f us a step of all, %.1f ns a member; %.0f ms to judge "
           "and save\n",
           1e3 * (opened - start), 1e6 * step, 1e9 * step / progress.members,
           1e3 * (cpu_seconds() - trained));
    mlpc_run_free(run);
    mlpc_settings_free(settings);
}

int main(int argc, char **argv) {
    const struct CMUnitTest timing[] = {shell_test(time_the_host)};
    if (argc > 1 && !strcmp(argv[1], "time")) return cmocka_run_group_tests(timing, NULL, NULL);
    const struct CMUnitTest tests[] = {
        shell_test(test_seats_change_no_bit),
        shell_test(test_a_resume_may_have_other_seats),
        shell_test(test_members_take_turns_in_too_little_memory),
        shell_test(test_seats_validate_together),
        cmocka_unit_test(test_cached_coefficients_are_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
