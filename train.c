/* The training loop. Start at `train`, near the end; what it calls is above it, in order.
 *
 * A run trains one or more nets, its members (train/member.h). Each sits in a seat of a back end,
 * which a worker thread drives (train/crew.h). A lone net has one worker with one seat.
 *
 * The host never waits on a single step. It works out the next n steps of every seat ahead, hands
 * them to the back end in one call, and reads their losses afterwards. A step is a pure function of
 * its number and the member's seed, so neither n nor a stop and a resume changes a bit.
 *
 * A run goes through up to three stages, each of them in this loop: a race for its settings
 * (train/race.h), the training, and a refit that takes in the validation rows.
 *
 * Ranks all go through this same loop, and only the first has a folder. They share a lone net's
 * steps, and deal several members out whole.
 *
 * model/walk.c has what one step does; train/open.c has all that comes before the first. */
#include "train.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/integers.h"
#include "base/threads.h"
#include "model/walk.h"
#include "train/judge.h"
#include "train/race.h"
#include "train/share.h"
#include "train/start.h"

/* Long enough to hide a GPU's launch, short enough for Ctrl-C and a progress bar. */
static const double CALL_SECONDS = 0.1;

/* One worker's part in a round. Between rounds the main thread logs, saves and reports. */
typedef struct {
    Run *run;
    Worker *worker;
    double seconds_left;
    bool checkpoint_due;
} Shift;

/* How many steps the next call may take. */
static int call_limit(const Shift *shift, Split split) {
    const Worker *worker = shift->worker;
    const double in_time = worker->call_steps[split] * fmin(1, shift->seconds_left / CALL_SECONDS);
    return (int)fmax(1, fmin(in_time, worker->most_steps));
}

/* Runs the first n of worker->steps, and sizes the next call from the time that they took. It goes
 * by the busiest seat's `rows`, because one short batch would make full ones look fast. */
static Status run_steps(const Shift *shift, Split split, int n, int64_t rows) {
    Worker *worker = shift->worker;
    Reducer *reducer = shift->run->reducer;
    const double start = clock_now();
    TRY(reducer ? walk_shared_steps(reducer, split, worker->steps, worker->results, n)
                : walk_steps(worker->backend, split, worker->steps, worker->results, n));
    const Plan *plan = &worker->backend->plan;
    const double full_steps =
        (double)rows / (split == SPLIT_TRAIN ? plan->batch : plan->micro_batch);
    const double fitting = full_steps * CALL_SECONDS / (clock_now() - start);
    worker->call_steps[split] = (int)fmax(1, fmin(fitting, INT32_MAX));
    /* Ranks must make calls of one size. Meeting also passes on any failure before a save. */
    return ranks_least(reducer ? reducer->ranks : NULL, &worker->call_steps[split]);
}

static Status log_record(const Shift *shift, const Member *member, Record record) {
    if (member_is_refit(member)) return STATUS_OK; /* its steps repeat the trial's */
    record.member = (int)(member - shift->run->state.members);
    return records_add(&shift->worker->records, record);
}

/* ---- Training ---- */

/* The steps up to the member's next need of the host: a validation, a checkpoint or its end. */
static int64_t steps_ahead(const Member *member) {
    if (!member || member_validation_due(member)) return 0;
    const Position *at = &member->at;
    const int64_t every = member->candidate->settings->checkpoint_every;
    int64_t n = member_last_step(member) - at->step;
    if (member_validation_rows(member))
        n = min_int64(n, at->steps_per_epoch - at->step % at->steps_per_epoch);
    return every ? min_int64(n, every - at->step % every) : n;
}

/* Writes the member's next n steps `stride` apart, and returns their rows. Each epoch has its own
 * row order, which leaves out the member's fold, and may end in a short batch. */
