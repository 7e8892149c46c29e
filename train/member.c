#include "train/member.h"

#include <stdio.h>

#include "base/grow.h"
#include "data/encode/baseline.h"
#include "train/engine.h"

double member_loss(const Member *member) {
    const Position *at = &member->at;
    return at->epoch_rows ? at->epoch_loss / (double)at->epoch_rows : NAN;
}

const Examples *member_examples(const Member *member, Split split) {
    const Training *training = member_training(member);
    if (member->fold) return training->train;
    if (split == SPLIT_VALIDATE) return training->validate;
    return member_is_refit(member) ? training->all : training->train;
}

Stretch member_gap(const Member *member) {
    return member->fold && !member_is_refit(member) ? member->fold->gap : (Stretch){0};
}

int32_t member_training_rows(const Member *member) {
    return examples_rows(member_examples(member, SPLIT_TRAIN)).count - member_gap(member).count;
}

int32_t member_validation_rows(const Member *member) {
    if (member_is_refit(member)) return 0;
    return member->fold ? member->fold->validation.count
                        : member->candidate->rows->rows[SPLIT_VALIDATE];
}

/* Folds that differ by one row take the same steps, so that they validate together. */
Status member_plan(Member *member) {
    const Settings *settings = member->candidate->settings;
    const int32_t own = member_training_rows(member),
                  fewest = member->candidate->rows->rows[SPLIT_TRAIN];
    Position *at = &member->at;
    at->steps_per_epoch = ceil_div(own == fewest + 1 ? fewest : own, settings->batch);
    at->steps = settings_steps(settings, at->steps_per_epoch);
    member->untrained_loss = member->candidate->untrained_loss;
    if (!member_is_refit(member)) return STATUS_OK;
    /* A whole schedule, so that it ends at a low rate. For amounts, its rates add up to a little
     * less than the trial's did until the kept step. A classifier that peaked early loses far more
     * by going on too long than by stopping short, and has no validation to stop it. */
    const double kept = (double)member_kept_step(member) / (double)at->trial_steps;
    const double share = member_training(member)->encoding->task == TASK_REGRESS
                             ? fmin(1, kept + 0.5 * sin(M_PI * kept) / M_PI)
                             : kept;
    at->steps = (int64_t)ceil(share * (double)at->steps);
    return untrained_loss(member_examples(member, SPLIT_TRAIN), settings->batch,
                          &member->untrained_loss);
}

Optim member_optim(const Member *member, bool refit) {
    const Position *at = &member->at;
    Optim optim = member->candidate->settings->optim;
    optim.steps = member_is_refit(member) && !refit ? at->trial_steps : at->steps;
    if (refit) optim.warmup = min_int64(optim.warmup, at->steps / 4);
    return optim;
}

int64_t member_last_step(const Member *member) {
    return member->pause ? member->pause : member->at.steps;
}

bool member_checkpoint_due(const Member *member) {
    const int64_t every = member->candidate->settings->checkpoint_every, step = member->at.step;
    return every && step % every == 0 && step != member->saved_step;
}

bool member_validation_due(const Member *member) {
    const Position *at = &member->at;
    return member_validation_rows(member) && at->validated_step < at->step &&
           (at->step % at->steps_per_epoch == 0 || at->step == at->steps);
}

static bool would_go_on(const Member *member) {
    const Position *at = &member->at;
    const int patience = member->candidate->settings->patience;
    const bool out_of_patience = patience && at->stale_epochs >= patience;
    return !member_dropped(member) && !at->retired && at->step < at->steps && !out_of_patience;
}

bool member_has_work(const Member *member) {
    return (!member_dropped(member) && member_validation_due(member)) ||
           (would_go_on(member) && member->at.step < member_last_step(member));
}

bool member_is_paused(const Member *member) {
    return would_go_on(member) && !member_has_work(member);
}

bool member_keeps_best(const Member *member) {
    if (!member->candidate) return member->state[STATE_KEPT]; /* its run had finished */
    return member->at.best_step && member->candidate->settings->keep != KEEP_LAST;
}

