#include "train/crew.h"

#include <omp.h>
#include <string.h>
#include <unistd.h>

#include "base/grow.h"
#include "base/integers.h"
#include "base/threads.h"
#include "train/engine.h"

/* Back ends on separate streams fill a GPU that one small net leaves idle, and each hides the
 * others' pauses between calls. */
enum { GPU_WORKERS = 4 };

/* ---- Groups, and each rank's share ---- */

static bool same_net(const Net *a, const Net *b) {
    return a->layers == b->layers && a->activation == b->activation &&
           !memcmp(a->layer, b->layer, (size_t)a->layers * sizeof *a->layer);
}

/* The rule and the dropout are left out, since each seat has its own. So is what follows from the
 * rows. */
static bool can_serve(const Group *group, const Candidate *candidate) {
    const Plan *a = &group->plan, *b = &candidate->plan;
    return group->rows == candidate->rows && same_net(&a->net, &b->net) && a->batch == b->batch &&
           a->micro_batch == b->micro_batch &&
           a->objective.smoothing.label == b->objective.smoothing.label &&
           a->objective.smoothing.each == b->objective.smoothing.each;
}

static void find_group(Crew *crew, Member *member) {
    const Candidate *candidate = member->candidate;
    Group *group = crew->groups, *end = group + crew->group_count;
    while (group < end && !can_serve(group, candidate)) group++;
    if (group == end) {
        *group = (Group){.plan = candidate->plan, .rows = candidate->rows};
        group->plan.own_targets = candidate->rows->folds.own_targets;
        crew->group_count++;
    }
    group->plan.members++;
    if (!group->example || (member_has_work(member) && !member_has_work(group->example)))
        group->example = member;
    member->group = (int)(group - crew->groups);
}

/* In products of a weight and a row, and as many again for a step's fixed costs. */
static double work_left(const Member *member) {
    const double fixed = 1e5, batch = member->candidate->plan.batch;
    if (!member_has_work(member)) return 0;
    return (double)(member->at.steps - member->at.step + 1) *
           (fixed + batch * (double)member->net.size);
}

/* Cuts the members, in the order of their groups, into runs of about equal work. */
static void deal(Crew *crew, const Ranks *ranks) {
    double total = 0, dealt = 0;
    for (int i = 0; i < crew->member_count; i++) total += work_left(&crew->members[i]);
    for (int g = 0; g < crew->group_count; g++)
        for (int i = 0; i < crew->member_count; i++) {
            Member *member = &crew->members[i];
            if (member->group != g || !member_has_work(member)) continue;
            const double work = work_left(member), middle = (dealt + work / 2) / total;
            member->rank = min_int((int)(middle * ranks_count(ranks)), ranks_count(ranks) - 1);
            member->waiting = member->rank == ranks_own(ranks);
            crew->groups[g].waiting += member->waiting;
            dealt += work;
        }
}

Status crew_plan(Crew *crew, Member *members, int count, const Ranks *ranks) {
    *crew = (Crew){.members = members, .member_count = count, .lock = PTHREAD_MUTEX_INITIALIZER};
    TRY(NEW(crew->groups, count));
    for (int i = 0; i < count; i++) find_group(crew, &members[i]);
    deal(crew, ranks);
    return STATUS_OK;
}

static int count_waiting(const Crew *crew) {
    int waiting = 0;
    for (int g = 0; g < crew->group_count; g++) waiting += crew->groups[g].waiting;
    return waiting;
}

/* The largest net goes first, so that the run ends on short ones. A back end of several seats gets
 * a second beside it only if its members take turns. Each then hides the other's pauses. */
static Group *group_in_need(const Crew *crew) {
    Group *chosen = NULL;
    for (Group *group = crew->groups; group < crew->groups + crew->group_count; group++) {
        const bool one_seat = group->seats == 1 || !crew->on_gpu;
        const bool in_turns = group->seats && group->plan.members > group->seats;
        if (!group->waiting || (!one_seat && group->workers >= (in_turns ? PAIRED_BACKENDS : 1)))
            continue;
        if (!chosen || group->plan.net.size > chosen->plan.net.size) chosen = group;
    }
    return chosen;
}

/* ---- Seats ---- */

/* Call it under the lock. */
static Member *take_waiting(Crew *crew, Group *group) {
    for (int i = 0; group->waiting && i < crew->member_count; i++) {
        Member *member = &crew->members[i];
        if (!member->waiting || &crew->groups[member->group] != group) continue;
        member->waiting = false;
        group->waiting--;
        return member;
    }
    return NULL;
}

static void put_back(Crew *crew, Member *member) {
    pthread_mutex_lock(&crew->lock);
    member->waiting = true;
    crew->groups[member->group].waiting++;
    pthread_mutex_unlock(&crew->lock);
}

