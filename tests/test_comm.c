/* The rank logic, with threads for ranks and a back end whose gradients are known. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/grow.h"
#include "comm/reduce.h"
#include "model/net.h"
#include "model/walk.h"
#include "tests/parts.h"
#include "tests/unit.h"

typedef struct {
    Backend backend;
    Reducer *reducer;
    Exchange exchange; /* the transport's own */
    float *slots, *params;
    uint16_t *rounded;
    size_t wrong; /* elements of the gradient at the update, and of the state after it */
    int early;    /* buckets that had left before the first layer's backward */
    int parts, validated;
    size_t sent, sent_afar; /* bytes in a step, and those of them to other machines */
} Known;

static float *slot(Backend *backend, int index) {
    return ((Known *)backend)->slots + index * slot_size(&backend->plan.net);
}

static void fill(Backend *backend, Pass pass, size_t first, size_t count) {
    for (int k = 0; k <= pass.beside; k++)
        for (size_t i = first; i < first + count; i++)
            slot(backend, pass.slot + k)[i] = part_value(pass.offset + k, i);
}

static void gather(Backend *backend, Pass pass) {
    ((Known *)backend)->parts += 1 + pass.beside;
    memset(slot(backend, pass.slot), 0xff,
           (1 + pass.beside) * slot_size(&backend->plan.net) * sizeof(float));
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

static void sum_slots(Backend *backend, SlotSum sum, bool whole) {
    (void)whole;
    const int leaves = sum.first + sum.below;
    for (int apart = 1; apart < sum.leaves; apart *= 2)
        for (int k = 0; k + apart < sum.leaves; k += 2 * apart)
            add_slot(backend, leaves + k, leaves + k + apart);
    for (int top = leaves; top > sum.first; top--) add_slot(backend, top - 1, top);
}

static uint16_t rounded(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits >> 16;
}

/* The weights become the gradient. */
static void update(Backend *backend) {
    Known *known = (Known *)backend;
    const Shard whole = {1, {{0, slot_size(&backend->plan.net)}}};
    const Shard *shard = backend->sharded ? &backend->plan.shard : &whole;
    for (const Range *range = shard->range; range < shard->range + shard->count; range++)
        for (size_t i = range->first; i < range->first + range->count; i++) {
            known->params[i] = slot(backend, 0)[i];
            known->rounded[i] = rounded(known->params[i]);
            known->wrong += known->params[i] != parts_sum(0, backend->plan.batch, i);
        }
}

static Status counted_exchange(Reducer *reducer, Message *messages, int n) {
    Known *known = (Known *)reducer->backend;
    const Ranks *ranks = reducer->ranks;
    for (const Message *m = messages; m < messages + n; m++) {
        known->sent += m->send * m->bytes;
        known->sent_afar +=
            (m->send && ranks->host[m->peer] != ranks->host[ranks->rank]) * m->bytes;
    }
    return known->exchange(reducer, messages, n);
}

static Status run(Backend *backend, Split split, const Step *steps, StepResult *results, int n,
                  StepBody body, void *context) {
    Known *known = (Known *)backend;
    Transport *transport = &known->reducer->transport;
    known->exchange = transport->exchange;
    transport->exchange = counted_exchange;
    for (int i = 0; i < n; i++) {
        known->sent = known->sent_afar = 0;
        if (split == SPLIT_TRAIN) body(backend, split, context);
        known->validated += split == SPLIT_VALIDATE;
        results[i] = (StepResult){.hits = steps[i].first};
    }
    transport->exchange = known->exchange;
    return STATUS_OK;
}

typedef struct Member Member;
typedef struct {
    int count, parts, widths[5];
    Status (*work)(Member *);
    const cpu_set_t *cores; /* for each rank; or NULL */
    const char *hosts;      /* a letter for each rank's machine; or NULL */
    int most_beside;
    bool sharded;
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
                                       .sum_slots = member->trial->most_beside ? sum_slots : NULL,
                                       .update = update},
                               .plan = {.batch = member->trial->parts, .micro_batch = 1},
                               .sharded = member->trial->sharded,
                               .most_beside = member->trial->most_beside,
                               .layer_by_layer = true};
    int layers = 0;
    while (layers < 4 && member->trial->widths[layers + 1]) layers++;
    TRY(net_layout(&plan->net, member->trial->widths, layers, ACTIVATION_RELU));
    plan->slots = walk_slots(plan->batch, 1);
    reducer_plan(plan, &member->ranks, REDUCE_ORDERED);
    const size_t size = slot_size(&plan->net);
    TRY(NEW(known->slots, (plan->slots + member->trial->most_beside) * size));
    TRY(NEW(known->params, size));
    TRY(NEW(known->rounded, size));
    TRY(reducer_open(&known->reducer, &member->ranks, &known->backend, REDUCE_ORDERED));
    known->reducer->params = known->params;
    known->reducer->bf16_params = known->rounded;
    return STATUS_OK;
}