static int64_t plan_steps(Step *steps, size_t stride, const Member *member, int n,
                          FactorCache *factors) {
    const Settings *settings = member->candidate->settings;
    const Position *at = &member->at;
    Coefs coefs[MAX_RUN_STEPS];
    const Optim optim = member_optim(member, member_is_refit(member));
    optim_many_coefs(coefs, &optim, at->step + 1, n, factors);
    const uint32_t shuffle_key = random_key((uint64_t)member->seed, STREAM_SHUFFLE),
                   dropout_key = random_key((uint64_t)member->seed, STREAM_DROPOUT);
    const int64_t batch = settings->batch, epoch_rows = member_training_rows(member);
    int64_t epoch = at->step / at->steps_per_epoch, place = at->step % at->steps_per_epoch,
            rows = 0;
    const Stretch gap = member_gap(member);
    for (int i = 0; i < n; epoch++, place = 0) {
        /* The key 0 is the file's order. */
        const uint32_t order =
            settings->shuffle ? random_bits(shuffle_key, (uint32_t)epoch) | 1 : 0;
        for (; i < n && place < at->steps_per_epoch; i++, place++) {
            const int64_t first = place * batch, taken = min_int64(batch, epoch_rows - first);
            steps[i * stride] =
                (Step){.first = (int32_t)first,
                       .rows = (int32_t)taken,
                       .order_key = order,
                       .dropout_key = random_bits(dropout_key, (uint32_t)(at->step + i + 1)),
                       .gap_first = gap.first,
                       .gap_rows = gap.count,
                       .coefs = coefs[i]};
            rows += taken;
        }
    }
    return rows;
}

/* Returns whether the step was skipped. */
static bool record_step(Position *at, const Step *step, const StepResult *result) {
    at->step++;
    if (step->first == 0) {
        at->epoch_loss = 0;
        at->epoch_rows = 0;
    }
    const bool skipped = !norm_is_finite(result->norm);
    at->skipped += skipped;
    at->skipped_in_a_row = skipped ? at->skipped_in_a_row + 1 : 0;
    if (!skipped) {
        at->epoch_loss += bounded(result->loss) * step->rows;
        at->epoch_rows += step->rows;
    }
    /* Later losses are compared with this one. That of a few rows can be near zero by luck. */
    if (at->step == 1)
        at->first_loss = fmax(bounded(result->loss), step->rows < 16 ? 0.1 : FLT_MIN);
    return skipped;
}

static Status record_steps(const Shift *shift, int seat, int n) {
    const Worker *worker = shift->worker;
    Member *member = worker->seats[seat].member;
    Position at = member->at; /* a copy stays in registers */
    const size_t seats = (size_t)worker->backend->seats;
    const int64_t every = member->candidate->settings->log_every;
    /* A run of a few steps cannot skip ten, so skipping most of them counts too. */
    const int64_t most_skips = min_int64(MAX_SKIPS_IN_A_ROW, at.steps / 2 + 1);
    int64_t next_log = (at.step / every + 1) * every, rows = 0;
    for (size_t i = (size_t)seat; i < n * seats && at.skipped_in_a_row < most_skips; i += seats) {
        const StepResult *result = &worker->results[i];
        const bool skipped = record_step(&at, &worker->steps[i], result);
        rows += worker->steps[i].rows;
        if (at.step == next_log || at.step == 1 || at.step == at.steps ||
            (skipped && run_is_lone(shift->run)))
            TRY(log_record(shift, member,
                           (Record){0, SPLIT_TRAIN, at.step, result->loss, result->norm}));
        if (at.step == next_log) next_log += every;
    }
    member->at = at;
    member->rows_trained += rows;
    if (at.skipped_in_a_row < most_skips) return STATUS_OK;
    return engine_too_many_skips(at.step, at.skipped_in_a_row);
}

