#include "train/member.h"

#include <stdio.h>

#include "base/grow.h"
#include "train/engine.h"

double member_loss(const Member *member) {
    const Position *at = &member->at;
    return at->epoch_rows ? at->epoch_loss / (double)at->epoch_rows : NAN;
}

int32_t member_training_rows(const Member *member) {
    const int32_t all = examples_rows(member_training(member)->train).count;
    return member->fold ? all - member->fold->gap.count : all;
}

int32_t member_validation_rows(const Member *member) {
    return member->fold ? member->fold->validation.count
                        : member->candidate->rows->rows[SPLIT_VALIDATE];
}

bool member_checkpoint_due(const Member *member) {
    const int64_t every = member->candidate->settings->checkpoint_every, step = member->at.step;
    return every && step % every == 0 && step != member->saved_step;
}

bool member_validation_due(const Member *member) {
    const Position *at = &member->at;
    return member->candidate->rows->rows[SPLIT_VALIDATE] && at->validated_step < at->step &&
           (at->step % at->steps_per_epoch == 0 || at->step == at->steps);
}

bool member_has_work(const Member *member) {
    const Position *at = &member->at;
    const int patience = member->candidate->settings->patience;
    const bool out_of_patience = patience && at->stale_epochs >= patience;
    return !member_dropped(member) &&
           (member_validation_due(member) || (at->step < at->steps && !out_of_patience));
}

bool member_keeps_best(const Member *member) {
    if (!member->candidate) return member->state[STATE_KEPT]; /* its run had finished */
    return member->at.best_step && member->candidate->settings->keep != KEEP_LAST;
}

int64_t member_kept_step(const Member *member) {
    return member_keeps_best(member) ? member->at.best_step : member->at.step;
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

Status member_draw_weights(Member *member) {
    float **params = &member->state[STATE_PARAMS];
    if (*params) return STATUS_OK;
    TRY(NEW(*params, member->net.size));
    net_init(&member->net, *params, (uint64_t)member->seed);
    return STATUS_OK;
}

Status member_write(const Member *member, Backend *backend, int seat, bool seat_was_used) {
    float *zeros = NULL;
    if (seat_was_used) TRY(NEW(zeros, member->net.size));
    Status status = STATUS_OK;
    for (int state = 0; state < MEMBER_STATES && !status; state++) {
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
    if (member_keeps_best(member)) TRY(read_state(member, backend, seat, STATE_KEPT));
    if (!with_moments || member->at.step == 0) return STATUS_OK;
    TRY(read_state(member, backend, seat, STATE_MEAN));
    if (member->candidate->settings->optim.optimizer != OPTIMIZER_ADAMW) return STATUS_OK;
    return read_state(member, backend, seat, STATE_SQUARE);
}

void member_shed(Member *member) {
    const State state = kept_state(member);
    float *kept = member->state[state];
    member->state[state] = NULL;
    member_free(member);
    member->state[STATE_PARAMS] = kept;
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
