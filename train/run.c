#include "train/run.h"

#include <string.h>

#include "base/clock.h"
#include "base/grow.h"
#include "train/find.h"
#include "train/share.h"

/* The member that is doing best, by its latest losses. Those of another loss do not compare. */
static Member *leader_of(const Run *run) {
    Member *leader = run->state.members;
    for (Member *member = leader; member < run->state.members + run->state.count; member++) {
        const Position *at = &member->at, *best = &leader->at;
        if (member_dropped(member) || !at->step) continue;
        if (member->candidate && leader->candidate && best->step && !member_dropped(leader) &&
            member->candidate->plan.objective.loss != leader->candidate->plan.objective.loss)
            continue;
        if (member_dropped(leader) || !best->step ||
            (at->validated_step
                 ? !best->validated_step || at->val_loss < best->val_loss
                 : !best->validated_step && member_loss(member) < member_loss(leader)))
            leader = member;
    }
    return leader;
}

/* ---- Members that diverge ---- */

static bool divergence_is_fatal(const Run *run) {
    return run_is_lone(run) && !member_is_refit(run->state.members);
}

Status run_drop_if_diverged(const Run *run, Member *member, Status status) {
    if (status != STATUS_DIVERGED || divergence_is_fatal(run)) return status;
    if (member_is_refit(member))
        member_undo_refit(member);
    else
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

/* Brings the host's copies up to date. A refit, or one of several members, that holds a value that
 * is not finite is about to be given up, by its own steps and not by the clock. Until then nothing
 * is saved. */
static Status gather_members(Run *run, int *sound) {
    const Status status = crew_read(&run->crew, true);
    *sound = !status;
    if (status != STATUS_DIVERGED || divergence_is_fatal(run)) TRY(status);
    Ranks *ranks = run_dealing_ranks(run);
    TRY(ranks_least(ranks, sound));
    return *sound ? share_weights(ranks, run->state.members, run->state.count) : STATUS_OK;
}

Status run_write_checkpoint(Run *run) {
    Member *leader = run_is_racing(run) ? leader_of(run) : NULL;
    if (leader && !member_dropped(leader)) TRY(member_draw_weights(leader));
    run->state.leader = leader;
    return checkpoint_save(&run->state, run->folder.checkpoint);
}

Status run_save_checkpoint(Run *run) {
    enum { TRAINING_PER_SAVING = 50 };
    Checkpoint *state = &run->state;
    if (!run->has_folder) return STATUS_OK;
    const double start = clock_now();
    int sound = 0;
    TRY(gather_members(run, &sound));
    if (!sound) return STATUS_OK;
    if (run->folder.path) {
        TRY(folder_flush(&run->folder, &state->at.metrics_bytes));
        TRY(run_write_checkpoint(run));
    }
    const double end = clock_now();
    for (int i = 0; i < state->count; i++) state->members[i].saved_step = state->members[i].at.step;
    run->next_save = end + fmax(SECONDS_BETWEEN_SAVES, TRAINING_PER_SAVING * (end - start));
    return STATUS_OK;
}

/* ---- Models ---- */

static bool is_wanted(const Member *member, const Candidate *candidate, int fold) {
    return !member_dropped(member) &&
           (candidate ? member->candidate == candidate : member->candidate->share > 0) &&
           (fold < 0 || member->fold == &member->candidate->rows->folds.fold[fold]);
}

/* The ensemble borrows the weights and the encodings. Free its two lists. */
static Status gather(Ensemble *ensemble, const Run *run, const Candidate *only, int fold,
                     Model (*model_of)(const Member *, const Encoding *)) {
    TRY(NEW(ensemble->members, run->state.count));
    TRY(NEW(ensemble->weights, run->state.count));
    for (const Candidate *candidate = run->candidates;
         candidate < run->candidates + run->candidate_count; candidate++) {
        const int first = ensemble->count;
        for (const Member *member = candidate->members;
             member < candidate->members + candidate->count; member++)
            if (is_wanted(member, only, fold))
                ensemble->members[ensemble->count++] =
                    model_of(member, member_training(member)->encoding);
        for (int i = first; i < ensemble->count; i++)
            ensemble->weights[i] =
                only || candidate->share == 1 ? 1 : candidate->share / (ensemble->count - first);
    }
    return STATUS_OK;
}

/* The same, for the model that the run would end with now. */
static Status gather_kept(Ensemble *ensemble, const Run *run) {
    if (run->failure == STATUS_DEVICE)
        return fail(STATUS_DEVICE, "this run's weights went with the device or rank that failed");
    if (run->failure == STATUS_DIVERGED)
        return fail(STATUS_DIVERGED, "this run diverged, and has no model");
    if (!run_is_lone(run) && !run_is_racing(run))
        return run->chosen ? gather(ensemble, run, NULL, -1, member_model)
                           : fail(STATUS_USAGE,
                                  "a run of several members has a model only once it has finished");
    TRY(crew_read(&run->crew, false));
    Member *member = leader_of(run);
    TRY(member_draw_weights(member));
    TRY(NEW(ensemble->members, 1));
    ensemble->members[ensemble->count++] = member_model(
        member, member->candidate ? member_training(member)->encoding : run->state.encodings[0]);
    return STATUS_OK;
}

static void free_gathered(Ensemble *ensemble) {
    free(ensemble->members);
    free(ensemble->weights);
}

static Status load_gathered(LoadedModel **model, Ensemble *ensemble, Status status) {
    *model = NULL;
    if (!status && ensemble->count)
        status = loaded_copy_ensemble(model, ensemble, threads_wanted(settings_or_none(NULL)));
    free_gathered(ensemble);
    return status;
}

Status trial_model(const Run *run, const Candidate *candidate, int fold, LoadedModel **model) {
    Ensemble ensemble = {0};
    return load_gathered(model, &ensemble,
                         gather(&ensemble, run, candidate, fold, member_trial_model));
}

Status run_model(const Run *run, LoadedModel **model) {
    if (!run->state.count) return fail(run->failure, "this run has failed, and has no model");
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
    free_gathered(&ensemble);
    return status ? status : folder_publish(&run->folder);
}

/* ---- Progress ---- */

/* A finished run speaks of its trial, whose epochs were the ones chosen among. */
static Position shown_position(const Run *run, const Member *member) {
    Position at = member->at;
    if (run->state.at.finished && member_is_refit(member)) {
        at.step = at.trial_step;
        at.steps = at.trial_steps;
    }
    return at;
}

static bool is_refitting(const Run *run) {
    for (int i = 0; i < run->state.count && !run->state.at.finished; i++)
        if (member_is_refit(&run->state.members[i])) return true;
    return false;
}

Workload run_workload(const Run *run) {
    Workload all = {0};
    for (int i = 0; i < run->state.count; i++) {
        const Member *member = &run->state.members[i];
        const Workload own = workload_of(&member->candidate->plan, member->at.steps);
        all = (Workload){all.steps + own.steps, all.products + own.products};
    }
    return all;
}

/* Steps are means over the members, in which one that has stopped counts as if it had gone on. */
static void add_members(mlpc_progress *progress, const Run *run) {
    double step = 0, steps = 0, kept_step = 0, kept = 0;
    for (const Member *member = run->state.members; member < run->state.members + run->state.count;
         member++) {
        const bool over =
            !member->candidate || !(member_has_work(member) || member_is_paused(member));
        const Position at = shown_position(run, member);
        step += (double)(over ? at.steps : at.step);
        steps += (double)at.steps;
        progress->dropped += member_dropped(member);
        progress->training += !over && member->at.step > 0;
        const bool unused = run->chosen && member->candidate && member->candidate->share == 0;
        if (member_dropped(member) || unused) continue;
        kept_step += (double)member_kept_step(member);
        kept++;
    }
    progress->step = (int64_t)(step / run->state.count);
    progress->steps = (int64_t)(steps / run->state.count);
    progress->kept_step = (int64_t)(kept_step / fmax(kept, 1));
    if (progress->validated_step) progress->validated_step = progress->step;
}

mlpc_progress run_progress(const Run *run) {
    if (!run || !run->state.count) /* it failed between two plans */
        return (mlpc_progress){
            .device = "", .precision = "", .path = "", .declined = "", .contest = "", .stage = ""};
    const Member *leader = leader_of(run);
    const Position shown = shown_position(run, leader), *at = &shown;
    const RowSet *set = run->row_sets;
    const Settings *settings = run->settings;
    const bool raced = run_is_racing(run) || run_raced(run), refit = is_refitting(run);
    const bool classify = run->state.encodings[0]->task == TASK_CLASSIFY;
    mlpc_progress progress = {
        .step = at->step,
        .steps = at->steps,
        .steps_per_epoch = at->steps_per_epoch,
        .train_rows = set ? set->rows[SPLIT_TRAIN] : 0,
        .val_rows = set ? set->rows[SPLIT_VALIDATE] : 0,
        .loss = member_loss(leader),
        .validated_step = refit ? 0 : at->validated_step,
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
        .candidates = run_has_contest(run) ? run->candidate_count : run_raced(run),
        .contest = settings->sweep      ? "sweep"
                   : settings->ensemble ? "ensemble"
                   : raced              ? "race"
                                        : "",
        .stage = run_is_racing(run) ? "race"
                 : refit            ? "refit"
                                    : "train",
        .rows = run->race_rows,
    };
    for (int i = 0; i < run->state.count; i++) {
        progress.skipped += run->state.members[i].at.skipped;
        progress.rows += run->state.members[i].rows_trained;
    }
    if (!run_is_lone(run)) add_members(&progress, run);
    return progress;
}
