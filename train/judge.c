#include "train/judge.h"

#include <omp.h>
#include <string.h>

#include "base/floats.h"
#include "base/grow.h"
#include "base/integers.h"
#include "base/threads.h"
#include "train/calibrate.h"
#include "train/fine_tune.h"
#include "train/held_out.h"
#include "train/out_of_fold.h"
#include "train/outputs.h"

/* With fewer pieces of work than threads, each piece shares out its rows instead. */
static bool fills_threads(int count) { return count > 1 && count >= omp_get_max_threads(); }

Status score_trial(const Run *run, const Candidate *candidate, int32_t count, mlpc_summary *summary,
                   mlpc_sink sink, void *context) {
    const Examples *rows = (candidate ? candidate : run->chosen)->rows->training.validate;
    if (!rows) return out_of_fold_score(run, candidate, summary, sink, context);
    LoadedModel *model = NULL;
    TRY(trial_model(run, candidate, -1, &model));
    const Status status = score_examples(model, rows, min_int(count, examples_rows(rows).count),
                                         &summary->score, sink, context);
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
    if (a->rows && b->rows && candidate->members->at.retired != other->members->at.retired)
        return other->members->at.retired;
    if (a->rows != b->rows) return a->rows > b->rows;
    if (!a->rows) return members_left(candidate) > members_left(other);
    if (by_loss || a->value == b->value)
        return a->loss + candidate->handicap < b->loss + other->handicap;
    return isnan(a->accuracy) ? a->value < b->value : a->value > b->value;
}

/* Recipes may differ in their loss, and class weights are no part of a score. Then all are judged
 * by the first candidate's loss and weights. */
static bool needs_one_judge(const Run *run) {
    return !run->settings->sweep || run->settings->columns.class_weights;
}

typedef struct {
    Run *run;
    HeldOut *held_out; /* [candidates] */
} Contest;

/* One whose outputs overflow on some row gets no score, and comes last. */
static Status score_if_possible(int index, void *context) {
    const Contest *contest = context;
    const Run *run = contest->run;
    Candidate *candidate = &run->candidates[index];
    HeldOut *held_out = needs_one_judge(run) ? contest->held_out + index : NULL;
    const Training *judge = &run->candidates->rows->training;
    candidate->summary = (mlpc_summary){0};
    if (!members_left(candidate)) return STATUS_OK;
    if (held_out)
        TRY(held_out_open(
            held_out, judge,
            (size_t)examples_rows(judge->validate ? judge->validate : judge->train).count));
    const Status status = score_trial(run, candidate, INT32_MAX, &candidate->summary,
                                      held_out ? held_out_receive : NULL, held_out);
    if (status == STATUS_DATA && held_out) held_out_free(held_out);
    if (status) return status == STATUS_DATA ? STATUS_OK : status;
    if (held_out) candidate->summary.score.loss = held_out_loss(held_out);
    return STATUS_OK;
}

static Status share_out(Run *run, const HeldOut *held_out) {
    const int best = (int)(run->chosen - run->candidates);
    double *shares = NULL;
    TRY(NEW(shares, run->candidate_count));
    Status status = STATUS_OK;
    if (run->settings->ensemble && held_out[best].rows)
        status = held_out_blend(shares, held_out, run->candidate_count, best);
    else
        shares[best] = 1;
    for (int i = 0; i < run->candidate_count; i++) {
        run->candidates[i].share = shares[i];
        if (shares[i] > shares[run->chosen - run->candidates]) run->chosen = &run->candidates[i];
    }
    free(shares);
    return status;
}

static Status rank_candidates(Run *run, HeldOut *held_out) {
    Candidate *all = run->candidates;
    TRY(threads_for_each(run->candidate_count, fills_threads(run->candidate_count),
                         score_if_possible, &(Contest){run, held_out}));
    TRY(training_check(&run->row_sets->training, STATUS_OK));
    /* On few rows, the lowest loss is often luck. So the first recipe, which is seldom far wrong,
     * wins a race unless another beats it by a standard error. */
    for (int i = 1; i < run->candidate_count && run_is_racing(run); i++)
        all[i].handicap = held_out_error(&held_out[i], &held_out[0]);
    const bool by_loss = compared_by_loss(run);
    for (int i = 0; i < run->candidate_count; i++) {
        all[i].place = 0;
        for (int k = 0; k < run->candidate_count; k++)
            all[i].place += k < i ? !is_better(&all[i], &all[k], by_loss)
                                  : is_better(&all[k], &all[i], by_loss);
        if (all[i].place == 0) run->chosen = &all[i];
    }
    return share_out(run, held_out);
}