int64_t member_kept_step(const Member *member) {
    const Position *at = &member->at;
    if (at->undone && !member_is_refit(member)) return 0;
    if (member_keeps_best(member)) return at->best_step;
    return member_is_refit(member) ? at->trial_step : at->step;
}

const Training *member_training(const Member *member) {
    return member->fold ? &member->fold->training : &member->candidate->rows->training;
}

static State kept_state(const Member *member) {
    return member->state[STATE_KEPT] ? STATE_KEPT : STATE_PARAMS;
}

Model member_model(const Member *member, const Encoding *encoding) {
    return (Model){.net = member->net,
                   .params = member->state[kept_state(member)],
                   .encoding = (Encoding *)encoding};
}

Model member_trial_model(const Member *member, const Encoding *encoding) {
    Model model = member_model(member, encoding);
    if (member_is_refit(member) && member->state[STATE_EARLIER])
        model.params = member->state[STATE_EARLIER];
    return model;
}

static void move_state(Member *member, int to, int from) {
    member->state[to] = member->state[from];
    member->state[from] = NULL;
}

Status member_begin_refit(Member *member) {
    Position *at = &member->at;
    member_shed(member);
    move_state(member, STATE_KEPT, STATE_PARAMS);
    at->trial_step = at->step;
    at->trial_steps = at->steps;
    at->step = at->stale_epochs = at->skipped_in_a_row = at->polished = member->saved_step = 0;
    TRY(member_plan(member));
    return member_draw_weights(member);
}

void member_end_refit(Member *member) { move_state(member, STATE_EARLIER, STATE_KEPT); }

void member_undo_refit(Member *member) {
    Position *at = &member->at;
    if (member->state[STATE_EARLIER]) move_state(member, STATE_KEPT, STATE_EARLIER);
    member_shed(member);
    at->step = at->steps;
    at->epoch_loss = 0;
    at->epoch_rows = at->skipped_in_a_row = 0;
    at->undone = at->polished = true;
}

Status member_draw_weights(Member *member) {
    return engine_draw_weights(&member->state[STATE_PARAMS], &member->net, member->seed);
}

Status member_write(const Member *member, Backend *backend, int seat, bool seat_was_used) {
    float *zeros = NULL;
    if (seat_was_used) TRY(NEW(zeros, member->net.size));
    Status status = STATUS_OK;
    for (int state = 0; state <= STATE_KEPT && !status; state++) {
        const float *values = member->state[state];
        if (!values && state != STATE_KEPT) values = zeros;
        if (values) status = backend->ops.write(backend, seat, state, values);
    }
    free(zeros);
    return status;
}

static Status read_state(Member *member, Backend *backend, int seat, State state) {
    float **values = &member->state[state];
    if (!*values) TRY(NEW(*values, member->net.size));
    return engine_read_state(backend, seat, state, *values, member->at.step);
}

/* The latest weights are read even when others are kept, to check them. */
Status member_read(Member *member, Backend *backend, int seat, bool with_moments) {
    TRY(read_state(member, backend, seat, STATE_PARAMS));
    if (member_keeps_best(member) && !member_is_refit(member))
        TRY(read_state(member, backend, seat, STATE_KEPT));
    if (!with_moments || member->at.step == 0) return STATUS_OK;
    TRY(read_state(member, backend, seat, STATE_MEAN));
    if (member->candidate->settings->optim.optimizer != OPTIMIZER_ADAMW) return STATUS_OK;
    return read_state(member, backend, seat, STATE_SQUARE);
}

void member_shed(Member *member) {
    const State state = kept_state(member);
    float *kept = member->state[state], *earlier = member->state[STATE_EARLIER];
    member->state[state] = member->state[STATE_EARLIER] = NULL;
    member_free(member);
    member->state[STATE_PARAMS] = kept;
    member->state[STATE_EARLIER] = earlier;
}

void member_drop(Member *member) {
    snprintf(member->failure, sizeof member->failure, "%s", error_message());
    member_free(member);
}

void member_free(Member *member) {
    for (int state = 0; state < MEMBER_STATES; state++) {
        free(member->state[state]);
        member->state[state] = NULL;
    }
}
