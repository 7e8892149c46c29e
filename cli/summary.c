#include "cli/summary.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "cli/contest.h"
#include "cli/measures.h"

/* ---- Tables ---- */

static void write_members(FILE *out, const mlpc_run *run, bool classify, int most_rows) {
    const mlpc_progress progress = mlpc_run_progress(run);
    mlpc_member member;
    for (int i = 0; i < most_rows && i < progress.members && !mlpc_run_member(run, i, &member);
         i++) {
        if (i == 0)
            fprintf(out, "member%s%9s%11s%13s%s%s\n", member.fold < 0 ? "" : "  fold", "seed",
                    "kept step", "loss", progress.val_rows ? "     val_loss" : "",
                    progress.val_rows && classify ? " val_accuracy" : "");
        fprintf(out, "%6d", i);
        if (member.fold >= 0) fprintf(out, "%6d", member.fold);
        fprintf(out, " %8lld", (long long)member.seed);
        if (member.failure) {
            fprintf(out, "  dropped: %s\n", member.failure);
            continue;
        }
        fprintf(out, " %10lld%13.4g", (long long)member.kept_step, member.loss);
        if (progress.val_rows) fprintf(out, "%13.4g", member.val_loss);
        if (progress.val_rows && classify) fprintf(out, "%13.4f", member.val_accuracy);
        fputc('\n', out);
    }
    put_rest(out, progress.members, most_rows);
}

int first_kept_member(const mlpc_run *run) {
    const mlpc_progress progress = mlpc_run_progress(run);
    mlpc_member member;
    mlpc_candidate candidate = {0};
    for (int i = 0; !mlpc_run_member(run, i, &member); i++) {
        if (progress.candidates) mlpc_run_candidate(run, member.candidate, &candidate);
        if (!member.failure && candidate.place == 0) return i;
    }
    return 0;
}

/* ---- The score ---- */

const char *scored_rows(const mlpc_summary *summary) {
    return summary->folds ? "out-of-fold" : summary->held_out ? "validation" : "training";
}

/* Leaves out a measure that the rows do not define. */
static void put_measure(FILE *out, const char *name, double value, bool in_units) {
    /* One wild target can give an r2 of hundreds of digits. */
    if (isfinite(value))
        fprintf(out, in_units || fabs(value) > 1e6 ? ", %s %.6g" : ", %s %.4f", name, value);
}

static void write_score(FILE *out, const mlpc_summary *summary, const mlpc_shape *shape) {
    const mlpc_score *score = &summary->score;
    const bool labels = shape->classify || shape->multilabel,
               squared = !strcmp(score->measure, "rmse");
    fprintf(out, labels ? "%s %.4f" : "%s %.6g", score->measure, score->value);
    put_measure(out, "coverage", score->coverage, false);
    if (!squared) put_measure(out, "rmse", score->rmse, true);
    put_measure(out, "r2", score->r2, false);
    if (strcmp(score->measure, "mae") != 0) put_measure(out, "mae", score->mae, true);
    fprintf(out, " on %lld %s rows (baseline ", (long long)score->rows, scored_rows(summary));
    if (labels)
        fprintf(out, "%.4f: always the commonest %s)\n", summary->baseline,
                shape->classify ? "class" : "labels");
    else
        fprintf(out, "%s %.6g: always the %s)\n", score->measure, summary->baseline,
                squared            ? "mean"
                : shape->quantiles ? "same quantiles"
                                   : "median");
}

static void write_probabilities(FILE *out, mlpc_scorecard *card, const mlpc_shape *shape) {
    const mlpc_measures whole = measures_of(card, MLPC_WHOLE);
    fprintf(out, "log loss %.4g (%s %.4g)", whole.log_loss,
            whole.log_loss > whole.constant_log_loss ? "worse than a constant answer's"
                                                     : "a constant answer's is",
            whole.constant_log_loss);
    put_measure(out, "AUC", whole.auc, false);
    put_measure(out, "average precision", whole.average_precision, false);
    put_measure(out, "F1", whole.f1, false);
    const int parts = mlpc_scorecard_parts(card);
    if (parts > 1)
        fprintf(out, " (means over %d %s)\n", parts, shape->classify ? "classes" : "labels");
    else
        fprintf(out, " (of %s)\n", measures_of(card, 0).name);
}

/* ---- What the score means ---- */

static void write_split(FILE *out, const mlpc_summary *summary) {
    if (!strcmp(summary->split, "group"))
        fputs("whole groups were held out, so this is the score on new groups\n", out);
    else if (!strcmp(summary->split, "time"))
        fputs(summary->folds
                  ? "rows were held out by time, and not at random\n"
                  : "the latest rows were held out, so this is the score on later rows\n",
              out);
    if (summary->refitted)
        fputs("the saved model was then refitted on all rows, the held-out ones too\n", out);
}

static void write_caveat(FILE *out, const mlpc_summary *summary, const mlpc_progress *progress) {
    const char *chosen = contest_is(progress, "ensemble") ? "blend"
                         : progress->candidates > 1       ? "flags"
                                                          : "";
    if (summary->held_out && (*chosen || summary->chose_epochs))
        fprintf(out, "these rows also chose the %s%s%s, so new rows may score worse\n", chosen,
                *chosen && summary->chose_epochs ? " and the " : "",
                summary->chose_epochs ? "epochs" : "");
}

static void write_members_notes(FILE *out, const mlpc_summary *summary,
                                const mlpc_progress *progress, const mlpc_shape *shape) {
    if (summary->folds > 1 && !isnan(summary->spread))
        fprintf(out, "spread %.3g: the standard deviation of the %s over %d folds\n",
                summary->spread, summary->score.measure, summary->folds);
    fprintf(out, "kept %d of %d members", shape->members, progress->members);
    if (progress->dropped) fprintf(out, "; dropped %d that diverged", progress->dropped);
    fputc('\n', out);
}

void summary_write(FILE *out, const mlpc_run *run, const mlpc_summary *summary,
                   mlpc_scorecard *card, const mlpc_shape *shape, bool for_report) {
    enum { TERMINAL_ROWS = 20 };
    const int most_rows = for_report ? INT_MAX : TERMINAL_ROWS;
    const mlpc_progress progress = mlpc_run_progress(run);
    /* The report has its own panels for a race and for an ensemble's recipes. */
    if (for_report ? contest_is(&progress, "sweep") : progress.candidates)
        write_candidates(out, run, summary, most_rows);
    if (progress.candidates && !(for_report && contest_is(&progress, "race")))
        write_choice(out, run, summary);
    if (progress.members > 1 && (!progress.candidates || contest_is(&progress, "race")))
        write_members(out, run, shape->classify, most_rows);
    write_score(out, summary, shape);
    if (shape->classify || shape->multilabel) write_probabilities(out, card, shape);
    write_targets(out, card, shape, most_rows);
    write_split(out, summary);
    write_caveat(out, summary, &progress);
    if (progress.members > 1)
        write_members_notes(out, summary, &progress, shape);
    else
        fprintf(out, "kept step %lld of %lld%s\n", (long long)progress.kept_step,
                (long long)progress.step, progress.step < progress.steps ? " (stopped early)" : "");
    if (progress.skipped)
        fprintf(out, "skipped %lld steps whose gradient was not finite\n",
                (long long)progress.skipped);
    if (progress.rows)
        fprintf(out, "trained in %.3f s, at %.0f rows/s\n", progress.seconds,
                (double)progress.rows / progress.seconds);
}
