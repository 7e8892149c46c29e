/* Several nets in one back end. Each must match the reference, and keep its bits whatever its seat
 * and its neighbours. An argument narrows the tests by name. */
#include <stdlib.h>
#include <string.h>

#include "tests/unit.h"

#include "model/walk.h"
#include "tests/cards.h"
#include "tests/gpu.h"
#include "tests/trial.h"

enum { STEPS = 37 }; /* a graph of each size */

typedef struct {
    Case spec;
    int members;
    const char *paths; /* the GPU's that must seat several */
} Group;

static const Group groups[] = {
    {{"small", {20, 48, 40, 5}, 200, WITH_MSE, 0}, 5, "cluster rows tiles layers"},
    {{"crowd", {20, 48, 40, 5}, 200, REGULARISED, 0}, 70, "rows layers"},
    {{"segments", {30, 128, 100, 128, 20}, 70, WITH_MSE, 0}, 67, "rows"},
    {{"strips", {400, 256, 256, 1}, 256, WITH_LOSS(LOSS_HUBER), 0}, 10, "tiles layers"},
    {{"split", {4000, 20, 3}, 70, REGULARISED, 0}, 3, "tiles layers"},
    {{"classes", {20, 30, 1500}, 70, 0, 0}, 3, "layers"},
    {{"long", {40, 200, 200}, 2500, WITH_MSE, 0}, 3, "layers"},
    {{"wide", {100, 600, 600, 7}, 200, WITH_RELU, 0}, 3, "tiles layers"},
};

/* Members differ in all that a seat may: weights, rule, dropout, targets and rows. */
typedef struct {
    Plan plan;
    Synthetic source;
    Rows rows;
    float *start, *state[STATE_KEPT + 1];
    Step steps[STEPS], validation;
    StepResult results[STEPS], validated;
} TestMember;

static void open_member(TestMember *member, const Problem *problem, const Plan *plan, int number) {
    const size_t size = plan->net.size;
    member->plan = *plan;
    member->plan.dropout = dropout_of(0.125 * (number % 3));
    member->plan.rule.clip = number % 2 ? 0 : 0.01F * (float)(1 + number);
    member->source = problem->source[SPLIT_TRAIN];
    member->source.target_scale = member->source.weight_scale = 1 + (float)(number % 4) / 4;
    member->rows = synthetic_rows(&member->source);
    member->start = reference_zeros(size, sizeof(float));
    for (size_t i = 0; i < size; i++)
        member->start[i] = problem->start[STATE_PARAMS][i] * (1 - (float)(number % 8) / 32);
    for (int state = 0; state <= STATE_KEPT; state++)
        member->state[state] = reference_zeros(size, sizeof(float));
    member->validation = (Step){.first = number, .rows = plan->batch / 2};
    for (int i = 0; i < STEPS; i++)
        member->steps[i] = (Step){.rows = plan->batch - (number + i) % 3,
                                  .order_key = random_bits(number, i) | 1,
                                  .dropout_key = random_bits(i, number),
                                  .gap_first = number,
                                  .gap_rows = member->validation.rows,
                                  .coefs = {1e-4F * (float)(1 + number % 5), 1e-4F, 1}};
}

/* One way to take the members through their steps. */
typedef struct {
    int steps, per_call;
    bool reversed;
    int poisoned; /* a member whose weights are NaN, or -1 */
} Timetable;

/* Every seat sits out one step of each call, a different one from its neighbours. */
static void run_call(Backend *backend, TestMember *const *seated, int first, int n) {
    const size_t seats = (size_t)backend->seats;
    Step *steps = reference_zeros((n + 1) * seats, sizeof *steps);
    StepResult *results = reference_zeros((n + 1) * seats, sizeof *results);
    for (size_t seat = 0; seat < seats; seat++)
        for (size_t i = 0; seated[seat] && i < (size_t)n; i++)
            steps[(i + (i >= seat % 3)) * seats + seat] = seated[seat]->steps[first + i];
    assert_int_equal(walk_steps(backend, SPLIT_TRAIN, steps, results, n + 1), STATUS_OK);
    for (size_t seat = 0; seat < seats; seat++)
        for (size_t i = 0; seated[seat] && i < (size_t)n; i++)
            seated[seat]->results[first + i] = results[(i + (i >= seat % 3)) * seats + seat];
    free(steps);
    free(results);
}

