#include "train/run.h"

#include <string.h>

#include "base/clock.h"
#include "base/grow.h"
#include "train/find.h"
#include "train/share.h"

/* ---- Members that diverge ---- */

Status run_drop_if_diverged(const Run *run, Member *member, Status status) {
    if (status != STATUS_DIVERGED || run_is_lone(run)) return status;
    member_drop(member);
    return STATUS_OK;
}

Status run_report_dropped(Run *run) {
    enum { MOST_NAMED = 10 };
    Text notes = {0};
    int dropped = 0;
    for (int i = 0; i < run->state.count; i++) {
        Member *member = &run->state.members[i];
        dropped += member_dropped(member);
        if (!member_dropped(member) || member->reported) continue;
        member->reported = true;
        if (run->dropped++ == MOST_NAMED) text_add(&notes, "more members were dropped\n");
        if (run->dropped > MOST_NAMED) continue;
        const Text *flags = &member->candidate->flags;
        text_add(&notes, "dropped member %d", i);
        if (flags->length) text_add(&notes, " (%s)", flags->chars);
        text_add(&notes, ": %s\n", member->failure);
    }
    TRY(settings_say(run->settings, &notes, STATUS_OK));
    if (dropped < run->state.count) return STATUS_OK;
    return fail(STATUS_DIVERGED, "all %d members were dropped. The first: %s", dropped,
                run->state.members->failure);
}

/* ---- Saving ---- */

/* Brings the host's copies up to date. One of several members that holds a value that is not finite
 * is about to be dropped, by its own steps and not by the clock. Until then nothing is saved. */
static Status gather_members(Run *run, int *sound) {
    const Status status = crew_read(&run->crew, true);
    *sound = !status;
    if (status != STATUS_DIVERGED || run_is_lone(run)) TRY(status);
    Ranks *ranks = run_dealing_ranks(run);
    TRY(ranks_least(ranks, sound));
    return *sound ? share_weights(ranks, run->state.members, run->state.count) : STATUS_OK;
}

Status run_save_checkpoint(Run *run) {
    enum { TRAINING_PER_SAVING = 50 };
    Checkpoint *state = &run->state;
    if (!(run_is_lone(run) ? run->folder.path != NULL : run->has_folder)) return STATUS_OK;
    const double start = clock_now();
    int sound = 0;
    TRY(gather_members(run, &sound));
    if (!sound) return STATUS_OK;
    if (run->folder.path) {
        TRY(folder_flush(&run->folder, &state->at.metrics_bytes));
        TRY(checkpoint_save(state, run->folder.checkpoint));
    }
    const double end = clock_now();
    for (int i = 0; i < state->count; i++) state->members[i].saved_step = state->members[i].at.step;
    run->next_save = end + fmax(SECONDS_BETWEEN_SAVES, TRAINING_PER_SAVING * (end - start));
    return STATUS_OK;
}

/* ---- Models ---- */

/* The ensemble borrows the weights and the encodings. Free its list of members. */
static Status gather(Ensemble *ensemble, const Candidate *candidate, const Fold *fold) {
    TRY(NEW(ensemble->members, candidate->count));
    for (int i = 0; i < candidate->count; i++) {
        const Member *member = &candidate->members[i];
        if (member_dropped(member) || (fold && member->fold != fold)) continue;
        ensemble->members[ensemble->count++] =
            member_model(member, member_training(member)->encoding);
    }
    return STATUS_OK;
}

/* The same, for the model that the run would end with now. */
static Status gather_kept(Ensemble *ensemble, const Run *run) {
    if (run->failure == STATUS_DEVICE)
        return fail(STATUS_DEVICE, "this run's weights went with the device or rank that failed");
    if (run->failure == STATUS_DIVERGED)
        return fail(STATUS_DIVERGED, "this run diverged, and has no model");
    if (!run_is_lone(run))
        return run->chosen ? gather(ensemble, run->chosen, NULL)
                           : fail(STATUS_USAGE,
                                  "a run of several members has a model only once it has finished");
    TRY(crew_read(&run->crew, false));
    TRY(NEW(ensemble->members, 1));
    ensemble->members[ensemble->count++] =
        member_model(run->state.members, run->state.encodings[0]);
    return STATUS_OK;
}

