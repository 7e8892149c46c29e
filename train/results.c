#include "train/results.h"

#include "base/threads.h"
#include "data/encode/baseline.h"
#include "predict/score.h"
#include "train/judge.h"
#include "train/race.h"

static Status check_judged(const Run *run) {
    if (!run->candidates) return fail(STATUS_USAGE, "a run that had finished loads no data");
    if (run->chosen || run_is_lone(run)) return STATUS_OK;
    return fail(STATUS_USAGE, "a run of several members has results only once it has finished");
}

static bool any_refitted(const Run *run) {
    for (const Member *member = run->state.members; member < run->state.members + run->state.count;
         member++)
        if (member_is_refit(member) && !member->at.undone) return true;
    return false;
}

static Status summarise(const Run *run, const LoadedModel *model, mlpc_summary *summary,
                        mlpc_sink sink, void *context) {
    /* This runs on the CPU, and must not take long beside a GPU's whole run. */
    const double most_products = 1e10, least_rows = 1000, most_training_rows = 20000;
    TRY(check_judged(run));
    const Candidate *candidate = run->chosen ? run->chosen : run->candidates;
    const RowSet *set = candidate->rows;
    const Training *training = &set->training;
    const Encoding *ours = training->encoding, *theirs = model->encoding;
    if (ours->features != theirs->features || ours->outputs != theirs->outputs ||
        ours->task != theirs->task || ours->targets != theirs->targets)
        return fail(STATUS_USAGE, "this model does not come from this run");
    const Settings *settings = candidate->settings;
    *summary = (mlpc_summary){.held_out = set->rows[SPLIT_VALIDATE],
                              .spread = NAN,
                              .split = training->units.count && set->rows[SPLIT_VALIDATE]
                                           ? UNIT_KIND_NAMES[training->units.kind]
                                           : "",
                              .refitted = any_refitted(run),
                              .chose_epochs = !set->folds.set_aside &&
                                              (settings->keep != KEEP_LAST || settings->patience)};
    TRY(training_baseline(training, &summary->baseline));

    const double rows = summary->held_out ? set->rows[SPLIT_VALIDATE]
                                          : fmin(set->rows[SPLIT_TRAIN], most_training_rows);
    const double size = (double)loaded_shape(model).parameters;
    const int32_t count = (int32_t)fmin(rows, fmax(least_rows, most_products / size));
    if (set->folds.count || (summary->refitted && run->chosen))
        return score_trial(run, NULL, count, summary, sink, context);
    return score_examples(model, summary->held_out ? training->validate : training->train, count,
                          &summary->score, sink, context);
}

Status run_score(const Run *run, const LoadedModel *model, mlpc_summary *summary, mlpc_sink sink,
                 void *context) {
    const int threads = threads_swap(threads_wanted(run->settings));
    const Status status = summarise(run, model, summary, sink, context);
    threads_swap(threads);
    return status;
}

Status run_member(const Run *run, int index, mlpc_member *result) {
    if (!run->candidates) return check_judged(run);
    if (index < 0 || index >= run->state.count)
        return fail(STATUS_USAGE, "this run has members 0 to %d, not %d", run->state.count - 1,
                    index);
    const Member *member = &run->state.members[index];
    const Position *at = &member->at;
    const bool best = member_keeps_best(member), validated = at->validated_step;
    const bool classify = member_training(member)->encoding->task == TASK_CLASSIFY;
    *result = (mlpc_member){
        .candidate = (int)(member->candidate - run->candidates) + race_winner(run),
        .fold = member->fold ? (int)(member->fold - member->candidate->rows->folds.fold) : -1,
        .seed = member->seed,
        .step = member_is_refit(member) ? at->trial_step : at->step,
        .kept_step = member_kept_step(member),
        .loss = member_loss(member),
        .val_loss = validated ? unbounded(best ? at->best_loss : at->val_loss) : NAN,
        .val_accuracy = !validated || !classify ? NAN
                        : best                  ? at->best_accuracy
                                                : at->val_accuracy,
        .failure = member_dropped(member) ? member->failure : NULL};
    return STATUS_OK;
}

Status run_candidate(const Run *run, int index, mlpc_candidate *result) {
    const int count = run_raced(run) ? run_raced(run) : run->candidate_count;
    if (!run_raced(run) && !run_has_contest(run))
        return fail(STATUS_USAGE, "this run has no sweep, race or ensemble");
    if (!run_raced(run)) TRY(check_judged(run));
    if (index < 0 || index >= count)
        return fail(STATUS_USAGE, "this run has candidates 0 to %d, not %d", count - 1, index);
    *result =
        run_raced(run) ? race_result(run, index) : candidate_results(run, &run->candidates[index]);
    return STATUS_OK;
}