static void take_seat(Backend *backend, int seat, const TestMember *member, bool poisoned) {
    const size_t bytes = backend->plan.net.size * sizeof(float);
    float *values = reference_zeros(bytes, 1);
    for (State state = STATE_MEAN; state <= STATE_KEPT; state++)
        assert_int_equal(backend->ops.write(backend, seat, state, values), STATUS_OK);
    poisoned ? memset(values, 0xff, bytes) : memcpy(values, member->start, bytes);
    assert_int_equal(backend->ops.write(backend, seat, STATE_PARAMS, values), STATUS_OK);
    const SeatPlan own = {member->plan.rule, member->plan.dropout, &member->rows};
    assert_int_equal(backend->ops.assign(backend, seat, &own), STATUS_OK);
    free(values);
}

/* Members of even numbers keep their first weights. */
static void run_turn(Backend *backend, TestMember *members, int first, Timetable how) {
    const int count = backend->plan.members;
    TestMember *seated[MAX_SEATS] = {0};
    Step validation[MAX_SEATS] = {0};
    StepResult validated[MAX_SEATS];
    bool marked[MAX_SEATS] = {0};
    for (int seat = 0; seat < backend->seats && first + seat < count; seat++) {
        const int number = how.reversed ? count - 1 - first - seat : first + seat;
        seated[seat] = &members[number];
        validation[seat] = members[number].validation;
        marked[seat] = number % 2 == 0;
        take_seat(backend, seat, seated[seat], number == how.poisoned);
    }
    assert_int_equal(walk_steps(backend, SPLIT_VALIDATE, validation, validated, 1), STATUS_OK);
    assert_int_equal(backend->ops.keep(backend, marked), STATUS_OK);
    for (int step = 0; step < how.steps; step += how.per_call)
        run_call(backend, seated, step, how.per_call);
    for (int seat = 0; seat < backend->seats && seated[seat]; seat++) {
        seated[seat]->validated = validated[seat];
        for (State state = 0; state <= STATE_KEPT; state++)
            assert_int_equal(backend->ops.read(backend, seat, state, seated[seat]->state[state]),
                             0);
    }
}

static void run_all(const Trial *trial, TestMember *members, Timetable how) {
    Backend *backend = NULL;
    assert_int_equal(trial->open(&backend, &trial->plan), STATUS_OK);
    assert_true(backend->seats > 1 || trial->plan.precision == PRECISION_FP32);
    for (Split split = 0; split < SPLITS; split++)
        assert_int_equal(backend->ops.attach(backend, split, &members->rows), STATUS_OK);
    for (int first = 0; first < trial->plan.members; first += backend->seats)
        run_turn(backend, members, first, how);
    backend->ops.close(backend);
}

/* After one step. */
static void expect_reference(const Trial *trial, const TestMember *member, int number) {
    const Plan *plan = &member->plan;
    const size_t size = plan->net.size;
    const double bound = gradient_bound(plan);
    double *gradient = reference_zeros(size, sizeof(double));
    double *want[STATES] = {doubles_from(member->start, size),
                            reference_zeros(size, sizeof(double)),
                            reference_zeros(size, sizeof(double))};
    const ReferenceWants wants = {gradient, .bf16 = plan->precision == PRECISION_BF16};
    verdict_number(
        trial->verdict, "validation loss", number, member->validated.loss,
        reference_pass(plan, want[0], &member->rows, SPLIT_VALIDATE, &member->validation, wants),
        bound);
    verdict_number(trial->verdict, "loss", number, member->results[0].loss,
                   reference_pass(plan, want[0], &member->rows, SPLIT_TRAIN, member->steps, wants),
                   bound);
    verdict_number(trial->verdict, "norm", number, member->results[0].norm,
                   reference_norm(gradient, size), bound);
    reference_update(plan, want, gradient, member->steps[0].coefs);
    verdict_tensors(trial->verdict, "mean", &plan->net, member->state[STATE_MEAN], want[STATE_MEAN],
                    NULL, bound);
    float *zeros = reference_zeros(size, sizeof(float));
    verdict_same_bits(trial->verdict, "kept", &plan->net, member->state[STATE_KEPT],
                      number % 2 ? zeros : member->start);
    for (int state = 0; state < STATES; state++) free(want[state]);
    free(gradient);
    free(zeros);
}