/* A seat with fewer than n steps ahead sits out the rest, so that all validate together. */
static Status train_some(Shift *shift, int n) {
    Worker *worker = shift->worker;
    const int seats = worker->backend->seats;
    int taken[MAX_SEATS];
    int64_t rows = 0;
    for (int seat = 0; seat < seats; seat++) {
        const Member *member = worker->seats[seat].member;
        Step *steps = worker->steps + seat;
        taken[seat] = (int)min_int64(n, steps_ahead(member));
        if (taken[seat])
            rows = max_int64(rows, plan_steps(steps, seats, member, taken[seat], worker->factors));
        for (size_t i = taken[seat]; i < (size_t)n; i++) steps[i * seats] = (Step){0};
    }
    TRY(run_steps(shift, SPLIT_TRAIN, n, rows));
    for (int seat = 0; seat < seats; seat++) {
        if (!taken[seat]) continue;
        Member *member = worker->seats[seat].member;
        TRY(run_drop_if_diverged(shift->run, member, record_steps(shift, seat, taken[seat])));
        shift->checkpoint_due |= member_checkpoint_due(member);
    }
    return STATUS_OK;
}

/* ---- Validation, after each epoch and after the last step ---- */

/* While the rate is high, predicted quantiles wander from epoch to epoch, and an early epoch may
 * fit the validation rows best by chance. Chance explains a few times 1 / rows of the loss. So a
 * later, steadier epoch is preferred if it is worse by less than this share, which grows with the
 * steps between the two. */
static double allowance_for_luck(const Member *member) {
    const Position *at = &member->at;
    if (!member_training(member)->encoding->quantiles.count) return 0;
    return fmin(10.0 / member_validation_rows(member), 0.05) * (double)(at->step - at->best_step) /
           (double)at->steps;
}

/* Returns whether these are the weights to keep. */
static bool note_if_best(Position *at, Keep keep, double allowance) {
    const bool both_finite = fmax(at->val_loss, at->best_loss) < FLT_MAX;
    const bool better =
        keep == KEEP_ACCURACY && both_finite && at->val_accuracy != at->best_accuracy
            ? at->val_accuracy > at->best_accuracy
            : at->val_loss < at->best_loss * (1 + allowance);
    if (at->best_step && !better) {
        at->stale_epochs++;
        return false;
    }
    at->best_step = at->step;
    at->best_loss = at->val_loss;
    at->best_accuracy = at->val_accuracy;
    at->stale_epochs = 0;
    return keep != KEEP_LAST;
}

static Status finish_validation(const Shift *shift, Seat *seat, bool *keep) {
    Member *member = seat->member;
    const Settings *settings = member->candidate->settings;
    Position *at = &member->at;
    /* Several members would flood the log with a line for every epoch. */
    const bool logged = run_is_lone(shift->run) || run_is_racing(shift->run) ||
                        at->step == at->steps ||
                        at->step / settings->log_every > at->validated_step / settings->log_every;
    at->validated_step = at->step;
    const double weight = member->fold ? member->fold->weight : seat->validation.rows;
    at->val_loss = bounded(seat->validation.loss / weight);
    at->val_accuracy = weight > 0 ? seat->validation.hits / weight : 0;
    seat->validation = (Validation){0};
    *keep = note_if_best(at, settings->keep, allowance_for_luck(member));
    const Record record = {0, SPLIT_VALIDATE, at->step, at->val_loss, at->val_accuracy};
    return logged ? log_record(shift, member, record) : STATUS_OK;
}

static int32_t rows_to_validate(const Seat *seat) {
    return seat->member ? member_validation_rows(seat->member) - seat->validation.rows : 0;
}