static Status seat_member(Worker *worker, int seat, Member *member) {
    Backend *backend = worker->backend;
    const Plan *own = &member->candidate->plan;
    const Rows rows =
        backend->plan.own_targets ? examples_rows(member->fold->training.train) : (Rows){0};
    const SeatPlan plan = {own->rule, own->dropout, backend->plan.own_targets ? &rows : NULL};
    /* A lone net's back end was opened on its own plan. */
    if (worker->crew->member_count > 1) TRY(backend->ops.assign(backend, seat, &plan));
    TRY(member_draw_weights(member));
    TRY(member_write(member, backend, seat, worker->seats[seat].was_used));
    worker->seats[seat] = (Seat){.member = member, .was_used = true};
    worker->seated++;
    return STATUS_OK;
}

/* The members are taken all at once, or two workers would each end up with half of a turn. */
static Status fill_seats(Worker *worker) {
    Crew *crew = worker->crew;
    const int seats = worker->backend ? worker->backend->seats : 0;
    if (worker->seated == seats) return STATUS_OK;
    Member *taken[MAX_SEATS];
    pthread_mutex_lock(&crew->lock);
    for (int seat = 0; seat < seats; seat++)
        taken[seat] = worker->seats[seat].member ? NULL : take_waiting(crew, worker->group);
    pthread_mutex_unlock(&crew->lock);
    for (int seat = 0; seat < seats; seat++)
        if (taken[seat]) TRY(seat_member(worker, seat, taken[seat]));
    return STATUS_OK;
}

void worker_free_seat(Worker *worker, int seat) {
    worker->seats[seat].member = NULL;
    worker->seated--;
}

/* ---- Moving between groups ---- */

static Status attach_rows(Worker *worker) {
    const Member *member = worker->group->example;
    const int splits = member->fold || member_validation_rows(member) ? SPLITS : 1;
    for (int split = 0; split < splits; split++) {
        const Rows rows = examples_rows(member_examples(member, split));
        TRY(worker->backend->ops.attach(worker->backend, split, &rows));
    }
    return STATUS_OK;
}

/* Readies a worker whose back end has just opened. */
static Status settle_in(Worker *worker) {
    const int seats = worker->backend->seats;
    worker->most_steps = most_run_steps(seats);
    pthread_mutex_lock(&worker->crew->lock);
    worker->group->seats = seats;
    pthread_mutex_unlock(&worker->crew->lock);
    worker->call_steps[SPLIT_TRAIN] = worker->call_steps[SPLIT_VALIDATE] = 1;
    TRY(NEW(worker->steps, worker->most_steps * seats));
    TRY(NEW(worker->results, worker->most_steps * seats));
    if (!worker->factors) TRY(NEW(worker->factors, 1));
    return attach_rows(worker);
}

static void leave_group(Worker *worker) {
    engine_close(worker->backend);
    free(worker->steps);
    free(worker->results);
    memset(worker->seats, 0, sizeof worker->seats);
    pthread_mutex_lock(&worker->crew->lock);
    if (worker->group) worker->group->workers--;
    pthread_mutex_unlock(&worker->crew->lock);
    worker->backend = NULL;
    worker->steps = NULL;
    worker->results = NULL;
    worker->group = NULL;
}

static void worker_close(Worker *worker) {
    leave_group(worker);
    free(worker->factors);
    free(worker->records.record);
}

static Status open_backend(Worker *worker) {
    Plan plan = worker->group->plan;
    plan.threads = worker->threads;
    TRY(worker->crew->on_gpu ? cuda_open(&worker->backend, &plan)
                             : cpu_open(&worker->backend, &plan));
    return settle_in(worker);
}

/* The member is taken first, so that no back end opens for nothing. */
static Status join_group(Worker *worker) {
    Crew *crew = worker->crew;
    pthread_mutex_lock(&crew->lock);
    Group *group = group_in_need(crew);
    Member *member = group ? take_waiting(crew, group) : NULL;
    if (member) group->workers++;
    pthread_mutex_unlock(&crew->lock);
    if (!member) return STATUS_OK;

    leave_group(worker);
    worker->group = group;
    Status status = open_backend(worker);
    if (!status) status = seat_member(worker, 0, member);
    if (!status) return fill_seats(worker);
    leave_group(worker);
    put_back(crew, member);
    return status;
}

Status worker_seat_members(Worker *worker) {
    TRY(fill_seats(worker));
    if (worker->seated) return STATUS_OK;
    const Status status = join_group(worker);
    /* Where memory does not hold another back end, the members take more turns on the others. */
    worker->no_room = status == STATUS_MEMORY && !worker->backend && worker->crew->worker_count > 1;
    return worker->no_room ? STATUS_OK : status;
}

/* ---- Rounds ---- */

typedef struct {
    Crew *crew;
    RoundWork work;
    void *context;
} Round;

static Status take_part(int index, void *context) {
    const Round *round = context;
    /* A GPU's back end encodes its rows on threads of its own. */
    if (round->crew->on_gpu && omp_in_parallel()) omp_set_max_active_levels(2);
    return round->work(&round->crew->workers[index], round->context);
}