static void try_group(Trial trial) {
    enum { POISONED = 1 };
    const int count = trial.plan.members;
    const Net *net = &trial.plan.net;
    TestMember *members = reference_zeros(2 * (size_t)count, sizeof *members),
               *again = members + count;
    for (int i = 0; i < 2 * count; i++)
        open_member(&members[i], trial.problem, &trial.plan, i % count);
    run_all(&trial, members, (Timetable){1, 1, false, -1});
    for (int i = 0; i < count; i++) expect_reference(&trial, &members[i], i);

    run_all(&trial, members, (Timetable){STEPS, STEPS, false, -1});
    for (int streamed = 0; streamed < 2; streamed++) {
        assert_int_equal(setenv("MLPC_RESIDENT_MIB", streamed ? "0" : "", 1), 0);
        run_all(&trial, again, (Timetable){STEPS, streamed ? STEPS : 1, true, POISONED});
        assert_false(norm_is_finite(again[POISONED].results[0].norm));
        for (int i = 0; i < count; i++)
            for (int state = 0; state < STATES && i != POISONED; state++)
                verdict_same_bits(trial.verdict, streamed ? "streamed" : "in another seat", net,
                                  again[i].state[state], members[i].state[state]);
    }
    assert_int_equal(unsetenv("MLPC_RESIDENT_MIB"), 0);
    for (int i = 0; i < 2 * count; i++) {
        free(members[i].start);
        for (int state = 0; state <= STATE_KEPT; state++) free(members[i].state[state]);
    }
    free(members);
}

static void try_path(const Group *group, OpenBackend open, const char *path, Precision precision) {
    Problem problem;
    problem_open(&problem, &group->spec);
    Verdict verdict = {.log = stdout};
    (void)snprintf(verdict.subject, sizeof verdict.subject, "%s path:%s", group->spec.name, path);
    Trial trial = {&problem, open, problem.plan, &verdict};
    trial.plan.members = group->members;
    trial.plan.own_targets = true;
    trial.plan.path = path;
    trial.plan.precision = precision;
    try_group(trial);
    problem_close(&problem);
    assert_int_equal(verdict.failures, 0);
}

static void test_the_cpu_takes_members_in_turn(void **state) {
    (void)state;
    try_path(groups, cpu_open, "fused", PRECISION_FP32);
}

static void test_the_general_path_takes_members_in_turn(void **state) {
    (void)state;
    need_gpu();
    try_path(groups, cuda_open, "general", PRECISION_FP32);
}

/* Hopper must take all of the group's paths. */
static void try_paths(const Group *group) {
    const bool hopper = gpu_is_hopper();
    for (const char *const *path = cuda_paths; *path; path++)
        if (strstr(group->paths, *path) &&
            (hopper || gpu_takes(&group->spec, *path, PRECISION_BF16)))
            try_path(group, cuda_open, *path, PRECISION_BF16);
}

static void test_group(void **state) {
    need_gpu();
    try_paths(*state);
    for (int i = 0; i < 2 && gpu_can_imitate(); i++) {
        setenv("MLPC_CARD", i ? "sm_120" : "sm_86", 1);
        try_paths(*state);
        unsetenv("MLPC_CARD");
    }
}

int main(int argc, char **argv) {
    enum { GROUPS = sizeof groups / sizeof *groups };
    if (setenv("MLPC_CHECK_MEMORY", "1", 0) != 0) return 2;
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    struct CMUnitTest tests[GROUPS + 2] = {
        cmocka_unit_test(test_the_cpu_takes_members_in_turn),
        cmocka_unit_test(test_the_general_path_takes_members_in_turn)};
    for (int i = 0; i < GROUPS; i++)
        tests[2 + i] = (struct CMUnitTest){.name = groups[i].spec.name,
                                           .test_func = test_group,
                                           .initial_state = (void *)&groups[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