/* Every seated member is due. */
static Status validate_some(const Shift *shift) {
    Worker *worker = shift->worker;
    const int seats = worker->backend->seats, batch = worker->backend->plan.micro_batch;
    int64_t rows = 0;
    for (int seat = 0; seat < seats; seat++)
        rows = max_int64(rows, rows_to_validate(&worker->seats[seat]));
    const int ranks = shift->run->reducer ? shift->run->reducer->ranks->count : 1;
    rows = min_int64(rows, (int64_t)max_int(call_limit(shift, SPLIT_VALIDATE), ranks) * batch);
    const int n = tree_parts((int)rows, batch);
    for (int i = 0; i < n * seats; i++) {
        Seat *seat = &worker->seats[i % seats];
        const Fold *fold = seat->member ? seat->member->fold : NULL;
        worker->steps[i] =
            (Step){.first = (fold ? fold->validation.first : 0) + seat->validation.rows,
                   .rows = min_int(batch, rows_to_validate(seat))};
        seat->validation.rows += worker->steps[i].rows;
    }
    TRY(run_steps(shift, SPLIT_VALIDATE, n, rows));
    for (int i = 0; i < n * seats; i++) {
        Validation *sums = &worker->seats[i % seats].validation;
        if (!worker->steps[i].rows) continue;
        sums->loss += (double)worker->results[i].loss * worker->steps[i].rows;
        sums->hits += worker->results[i].hits;
    }
    bool keep[MAX_SEATS] = {0}, any = false;
    for (int seat = 0; seat < seats; seat++) {
        if (!worker->seats[seat].member || rows_to_validate(&worker->seats[seat])) continue;
        TRY(finish_validation(shift, &worker->seats[seat], &keep[seat]));
        any |= keep[seat];
    }
    return any ? worker->backend->ops.keep(worker->backend, keep) : STATUS_OK;
}

/* ---- A worker's round ---- */

static bool loss_blew_up(const Member *member) {
    const Position *at = &member->at;
    const double untrained = fmax(at->first_loss, member->untrained_loss);
    return at->epoch_loss > 100 * untrained * (double)at->epoch_rows;
}

/* Takes a member's weights from its seat. One that is paused will need its moments, and a lone
 * net's last checkpoint has them. */
static Status finish_member(const Shift *shift, int seat) {
    Member *member = shift->worker->seats[seat].member;
    const Position *at = &member->at;
    if (loss_blew_up(member))
        return fail(STATUS_DIVERGED,
                    "Diverged at step %lld: the last epoch's loss is %.3g, and the"
                    " first step's was %.3g; lower --lr",
                    (long long)at->step, member_loss(member), at->first_loss);
    const bool lone = run_is_lone(shift->run), paused = member_is_paused(member);
    TRY(member_read(member, shift->worker->backend, seat,
                    paused || (lone && shift->run->has_folder)));
    if (member_is_refit(member)) member_end_refit(member);
    if (!lone && !paused) member_shed(member);
    return STATUS_OK;
}

/* One call of the back end. */
static Status advance(Shift *shift) {
    Worker *worker = shift->worker;
    const int seats = worker->backend->seats;
    int64_t n = 0;
    for (int seat = 0; seat < seats; seat++)
        n = max_int64(n, steps_ahead(worker->seats[seat].member));
    TRY(n ? train_some(shift, (int)min_int64(n, call_limit(shift, SPLIT_TRAIN)))
          : validate_some(shift));
    for (int seat = 0; seat < seats; seat++) {
        Member *member = worker->seats[seat].member;
        if (member) member->moved = true;
        if (!member || member_has_work(member)) continue;
        if (!member_dropped(member) && !member->at.undone)
            TRY(run_drop_if_diverged(shift->run, member, finish_member(shift, seat)));
        worker_free_seat(worker, seat);
    }
    return STATUS_OK;
}

/* A lone net's round is one call, so that its caller hears of every validation. */
static Status work(Worker *worker, void *context) {
    Run *run = context;
    Shift shift = {run, worker, .seconds_left = run->round_seconds};
    const double end = clock_now() + shift.seconds_left;
    do {
        TRY(worker_seat_members(worker));
        if (!worker->seated) break;
        TRY(advance(&shift));
        shift.seconds_left = end - clock_now();
    } while (!run_is_lone(run) && shift.seconds_left > 0 && !shift.checkpoint_due);
    return STATUS_OK;
}

/* ---- The loop ---- */

/* Workers and ranks wait for the slowest one's last step, so slow steps get longer rounds. */
static Status plan_next_round(Run *run) {
    enum { STEPS_A_ROUND = 25, LONGEST = 5 };
    if (run_is_lone(run)) return STATUS_OK;
    int fewest = STEPS_A_ROUND;
    for (int w = 0; w < run->crew.worker_count; w++)
        if (run->crew.workers[w].seated)
            fewest = min_int(fewest, run->crew.workers[w].call_steps[SPLIT_TRAIN]);
    TRY(ranks_least(run->settings->ranks, &fewest));
    run->round_seconds = CALL_SECONDS * fmin((double)STEPS_A_ROUND / fewest, LONGEST);
    return STATUS_OK;
}

