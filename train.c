/* The training loop. Start at `train`, near the end; what it calls is above it, in order.
 *
 * The host never waits on a single step. It works out the next n steps ahead, hands them to the
 * back end in one call, and reads their losses afterwards. A step is a pure function of its number
 * and the seed, so neither n nor a stop and a resume changes a bit.
 *
 * Where ranks share a run, each goes through this same loop with the same losses, and only the
 * first has a folder. They need agree only on what clocks and callbacks decide.
 *
 * model/walk.c has what one step does; train/open.c has all that comes before the first. */
#include "train.h"

#include "base/clock.h"
#include "base/grow.h"
#include "base/integers.h"
#include "model/walk.h"

/* Long enough to hide a GPU's launch, short enough for Ctrl-C and a progress bar. */
static const double CALL_SECONDS = 0.1;

/* Runs the first n of run->steps, and sizes the next call from the time that they took. It counts
 * rows, because one short batch would make full ones look fast. */
static Status run_steps(Run *run, Split split, int n) {
    const double start = clock_now();
    TRY(run->reducer ? walk_shared_steps(run->reducer, split, run->steps, run->results, n)
                     : walk_steps(run->backend, split, run->steps, run->results, n));
    const Plan *plan = &run->backend->plan;
    double rows = 0;
    for (int i = 0; i < n; i++) rows += run->steps[i].rows;
    const double full_steps = rows / (split == SPLIT_TRAIN ? plan->batch : plan->micro_batch);
    const double fitting = full_steps * CALL_SECONDS / (clock_now() - start);
    run->call_steps[split] = (int)fmax(1, fmin(fitting, MAX_RUN_STEPS));
    /* Ranks must make calls of one size. Meeting also passes on any failure before a save. */
    return ranks_least(run->settings->ranks, &run->call_steps[split]);
}

/* ---- Training ---- */

/* Step `number` counts from 1. Each epoch has its own row order, and may end in a short batch. */
static Step plan_step(const Run *run, int64_t number) {
    const Settings *settings = run->settings;
    const int64_t epoch = (number - 1) / run->state.at.steps_per_epoch;
    const int64_t first = (number - 1) % run->state.at.steps_per_epoch * settings->batch;
    Step step = engine_step(settings, number,
                            (int)min_int64(settings->batch, run->rows[SPLIT_TRAIN] - first));
    step.first = (int32_t)first;
    if (settings->shuffle) {
        const uint32_t key = random_key((uint64_t)settings->seed, STREAM_SHUFFLE);
        step.order_key = random_bits(key, (uint32_t)epoch) | 1; /* 0 would be the file's order */
    }
    return step;
}

/* A checkpoint holds only finite numbers; fmin turns a NaN into the bound too. */
static double bounded(double loss) { return fmin(loss, FLT_MAX); }

static Status record_step(Run *run, const Step *step, const StepResult *result) {
    Position *at = &run->state.at;
    at->step++;
    run->rows_trained += step->rows;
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

    if (skipped || at->step == 1 || at->step == at->steps ||
        at->step % run->settings->log_every == 0)
        TRY(run_log_step(run, result));
    /* A run of a few steps cannot skip ten, so skipping most of them counts too. */
    if (at->skipped_in_a_row < min_int64(MAX_SKIPS_IN_A_ROW, at->steps / 2 + 1)) return STATUS_OK;
    return engine_too_many_skips(at->step, at->skipped_in_a_row);
}

/* Trains up to the next thing that needs the host: a validation, a checkpoint or the end. */
static Status train_some(Run *run) {
    const Position *at = &run->state.at;
    const int64_t every = run->settings->checkpoint_every;
    int64_t n = min_int64(run->call_steps[SPLIT_TRAIN], at->steps - at->step);
    if (run->rows[SPLIT_VALIDATE])
        n = min_int64(n, at->steps_per_epoch - at->step % at->steps_per_epoch);
    if (every) n = min_int64(n, every - at->step % every);

    for (int i = 0; i < n; i++) run->steps[i] = plan_step(run, at->step + i + 1);
    TRY(run_steps(run, SPLIT_TRAIN, (int)n));
    for (int i = 0; i < n; i++) TRY(record_step(run, &run->steps[i], &run->results[i]));
    return STATUS_OK;
}

/* ---- Validation, after each epoch and after the last step ---- */

static bool validation_due(const Run *run) {
    const Position *at = &run->state.at;
    return run->rows[SPLIT_VALIDATE] && at->validated_step < at->step &&
           (at->step % at->steps_per_epoch == 0 || at->step == at->steps);
}

