/* The rank logic, with threads for ranks and a back end whose gradients are known. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm/reduce.h"
#include "model/net.h"
#include "model/walk.h"
#include "tests/parts.h"
#include "tests/unit.h"

typedef struct {
    Backend backend;
    Reducer *reducer;
    float *slots;
    size_t wrong; /* elements of the gradient at the update */
    int early;    /* buckets that had left before the first layer's backward */
    int passes, validated;
} Known;

static float *slot(Backend *backend, int index) {
    return ((Known *)backend)->slots + index * slot_size(&backend->plan.net);
}

static void fill(Backend *backend, Pass pass, size_t first, size_t count) {
    for (size_t i = first; i < first + count; i++)
        slot(backend, pass.slot)[i] = part_value(pass.offset, i);
}

static void gather(Backend *backend, Pass pass) {
    ((Known *)backend)->passes++;
    memset(slot(backend, pass.slot), 0xff, slot_size(&backend->plan.net) * sizeof(float));
}

static void forward(Backend *backend, Pass pass, int layer) {
    (void)backend, (void)pass, (void)layer;
}
static void loss(Backend *backend, Pass pass) { fill(backend, pass, backend->plan.net.size, PAD); }

static void backward(Backend *backend, Pass pass, int l) {
    Known *known = (Known *)backend;
    const Layer *layer = &backend->plan.net.layer[l];
    fill(backend, pass, layer->weight, (size_t)layer->in_pad * layer->out_pad);
    fill(backend, pass, layer->bias, layer->out_pad);
    if (l == 0) known->early = known->reducer->sent;
}

static void add_slot(Backend *backend, int into, int from) {
    for (size_t i = 0; i < slot_size(&backend->plan.net); i++)
        slot(backend, into)[i] += slot(backend, from)[i];
}

static void update(Backend *backend) {
    for (size_t i = 0; i < slot_size(&backend->plan.net); i++)
        ((Known *)backend)->wrong += slot(backend, 0)[i] != parts_sum(0, backend->plan.batch, i);
}

static Status run(Backend *backend, Split split, const Step *steps, StepResult *results, int n,
                  StepBody body, void *context) {
    for (int i = 0; i < n; i++) {
        if (split == SPLIT_TRAIN) body(backend, split, context);
        ((Known *)backend)->validated += split == SPLIT_VALIDATE;
        results[i] = (StepResult){.hits = steps[i].first};
    }
    return STATUS_OK;
}

typedef struct Member Member;
typedef struct {
    int count, parts, widths[5];
    Status (*work)(Member *);
    const cpu_set_t *cores; /* for each rank; or NULL */
} Trial;

struct Member {
    const Trial *trial;
    const int *sockets;
    Ranks ranks;
    Known known;
    int number;
    Status status;
    char message[256];
};

static Status open_known(Member *member) {
    Known *known = &member->known;
    Plan *plan = &known->backend.plan;
    known->backend = (Backend){.ops = {.run = run,
                                       .slot = slot,
                                       .gather = gather,
                                       .forward = forward,
                                       .loss = loss,
                                       .backward = backward,
                                       .add_slot = add_slot,
                                       .update = update},
                               .plan = {.batch = member->trial->parts, .micro_batch = 1},
                               .layer_by_layer = true};
    int layers = 0;
    while (layers < 4 && member->trial->widths[layers + 1]) layers++;
    TRY(net_layout(&plan->net, member->trial->widths, layers, ACTIVATION_RELU));
    reducer_plan(plan, &member->ranks);
    known->slots = calloc(plan->slots * slot_size(&plan->net), sizeof(float));
    if (!known->slots) return fail(STATUS_MEMORY, "out of memory");
    return reducer_open(&known->reducer, &member->ranks, &known->backend, REDUCE_ORDERED);
}

static void *be_rank(void *context) {
    Member *member = context;
    const Trial *trial = member->trial;
    Ranks *ranks = &member->ranks;
    *ranks = (Ranks){.timeout = 60};
    if (trial->cores) sched_setaffinity(0, sizeof(cpu_set_t), &trial->cores[member->number]);
    Status status = ranks_join_sockets(ranks, member->number, trial->count, member->sockets);
    if (!status) status = open_known(member);
    if (!status) status = ranks_settle(ranks, trial->work(member));
    member->status = status;
    strncpy(member->message, error_message(), sizeof member->message - 1);
    reducer_close(member->known.reducer);
    free(member->known.slots);
    ranks_leave(ranks);
    return NULL;
}

/* The members last until the next call. */
static const Member *run_trial(Trial trial) {
    static Member members[TEST_RANKS];
    int sockets[TEST_RANKS][TEST_RANKS] = {0};
    pthread_t threads[TEST_RANKS];
    assert_int_equal(connect_all(sockets, trial.count), 0);
    for (int r = 0; r < trial.count; r++) {
        members[r] = (Member){.trial = &trial, .number = r, .sockets = sockets[r]};
        assert_int_equal(pthread_create(&threads[r], NULL, be_rank, &members[r]), 0);
    }
    for (int r = 0; r < trial.count; r++) pthread_join(threads[r], NULL);
    for (int r = 0; r < trial.count; r++) {
        members[r].trial = NULL;
        members[r].sockets = NULL;
        for (int peer = 0; peer < trial.count; peer++)
            if (peer != r) close(sockets[r][peer]);
    }
    return members;
}