static Status train_a_round(Run *run) {
    Status status = crew_round(&run->crew, work, run, &run->records);
    status = training_check(&run->row_sets->training, status); /* a mapped file may have changed */
    if (!status)
        status = share_progress(run_dealing_ranks(run), run->state.members, run->state.count,
                                &run->records);
    TRY(metrics_write(&run->folder, &run->records, run->state.members, run->state.count));
    TRY(records_move(&run->history, &run->records));
    TRY(status);
    TRY(run_report_dropped(run));
    return plan_next_round(run);
}

static bool work_left(const Run *run) {
    for (int i = 0; i < run->state.count; i++)
        if (member_has_work(&run->state.members[i])) return true;
    return false;
}

/* A lone net that is going wrong keeps the checkpoint from before it did. */
static bool going_wrong(const Run *run) {
    const Position *at = &run->state.members->at;
    return run_is_lone(run) &&
           (at->skipped_in_a_row || loss_blew_up(run->state.members) || at->val_loss >= FLT_MAX);
}

/* The last step's checkpoint waits until its weights have passed the final check. */
static Status save_if_due(Run *run) {
    const Position *at = &run->state.members->at;
    int later = run->settings->checkpoint_every || clock_now() < run->next_save;
    for (int i = 0; i < run->state.count; i++)
        later &= !member_checkpoint_due(&run->state.members[i]);
    later |= going_wrong(run) || (run_is_lone(run) && at->step == at->steps);
    TRY(ranks_broadcast(run->settings->ranks, 0, &later, sizeof later));
    return later ? STATUS_OK : run_save_checkpoint(run);
}

static bool goes_on(const Run *run, mlpc_callback callback, void *context) {
    if (!callback) return true;
    const mlpc_progress progress = run_progress(run);
    return callback(&progress, context);
}

/* Once no member has work left, a race goes on to its next part. Otherwise the members are judged,
 * and those of the model may start again on all rows. */
static Status end_stage(Run *run, bool *over) {
    TRY(share_weights(run_dealing_ranks(run), run->state.members, run->state.count));
    if (run_is_racing(run)) return race_advance(run);
    TRY(run_judge(run));
    TRY(run_begin_refits(run));
    *over = !work_left(run);
    return *over ? STATUS_OK : run_reseat(run);
}

static Status train(Run *run, mlpc_callback callback, void *context) {
    for (bool over = false; !over;) {
        if (!work_left(run)) {
            const int threads = threads_swap(threads_wanted(run->settings));
            const Status status = end_stage(run, &over);
            threads_swap(threads);
            TRY(status);
            continue;
        }
        const double start = clock_now();
        TRY(train_a_round(run));
        TRY(save_if_due(run));
        run->seconds += clock_now() - start;
        int all_go_on = goes_on(run, callback, context);
        TRY(ranks_least(run->settings->ranks, &all_go_on));
        if (!all_go_on) return going_wrong(run) ? STATUS_OK : run_save_checkpoint(run);
    }

    /* The checkpoint comes last: until it says that the run is over, a resume redoes the rest. */
    TRY(run_save_model(run));
    run->state.at.finished = 1;
    goes_on(run, callback, context);
    return run_save_checkpoint(run);
}

Status run_train(Run *run, mlpc_callback callback, void *context) {
    if (run->failure) return fail(run->failure, "this run has already failed");
    if (run->state.at.finished) return STATUS_OK;
    if (run->crew.on_gpu) TRY(fork_check_cuda());
    run->round_seconds = CALL_SECONDS;
    run->failure = ranks_settle(run->settings->ranks, train(run, callback, context));
    Text notes = {0};
    folder_describe_pending(&run->folder, &notes);
    return settings_say(run->settings, &notes, run->failure);
}
