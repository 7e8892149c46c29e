#include "cli/summary.h"

#include <math.h>
#include <string.h>

/* ---- Tables ---- */

static void put_rest(FILE *out, int rows, int most_rows) {
    if (rows > most_rows) fprintf(out, "(%d more in report.html)\n", rows - most_rows);
}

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

static bool find_place(mlpc_candidate *candidate, const mlpc_run *run, int place) {
    for (int i = 0; !mlpc_run_candidate(run, i, candidate); i++)
        if (candidate->place == place) return true;
    return false;
}

static void write_candidates(FILE *out, const mlpc_run *run, const mlpc_summary *summary,
                             int most_rows) {
    const int count = mlpc_run_progress(run).candidates;
    mlpc_candidate candidate;
    for (int i = 0; i < most_rows && i < count && find_place(&candidate, run, i); i++) {
        const mlpc_score *score = &candidate.score;
        if (i == 0)
            fprintf(out, "%12s%s%12s  flags, the best %s first\n", summary->score.measure,
                    summary->folds ? "      spread" : "", "loss",
                    candidate.by_loss ? "loss" : summary->score.measure);
        if (score->rows) {
            fprintf(out, isnan(score->accuracy) ? "%12.6g" : "%12.4f", score->value);
            if (summary->folds) fprintf(out, "%12.3g", candidate.spread);
            fprintf(out, "%12.5g", score->loss);
        } else {
            fprintf(out, "%*s", summary->folds ? 36 : 24, "diverged");
        }
        fprintf(out, "  %s", candidate.flags);
        if (candidate.dropped && score->rows)
            fprintf(out, "  (%d of %d members dropped)", candidate.dropped, candidate.members);
        fputc('\n', out);
    }
    put_rest(out, count, most_rows);
    if (find_place(&candidate, run, 0)) fprintf(out, "best: %s\n", candidate.flags);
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

static void write_score(FILE *out, const mlpc_summary *summary, const mlpc_shape *shape) {
    const mlpc_score *score = &summary->score;
    const bool labels = shape->classify || shape->multilabel,
               squared = !strcmp(score->measure, "rmse");
    fprintf(out, labels ? "%s %.4f" : "%s %.6g", score->measure, score->value);
    if (squared) fprintf(out, ", r2 %.4f", score->r2);
    if (shape->quantiles > 1) fprintf(out, ", coverage %.4f", score->coverage);
    fprintf(out, " on %lld %s rows (baseline ", (long long)score->rows,
            summary->folds      ? "out-of-fold"
            : summary->held_out ? "validation"
                                : "training");
    if (labels)
        fprintf(out, "%.4f: always the commonest %s)\n", summary->baseline,
                shape->classify ? "class" : "labels");
    else
        fprintf(out, "%s %.6g: always the %s)\n", score->measure, summary->baseline,
                squared            ? "mean"
                : shape->quantiles ? "same quantiles"
                                   : "median");
}

static void write_members_notes(FILE *out, const mlpc_summary *summary,
                                const mlpc_progress *progress, const mlpc_shape *shape) {
    if (summary->folds > 1)
        fprintf(out, "spread %.3g: the standard deviation of the %s over %d folds\n",
                summary->spread, summary->score.measure, summary->folds);
    const bool sweep = progress->candidates > 1;
    if (summary->held_out && (sweep || summary->chose_epochs))
        fprintf(out, "these rows also chose the %s, so new rows may score worse\n",
                !sweep                  ? "epochs"
                : summary->chose_epochs ? "flags and the epochs"
                                        : "flags");
    fprintf(out, "kept %d of %d members", shape->members, progress->members);
    if (progress->dropped) fprintf(out, "; dropped %d that diverged", progress->dropped);
    fputc('\n', out);
}

void summary_write(FILE *out, const mlpc_run *run, const mlpc_summary *summary,
                   const mlpc_shape *shape, int most_rows) {
    const mlpc_progress progress = mlpc_run_progress(run);
    if (progress.candidates)
        write_candidates(out, run, summary, most_rows);
    else if (progress.members > 1)
        write_members(out, run, shape->classify, most_rows);
    write_score(out, summary, shape);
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