Status run_rank(Run *run) {
    run->chosen = run->candidates;
    run->candidates->share = 1;
    if (!run_has_contest(run)) return STATUS_OK;
    HeldOut *held_out = NULL;
    TRY(NEW(held_out, run->candidate_count));
    const Status status = rank_candidates(run, held_out);
    for (int i = 0; i < run->candidate_count; i++) held_out_free(&held_out[i]);
    free(held_out);
    return status;
}

/* No step's loss shows what the last update did, so this tries the weights on a few rows. Single
 * rows vary, so their bound is far above an epoch's, and a few may exceed it. */
static Status final_check(const Member *member) {
    enum { ROWS = 32, GROWTH = 1000000, OUTLIERS_ONE_IN = 4 };
    const double bound = GROWTH * fmax(fmax(member->at.first_loss, member->untrained_loss), 1);
    Outputs tried = {0};
    const Status status =
        outputs_find(&tried, member, member_model(member, NULL).params, SPLIT_TRAIN, ROWS);
    const int rows = tried.rows;
    int wild = 0;
    for (int row = 0; row < rows && !status; row++)
        wild += !all_finite(outputs_row(&tried, row), (size_t)tried.objective.outputs) ||
                !(outputs_loss(&tried, row, 1) <= bound * outputs_weight(&tried, row));
    outputs_free(&tried);
    if (status || wild * OUTLIERS_ONE_IN <= rows) return status;
    return fail(STATUS_DIVERGED,
                "Diverged at step %lld: the weights give a loss of over %.3g on %d of %d rows; "
                "lower --lr",
                (long long)member->at.step, bound, wild, rows);
}

/* The last check of a member's weights, and their last touches, which must not be repeated. */
static Status polish(int index, void *context) {
    const Run *run = context;
    Member *member = &run->state.members[index];
    if (member_dropped(member) || member->at.retired || member->at.polished) return STATUS_OK;
    TRY(run_drop_if_diverged(run, member, final_check(member)));
    if (member_dropped(member) || member->at.undone) return STATUS_OK;
    if (run->settings->init && member->state[STATE_EARLIER]) TRY(fine_tune_judge(member));
    if (member->candidate->settings->calibrate && !member->at.undone) TRY(calibrate(member));
    member->at.polished = true;
    return STATUS_OK;
}

static Status report_undone(const Run *run) {
    int undone = 0;
    for (int i = 0; i < run->state.count; i++) undone += (int)run->state.members[i].at.undone;
    Text notes = {0};
    if (undone && !run->settings->init)
        text_add(&notes,
                 "the refit diverged, so %s the weights from before it, which never trained on the "
                 "held-out rows\n",
                 run_is_lone(run) ? "the model keeps" : "some members keep");
    else if (undone)
        text_add(&notes,
                 "the validation rows show no sure gain over %s, so %s its weights (--keep last "
                 "takes the new ones)\n",
                 run->settings->init, run_is_lone(run) ? "the model keeps" : "some members keep");
    return settings_say(run->settings, &notes, STATUS_OK);
}

Status run_judge(Run *run) {
    TRY(threads_for_each(run->state.count, fills_threads(run->state.count), polish, run));
    TRY(run_report_dropped(run));
    TRY(report_undone(run));
    return run_rank(run);
}

Status run_begin_refits(Run *run) {
    bool begun = false;
    for (Member *member = run->state.members; member < run->state.members + run->state.count;
         member++) {
        const Candidate *candidate = member->candidate;
        if (!candidate->rows->training.refit || candidate->share == 0 || member_dropped(member) ||
            member_is_refit(member))
            continue;
        TRY(member_begin_refit(member));
        begun = true;
    }
    if (begun) run->chosen = NULL;
    return STATUS_OK;
}

mlpc_candidate candidate_results(const Run *run, const Candidate *candidate) {
    const mlpc_summary *summary = &candidate->summary;
    const Position *at = &candidate->members->at;
    return (mlpc_candidate){.flags = candidate->flags.length ? candidate->flags.chars : "",
                            .place = candidate->place,
                            .members = candidate->count,
                            .dropped = candidate->count - members_left(candidate),
                            .score = summary->score,
                            .spread = summary->folds ? summary->spread : NAN,
                            .by_loss = compared_by_loss(run),
                            .share = candidate->share,
                            .done = at->retired ? (double)at->step / (double)at->steps : 1};
}