static void *be_rank(void *context) {
    Member *member = context;
    const Trial *trial = member->trial;
    Ranks *ranks = &member->ranks;
    *ranks = (Ranks){.timeout = 60};
    if (trial->cores) sched_setaffinity(0, sizeof(cpu_set_t), &trial->cores[member->number]);
    Status status = ranks_join_sockets(ranks, member->number, trial->count, member->sockets);
    for (int r = 0; trial->hosts && r < trial->count; r++)
        ranks->host[r] = (int)(strchr(trial->hosts, trial->hosts[r]) - trial->hosts);
    if (!status) status = open_known(member);
    if (!status) status = ranks_settle(ranks, trial->work(member));
    member->status = status;
    strncpy(member->message, error_message(), sizeof member->message - 1);
    reducer_close(member->known.reducer);
    free(member->known.slots);
    free(member->known.params);
    free(member->known.rounded);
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

/* A rank's moments are stood in for by the weights of its shard. */
static Status check_shards(Member *member) {
    Known *known = &member->known;
    const Plan *plan = &known->backend.plan;
    TRY(two_steps(member));
    float *moments = known->slots;
    memset(moments, 0, plan->net.size * sizeof *moments);
    for (const Range *r = plan->shard.range; r < plan->shard.range + plan->shard.count; r++)
        memcpy(moments + r->first, known->params + r->first, r->count * sizeof *moments);
    TRY(known->backend.gather_moments(known->backend.waiter, moments));
    for (size_t i = 0; i < plan->net.size; i++) {
        const float sum = parts_sum(0, plan->batch, i);
        known->wrong += known->params[i] != sum || moments[i] != sum ||
                        (i < plan->net.first_bias && known->rounded[i] != rounded(sum));
    }
    return STATUS_OK;
}

static const Member *expect_tree_sum(Trial trial) {
    trial.work = trial.sharded ? check_shards : two_steps;
    const Member *members = run_trial(trial);
    int parts = 0;
    for (int r = 0; r < trial.count; r++) {
        assert_int_equal(members[r].status, STATUS_OK);
        assert_int_equal(members[r].known.wrong, 0);
        parts += members[r].known.parts;
    }
    assert_int_equal(parts, 2 * trial.parts);
    return members;
}

static void any_split_gives_the_trees_sum(void **state) {
    (void)state;
    static const int parts[] = {2, 3, 4, 5, 6, 7, 8, 11, 13, 16, 21, 31, 33, 100};
    for (int count = 1; count <= TEST_RANKS; count++)
        for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
            for (int most = 1; most <= 16; most *= 4)
                expect_tree_sum((Trial){count, parts[i], {80, 64}, .most_beside = most - 1});
}

/* The device's shortcut must make the additions that the stack would. */
static void runs_are_whole_subtrees(void **state) {
    (void)state;
    const SumOrder order = tree_order((SlotSum){.below = 2, .leaves = 21});
    assert_int_equal(order.count, 23);
    const uint8_t runs[] = {0, 0, 7, 0, 1, 0, 3, 0, 1, 0, 7, 0, 1, 0, 3, 0, 1, 0, 4, 0, 1, 0, 0};
    assert_memory_equal(order.run, runs, sizeof runs);
    assert_int_equal(order.closes[22], 4);
}

static size_t sent_afar(const Member *members, int count) {
    size_t bytes = 0;
    for (int r = 0; r < count; r++) bytes += members[r].known.sent_afar;
    return bytes;
}

static void machines_of_any_size_give_the_trees_sum(void **state) {
    (void)state;
    static const char *const hosts[] = {"aab",      "abbb", "aaabb",    "aaaaabbc",
                                        "abbccccd", "abab", "aabbaaccc"};
    static const int parts[] = {3, 8, 13, 24};
    for (size_t h = 0; h < sizeof hosts / sizeof *hosts; h++)
        for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
            expect_tree_sum(
                (Trial){(int)strlen(hosts[h]), parts[i], {368, 368}, .hosts = hosts[h]});
}

/* Each machine sends half of its sum to the other, and then its half of the result. */
static void a_gradient_crosses_the_network_once_a_machine(void **state) {
    (void)state;
    const Member *members = expect_tree_sum((Trial){8, 8, {368, 368}, .hosts = "aaaabbbb"});
    assert_int_equal(sent_afar(members, 8),
                     2 * slot_size(&members->known.backend.plan.net) * sizeof(float));
}

static void four_shards_hold_a_quarter_and_send_less(void **state) {
    (void)state;
    Trial trial = {4, 4, {16, 1456, 1456, 1456, 16}, .sharded = false};
    const double unsharded = (double)expect_tree_sum(trial)->known.sent;
    trial.sharded = true;
    const Member *members = expect_tree_sum(trial);
    for (int r = 0; r < 4; r++) {
        const Plan *plan = &members[r].known.backend.plan;
        size_t moments = 0;
        for (int i = 0; i < plan->shard.count; i++) moments += plan->shard.range[i].count;
        assert_float_equal((double)moments / (double)plan->net.size, 0.25, 0.002);
        assert_float_equal((double)members[r].known.sent / unsharded, 0.75, 0.005);
    }
}

static void shards_cross_unequal_machines(void **state) {
    (void)state;
    expect_tree_sum((Trial){5, 7, {16, 1456, 1456, 16}, .hosts = "aaabb", .sharded = true});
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
        cmocka_unit_test(runs_are_whole_subtrees),
        cmocka_unit_test(machines_of_any_size_give_the_trees_sum),
        cmocka_unit_test(a_gradient_crosses_the_network_once_a_machine),
        cmocka_unit_test(four_shards_hold_a_quarter_and_send_less),
        cmocka_unit_test(shards_cross_unequal_machines),
        cmocka_unit_test(the_order_of_additions_shows),
        cmocka_unit_test(wide_layers_leave_during_the_backward_pass),
        cmocka_unit_test(validation_is_shared_and_counted_once),
        cmocka_unit_test(one_ranks_failure_is_everyones),
        cmocka_unit_test(a_roll_call_names_the_silent_rank),
        cmocka_unit_test(ranks_count_those_that_share_their_cores),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