static Status keep_if_best(Run *run) {
    Position *at = &run->state.at;
    const bool both_finite = fmax(at->val_loss, at->best_loss) < FLT_MAX;
    const bool better =
        run->settings->keep == KEEP_ACCURACY && both_finite && at->val_accuracy != at->best_accuracy
            ? at->val_accuracy > at->best_accuracy
            : at->val_loss < at->best_loss;
    if (at->best_step && !better) {
        at->stale_epochs++;
        return STATUS_OK;
    }
    at->best_step = at->step;
    at->best_loss = at->val_loss;
    at->best_accuracy = at->val_accuracy;
    at->stale_epochs = 0;
    if (run->settings->keep == KEEP_LAST) return STATUS_OK;
    if (!run->state.best) TRY(NEW(run->state.best, run->state.model.net.size));
    return engine_read(run->backend, run->state.best, at->step);
}

static Status validate_some(Run *run) {
    Validation *sums = &run->validation;
    const int32_t rows = run->rows[SPLIT_VALIDATE];
    const int most = (int)fmax(run->call_steps[SPLIT_VALIDATE], ranks_count(run->settings->ranks));
    int n = 0;
    for (; n < most && sums->rows < rows; n++) {
        const int64_t taken = min_int64(run->backend->plan.micro_batch, rows - sums->rows);
        run->steps[n] = (Step){.first = sums->rows, .rows = (int32_t)taken};
        sums->rows += run->steps[n].rows;
    }
    TRY(run_steps(run, SPLIT_VALIDATE, n));
    for (int i = 0; i < n; i++) {
        sums->loss += (double)run->results[i].loss * run->steps[i].rows;
        sums->hits += run->results[i].hits;
    }
    if (sums->rows < rows) return STATUS_OK;

    Position *at = &run->state.at;
    at->validated_step = at->step;
    at->val_loss = bounded(sums->loss / rows);
    at->val_accuracy = (double)sums->hits / rows;
    *sums = (Validation){0};
    TRY(run_log_validation(run));
    return keep_if_best(run);
}

/* ---- The loop ---- */

static bool work_left(const Run *run) {
    const Position *at = &run->state.at;
    const bool out_of_patience =
        run->settings->patience && at->stale_epochs >= run->settings->patience;
    return validation_due(run) || (at->step < at->steps && !out_of_patience);
}

static bool loss_blew_up(const Run *run) {
    const Position *at = &run->state.at;
    return at->epoch_loss >
           100 * fmax(at->first_loss, run->untrained_loss) * (double)at->epoch_rows;
}

/* A run that is going wrong keeps the checkpoint from before it did. */
static bool going_wrong(const Run *run) {
    const Position *at = &run->state.at;
    return at->skipped_in_a_row || loss_blew_up(run) || at->val_loss >= FLT_MAX;
}

/* The last step's checkpoint waits until its weights have passed the final check. */
static bool checkpoint_due(const Run *run) {
    const Position *at = &run->state.at;
    const int64_t every = run->settings->checkpoint_every;
    if (at->step == run->saved_step || at->step == at->steps || going_wrong(run)) return false;
    return every ? at->step % every == 0 : clock_now() >= run->next_save;
}

static bool goes_on(const Run *run, mlpc_callback callback, void *context) {
    const mlpc_progress progress = run_progress(run);
    return !callback || callback(&progress, context);
}

static Status train(Run *run, mlpc_callback callback, void *context) {
    Position *at = &run->state.at;
    while (work_left(run)) {
        const double start = clock_now();
        const Status status = validation_due(run) ? validate_some(run) : train_some(run);
        TRY(training_check(&run->training, status)); /* a mapped file may have changed */
        TRY(folder_flush(&run->folder, NULL));
        if (checkpoint_due(run)) TRY(run_save_checkpoint(run));
        run->seconds += clock_now() - start;
        int all_go_on = goes_on(run, callback, context);
        TRY(ranks_least(run->settings->ranks, &all_go_on));
        if (!all_go_on) return going_wrong(run) ? STATUS_OK : run_save_checkpoint(run);
    }
    if (loss_blew_up(run))
        return fail(STATUS_DIVERGED,
                    "Diverged at step %lld: the last epoch's loss is %.3g, and the"
                    " first step's was %.3g; lower --lr",
                    (long long)at->step, at->epoch_loss / (double)at->epoch_rows, at->first_loss);
    TRY(run_try_model(run));

    /* The checkpoint comes last: until it says that the run is over, a resume redoes the rest. */
    TRY(run_save_model(run));
    at->finished = 1;
    goes_on(run, callback, context);
    return run_save_checkpoint(run);
}

Status run_train(Run *run, mlpc_callback callback, void *context) {
    if (run->failure) return fail(run->failure, "this run has already failed");
    if (run->state.at.finished) return STATUS_OK;
    TRY(engine_check(run->backend));
    run->failure = ranks_settle(run->settings->ranks, train(run, callback, context));
    Text notes = {0};
    folder_describe_pending(&run->folder, &notes);
    return settings_say(run->settings, &notes, run->failure);
}