static Status two_steps(Member *member) {
    const Step steps[2] = {0};
    StepResult results[2];
    return walk_shared_steps(member->known.reducer, SPLIT_TRAIN, steps, results, 2);
}

static const Member *expect_tree_sum(Trial trial) {
    trial.work = two_steps;
    const Member *members = run_trial(trial);
    int passes = 0;
    for (int r = 0; r < trial.count; r++) {
        assert_int_equal(members[r].status, STATUS_OK);
        assert_int_equal(members[r].known.wrong, 0);
        passes += members[r].known.passes;
    }
    assert_int_equal(passes, 2 * trial.parts);
    return members;
}

static void any_split_gives_the_trees_sum(void **state) {
    (void)state;
    static const int parts[] = {2, 3, 4, 5, 6, 7, 8, 11, 13, 16, 21, 31, 33, 100};
    for (int count = 1; count <= TEST_RANKS; count++)
        for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
            expect_tree_sum((Trial){.count = count, .parts = parts[i], .widths = {16, 16}});
}

static void the_order_of_additions_shows(void **state) {
    (void)state;
    int differing = 0;
    for (size_t i = 0; i < 100; i++)
        differing += parts_sum(0, 4, i) != parts_sum(0, 3, i) + part_value(3, i);
    assert_true(differing > 10);
}

static void wide_layers_leave_during_the_backward_pass(void **state) {
    (void)state;
    const Member *members =
        expect_tree_sum((Trial){.count = 2, .parts = 5, .widths = {16, 1456, 1456, 1456, 16}});
    for (int r = 0; r < 2; r++) assert_int_equal(members[r].known.early, 2);
}

static Status validate_ten(Member *member) {
    Step steps[10];
    StepResult results[10] = {0};
    for (int i = 0; i < 10; i++) steps[i] = (Step){.first = i + 1};
    TRY(walk_shared_steps(member->known.reducer, SPLIT_VALIDATE, steps, results, 10));
    for (int i = 0; i < 10; i++) member->known.wrong += results[i].hits != i + 1;
    return STATUS_OK;
}

static void validation_is_shared_and_counted_once(void **state) {
    (void)state;
    for (int count = 1; count <= TEST_RANKS; count++) {
        const Member *members = run_trial(
            (Trial){.count = count, .parts = 2, .widths = {16, 16}, .work = validate_ten});
        int validated = 0;
        for (int r = 0; r < count; r++) {
            assert_int_equal(members[r].status, STATUS_OK);
            assert_int_equal(members[r].known.wrong, 0);
            assert_true(members[r].known.validated <= (10 + count - 1) / count);
            validated += members[r].known.validated;
        }
        assert_int_equal(validated, 10);
    }
}

static Status one_fails(Member *member) {
    if (member->number == 2) return fail(STATUS_IO, "the disk is full");
    return ranks_least(&member->ranks, &(int){0});
}

static void one_ranks_failure_is_everyones(void **state) {
    (void)state;
    const Member *members =
        run_trial((Trial){.count = 4, .parts = 4, .widths = {16, 16}, .work = one_fails});
    for (int r = 0; r < 4; r++) {
        assert_int_equal(members[r].status, STATUS_IO);
        assert_string_equal(members[r].message, "rank 2: the disk is full");
    }
}

/* As when GPUs time out in a collective, which names nobody. */
static Status one_is_silent(Member *member) {
    member->ranks.entangled = true;
    member->ranks.lost = member->number == 1;
    return fail(STATUS_DEVICE, "timed out");
}

static void a_roll_call_names_the_silent_rank(void **state) {
    (void)state;
    const Member *members =
        run_trial((Trial){.count = 3, .parts = 3, .widths = {16, 16}, .work = one_is_silent});
    for (int r = 0; r < 3; r += 2)
        assert_non_null(strstr(members[r].message, "timed out; then rank 1 did not answer"));
}

static void ranks_count_those_that_share_their_cores(void **state) {
    (void)state;
    cpu_set_t allowed, cores[3] = {0};
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    if (CPU_COUNT(&allowed) < 2) skip();
    for (int core = 0, rank = 0; rank < 2; core++)
        if (CPU_ISSET(core, &allowed)) CPU_SET(core, &cores[rank++]);
    cores[2] = cores[1];
    const Member *members = run_trial(
        (Trial){.count = 3, .parts = 3, .widths = {16, 16}, .work = two_steps, .cores = cores});
    for (int r = 0; r < 3; r++) assert_int_equal(members[r].ranks.sharing_cores, r ? 2 : 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_split_gives_the_trees_sum),
        cmocka_unit_test(the_order_of_additions_shows),
        cmocka_unit_test(wide_layers_leave_during_the_backward_pass),
        cmocka_unit_test(validation_is_shared_and_counted_once),
        cmocka_unit_test(one_ranks_failure_is_everyones),
        cmocka_unit_test(a_roll_call_names_the_silent_rank),
        cmocka_unit_test(ranks_count_those_that_share_their_cores),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