static Status load_gathered(LoadedModel **model, Ensemble *ensemble, Status status) {
    *model = NULL;
    if (!status && ensemble->count)
        status = loaded_copy_ensemble(model, ensemble, threads_wanted(settings_or_none(NULL)));
    free(ensemble->members);
    return status;
}

Status candidate_model(const Candidate *candidate, const Fold *fold, LoadedModel **model) {
    Ensemble ensemble = {0};
    return load_gathered(model, &ensemble, gather(&ensemble, candidate, fold));
}

Status run_model(const Run *run, LoadedModel **model) {
    if (!run->candidates && !run_is_lone(run)) /* it had finished before it was resumed */
        return model_find_loaded(model, run->folder.model, settings_or_none(NULL));
    Ensemble ensemble = {0};
    return load_gathered(model, &ensemble, gather_kept(&ensemble, run));
}

Status run_save_model(Run *run) {
    if (!run->folder.path) return STATUS_OK;
    Ensemble ensemble = {0};
    Status status = gather_kept(&ensemble, run);
    if (!status) status = ensemble_save(&ensemble, run->folder.model, true);
    free(ensemble.members);
    return status ? status : folder_publish(&run->folder);
}

/* ---- Progress ---- */

/* The member that is doing best, by its latest losses. */
static const Member *leader_of(const Run *run) {
    const Member *leader = run->state.members;
    for (const Member *member = leader; member < run->state.members + run->state.count; member++) {
        const Position *at = &member->at, *best = &leader->at;
        if (member_dropped(member) || !at->step) continue;
        if (member_dropped(leader) || !best->step ||
            (at->validated_step
                 ? !best->validated_step || at->val_loss < best->val_loss
                 : !best->validated_step && member_loss(member) < member_loss(leader)))
            leader = member;
    }
    return leader;
}

/* Steps are means over the members, in which one that has stopped counts as if it had gone on. */
static void add_members(mlpc_progress *progress, const Run *run) {
    double step = 0, steps = 0, kept_step = 0, kept = 0;
    for (const Member *member = run->state.members; member < run->state.members + run->state.count;
         member++) {
        const bool over = !member->candidate || !member_has_work(member);
        step += (double)(over ? member->at.steps : member->at.step);
        steps += (double)member->at.steps;
        progress->dropped += member_dropped(member);
        progress->training += !over && member->at.step > 0;
        if (member_dropped(member) || (run->chosen && member->candidate != run->chosen)) continue;
        kept_step += (double)member_kept_step(member);
        kept++;
    }
    progress->step = (int64_t)(step / run->state.count);
    progress->steps = (int64_t)(steps / run->state.count);
    progress->kept_step = (int64_t)(kept_step / fmax(kept, 1));
    if (progress->validated_step) progress->validated_step = progress->step;
}

mlpc_progress run_progress(const Run *run) {
    const Member *leader = leader_of(run);
    const Position *at = &leader->at;
    const RowSet *set = run->row_sets;
    const bool classify = run->state.encodings[0]->task == TASK_CLASSIFY;
    mlpc_progress progress = {
        .step = at->step,
        .steps = at->steps,
        .steps_per_epoch = at->steps_per_epoch,
        .train_rows = set ? set->rows[SPLIT_TRAIN] : 0,
        .val_rows = set ? set->rows[SPLIT_VALIDATE] : 0,
        .loss = member_loss(leader),
        .validated_step = at->validated_step,
        .val_loss = at->validated_step ? unbounded(at->val_loss) : NAN,
        .val_accuracy = at->validated_step && classify ? at->val_accuracy : NAN,
        .kept_step = member_kept_step(leader),
        .finished = run->state.at.finished,
        .seconds = run->seconds,
        .device = run->device,
        .precision = settings_get(run->settings, "precision"),
        .path = run->path ? run->path : "",
        .declined = run->declined,
        .members = run->state.count,
        .candidates = run->settings->sweep ? run->candidate_count : 0,
        .contest = run->settings->sweep ? "sweep" : "",
        .stage = "train",
    };
    for (int i = 0; i < run->state.count; i++) {
        progress.skipped += run->state.members[i].at.skipped;
        progress.rows += run->state.members[i].rows_trained;
    }
    if (!run_is_lone(run)) add_members(&progress, run);
    return progress;
}
