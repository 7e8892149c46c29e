#include "train/results.h"

#include <omp.h>
#include <string.h>

#include "base/grow.h"
#include "base/integers.h"
#include "base/threads.h"
#include "data/encode/baseline.h"
#include "train/final_check.h"
#include "train/out_of_fold.h"

/* ---- Choosing ---- */

/* Calls `work` for each index, on all threads if there is enough for each. A failure's message
 * stays with its thread, so this one goes on from the first that failed: `work` must bear
 * repeating. */
static Status for_each(Run *run, int count, Status (*work)(Run *run, int index)) {
    int done = 0;
    if (count >= omp_get_max_threads()) {
        done = count;
#pragma omp parallel for schedule(dynamic) reduction(min : done)
        for (int i = 0; i < count; i++)
            if (work(run, i)) done = min_int(done, i);
    }
    for (int i = done; i < count; i++) TRY(work(run, i));
    return STATUS_OK;
}

static Status score_candidate(Candidate *candidate) {
    const Examples *rows = candidate->rows->training.validate;
    if (!rows) return out_of_fold_score(candidate, &candidate->summary, NULL, NULL);
    LoadedModel *model = NULL;
    TRY(candidate_model(candidate, NULL, &model));
    const Status status = score_examples(model, rows, examples_rows(rows).count,
                                         &candidate->summary.score, NULL, NULL);
    loaded_free(model);
    return status;
}

static int members_left(const Candidate *candidate) {
    int left = 0;
    for (int i = 0; i < candidate->count; i++) left += !member_dropped(&candidate->members[i]);
    return left;
}

/* Candidates are compared as their epochs are, unless their losses are in different units. */
static bool compared_by_loss(const Run *run) {
    const Settings *first = run->candidates->settings;
    bool same_units = true, by_accuracy = false;
    for (int i = 0; i < run->candidate_count; i++) {
        same_units &= run->candidates[i].settings->scale == first->scale;
        by_accuracy |= run->candidates[i].settings->keep == KEEP_ACCURACY;
    }
    return run->row_sets->training.encoding->task == TASK_REGRESS ? same_units : !by_accuracy;
}

/* One that has lost a whole fold was scored on other rows, and comes after those that have not. */
static bool is_better(const Candidate *candidate, const Candidate *other, bool by_loss) {
    const mlpc_score *a = &candidate->summary.score, *b = &other->summary.score;
    if (a->rows != b->rows) return a->rows > b->rows;
    if (!a->rows) return members_left(candidate) > members_left(other);
    if (by_loss || a->value == b->value) return a->loss < b->loss;
    return isnan(a->accuracy) ? a->value < b->value : a->value > b->value;
}

/* One whose outputs overflow on some row gets no score, and comes last. */
static Status score_if_possible(Run *run, int index) {
    Candidate *candidate = &run->candidates[index];
    const Status status = members_left(candidate) ? score_candidate(candidate) : STATUS_OK;
    return status == STATUS_DATA ? STATUS_OK : status;
}

static Status rank_candidates(Run *run) {
    Candidate *all = run->candidates;
    TRY(for_each(run, run->candidate_count, score_if_possible));
    TRY(training_check(&run->row_sets->training, STATUS_OK));
    const bool by_loss = compared_by_loss(run);
    for (int i = 0; i < run->candidate_count; i++) {
        for (int k = 0; k < run->candidate_count; k++)
            all[i].place += k < i ? !is_better(&all[i], &all[k], by_loss)
                                  : is_better(&all[k], &all[i], by_loss);
        if (all[i].place == 0) run->chosen = &all[i];
    }
    return STATUS_OK;
}

static Status check_member(Run *run, int index) {
    Member *member = &run->state.members[index];
    if (member_dropped(member)) return STATUS_OK;
    return run_drop_if_diverged(run, member, final_check(member));
}

static Status judge(Run *run) {
    TRY(for_each(run, run->state.count, check_member));
    TRY(run_report_dropped(run));
    run->chosen = run->candidates;
    return run->settings->sweep ? rank_candidates(run) : STATUS_OK;
}

Status run_judge(Run *run) {
    const int threads = threads_swap(threads_wanted(run->settings));
    const Status status = judge(run);
    threads_swap(threads);
    return status;
}

/* ---- Telling the caller ---- */

static Status check_judged(const Run *run) {
    if (!run->candidates) return fail(STATUS_USAGE, "a run that had finished loads no data");
    if (run->chosen || run_is_lone(run)) return STATUS_OK;
    return fail(STATUS_USAGE, "a run of several members has results only once it has finished");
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
    if (ours->inputs != theirs->inputs || ours->outputs != theirs->outputs ||
        ours->task != theirs->task || ours->targets != theirs->targets)
        return fail(STATUS_USAGE, "this model does not come from this run");
    const Settings *settings = candidate->settings;
    *summary = (mlpc_summary){.held_out = set->rows[SPLIT_VALIDATE],
                              .spread = NAN,
                              .split = "",
                              .chose_epochs = !set->folds.set_aside &&
                                              (settings->keep != KEEP_LAST || settings->patience)};
    TRY(training_baseline(training, &summary->baseline));
    if (set->folds.count) return out_of_fold_score(candidate, summary, sink, context);

    const double rows = summary->held_out ? set->rows[SPLIT_VALIDATE]
                                          : fmin(set->rows[SPLIT_TRAIN], most_training_rows);
    const double size = (double)loaded_shape(model).parameters;
    return score_examples(model, summary->held_out ? training->validate : training->train,
                          (int32_t)fmin(rows, fmax(least_rows, most_products / size)),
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
        .candidate = (int)(member->candidate - run->candidates),
        .fold = member->fold ? (int)(member->fold - member->candidate->rows->folds.fold) : -1,
        .seed = member->seed,
        .step = at->step,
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
    if (!run->settings->sweep) return fail(STATUS_USAGE, "this run has no sweep");
    TRY(check_judged(run));
    if (index < 0 || index >= run->candidate_count)
        return fail(STATUS_USAGE, "this sweep has candidates 0 to %d, not %d",
                    run->candidate_count - 1, index);
    const Candidate *candidate = &run->candidates[index];
    const mlpc_summary *summary = &candidate->summary;
    *result = (mlpc_candidate){.flags = candidate->flags.chars,
                               .place = candidate->place,
                               .members = candidate->count,
                               .dropped = candidate->count - members_left(candidate),
                               .score = summary->score,
                               .spread = summary->folds ? summary->spread : NAN,
                               .by_loss = compared_by_loss(run),
                               .share = candidate == run->chosen,
                               .done = 1};
    return STATUS_OK;
}