/* A worker that found no room is let go, and so are idle ones whose back ends may be in its way. */
static void dismiss_idle(Crew *crew) {
    bool no_room = false;
    for (int w = 0; w < crew->worker_count; w++) no_room |= crew->workers[w].no_room;
    for (int w = crew->worker_count - 1; no_room && w >= 0; w--) {
        Worker *worker = &crew->workers[w];
        worker->no_room = false;
        if (worker->seated || crew->worker_count == 1) continue;
        worker_close(worker);
        *worker = crew->workers[--crew->worker_count];
    }
}

/* Once no member is waiting, the threads of idle workers go to the members that are left. A
 * member's state passes through the host into a back end with more threads. */
static Status spread_threads(Crew *crew) {
    int busy = 0;
    for (int w = 0; w < crew->worker_count; w++) busy += crew->workers[w].seated > 0;
    if (!busy || crew->on_gpu || count_waiting(crew)) return STATUS_OK;
    for (int w = 0, turn = 0; w < crew->worker_count; w++) {
        Worker *worker = &crew->workers[w];
        if (!worker->seated) continue;
        const int threads = (crew->threads + turn++) / busy;
        Member *member = worker->seats[0].member;
        if (threads <= worker->threads || worker->backend->seats > 1) continue;
        const Status status = member_read(member, worker->backend, 0, true);
        if (status == STATUS_DIVERGED) continue; /* its next steps will show that */
        TRY(status);
        Group *group = worker->group;
        worker_free_seat(worker, 0);
        leave_group(worker);
        worker->threads = threads;
        worker->group = group;
        group->workers++;
        TRY(open_backend(worker));
        TRY(seat_member(worker, 0, member));
    }
    return STATUS_OK;
}

Status crew_round(Crew *crew, RoundWork work, void *context, Records *records) {
    TRY(spread_threads(crew));
    const int count = crew->worker_count;
    const Status status =
        threads_for_each_on(count, count, take_part, &(Round){crew, work, context});
    for (int w = 0; w < count; w++) TRY(records_move(records, &crew->workers[w].records));
    TRY(status);
    dismiss_idle(crew);
    return STATUS_OK;
}

Status crew_read(const Crew *crew, bool with_moments) {
    for (const Worker *worker = crew->workers; worker < crew->workers + crew->worker_count;
         worker++)
        for (int seat = 0; worker->seated && seat < worker->backend->seats; seat++)
            if (worker->seats[seat].member)
                TRY(member_read(worker->seats[seat].member, worker->backend, seat, with_moments));
    return STATUS_OK;
}

/* ---- Starting and closing ---- */

/* The system lends memory that it does not have, so opening back ends until one fails is no test.
 */
static int cpu_workers(const Crew *crew, int threads) {
    enum { ARRAYS = 10 }; /* about as many copies of the net as a worker and its member hold */
    const Group *largest = group_in_need(crew);
    if (!largest) return 1;
    const double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    const double fitting = memory / 2 / ((double)largest->plan.net.size * ARRAYS * sizeof(float));
    return (int)fmax(1, fmin(fitting, min_int(threads, count_waiting(crew))));
}

static Group *first_group(const Crew *crew) {
    Group *group = group_in_need(crew);
    return group ? group : crew->groups;
}

Plan crew_first_plan(const Crew *crew, int threads) {
    Plan plan = first_group(crew)->plan;
    plan.threads = threads / cpu_workers(crew, threads);
    return plan;
}

static Status seat_only(Worker *worker, void *unused) {
    (void)unused;
    return worker_seat_members(worker);
}

Status crew_start(Crew *crew, Backend *first, bool on_gpu, int threads) {
    const int count = on_gpu
                          ? max_int(1, min_int(min_int(GPU_WORKERS, threads), count_waiting(crew)))
                          : cpu_workers(crew, threads);
    const Status status = NEW(crew->workers, count);
    if (status) engine_close(first);
    TRY(status);
    crew->worker_count = count;
    crew->threads = threads;
    crew->on_gpu = on_gpu;
    for (int w = 1; w < count; w++)
        crew->workers[w] = (Worker){crew, .threads = on_gpu ? threads : (threads + w) / count};
    for (int g = 0; g < crew->group_count; g++) {
        crew->groups[g].plan.precision = first->plan.precision;
        crew->groups[g].plan.gpu = first->plan.gpu;
    }
    Worker *worker = crew->workers;
    *worker = (Worker){crew, first_group(crew), first, .threads = first->plan.threads};
    worker->group->workers++;
    TRY(settle_in(worker));
    TRY(fill_seats(worker));
    return crew_round(crew, seat_only, NULL, &(Records){0});
}

void crew_close(Crew *crew) {
    for (int w = 0; w < crew->worker_count; w++) worker_close(&crew->workers[w]);
    free(crew->workers);
    free(crew->groups);
}
