#include "cli/contest.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/measures.h"

bool contest_is(const mlpc_progress *progress, const char *kind) {
    return progress->candidates && !strcmp(progress->contest, kind);
}

bool find_place(mlpc_candidate *candidate, const mlpc_run *run, int place) {
    for (int i = 0; !mlpc_run_candidate(run, i, candidate); i++)
        if (candidate->place == place) return true;
    return false;
}

/* Of the first flag with its value. */
static size_t flag_length(const char *flags) {
    const char *next = strstr(flags, " --");
    return next ? (size_t)(next - flags) : strlen(flags);
}

static const char *next_flag(const char *flags) {
    flags += flag_length(flags);
    return flags + (*flags == ' ');
}

static bool all_have(const mlpc_run *run, const char *flag) {
    const size_t length = flag_length(flag);
    mlpc_candidate other;
    for (int i = 0; !mlpc_run_candidate(run, i, &other); i++) {
        const char *at = other.flags;
        while (*at && (flag_length(at) != length || strncmp(at, flag, length) != 0))
            at = next_flag(at);
        if (!*at) return false;
    }
    return true;
}

char *sift_flags(const mlpc_run *run, const char *flags, bool shared) {
    char *kept = calloc(strlen(flags) + 1, 1), *end = kept;
    for (; kept && *flags; flags = next_flag(flags)) {
        if (all_have(run, flags) != shared) continue;
        if (end > kept) *end++ = ' ';
        end = mempcpy(end, flags, flag_length(flags));
    }
    return kept;
}

const char *lack_of_score(const mlpc_candidate *candidate) {
    return candidate->dropped || candidate->done == 1 ? "diverged" : "stopped";
}

static void put_score(FILE *out, const mlpc_candidate *candidate, bool spread) {
    const mlpc_score *score = &candidate->score;
    if (!score->rows) {
        fprintf(out, "%*s", spread ? 36 : 24, lack_of_score(candidate));
        return;
    }
    fprintf(out, isnan(score->accuracy) ? "%12.6g" : "%12.4f", score->value);
    if (spread) fprintf(out, "%12.3g", candidate->spread);
    fprintf(out, "%12.5g", score->loss);
}

/* Recipes have many flags in common, which would hide how they differ. */
static void put_sifted(FILE *out, const mlpc_run *run, const char *flags, bool shared) {
    char *sifted = sift_flags(run, flags, shared);
    fputs(sifted ? sifted : flags, out);
    free(sifted);
}

void write_candidates(FILE *out, const mlpc_run *run, const mlpc_summary *summary, int most_rows) {
    const mlpc_progress progress = mlpc_run_progress(run);
    const bool race = contest_is(&progress, "race"), ensemble = contest_is(&progress, "ensemble");
    mlpc_candidate best, candidate;
    if (!find_place(&best, run, 0)) return;
    const bool spread = summary->folds && !isnan(best.spread);
    fprintf(out, "%12s%s%12s", summary->score.measure, spread ? "      spread" : "", "loss");
    if (race)
        fprintf(out, "  steps  the race: how its %d recipes differ\n", progress.candidates);
    else if (ensemble)
        fprintf(out, "  share  out of fold: how the %d recipes differ\n", progress.candidates);
    else
        fprintf(out, "  flags, the best %s first\n",
                best.by_loss ? "loss" : summary->score.measure);
    for (int i = 0; i < most_rows && i < progress.candidates && find_place(&candidate, run, i);
         i++) {
        put_score(out, &candidate, spread);
        if (race || ensemble) {
            fprintf(out, "%6.0f%%  ", 100 * (race ? candidate.done : candidate.share));
            put_sifted(out, run, candidate.flags, false);
        } else {
            fprintf(out, "  %s", candidate.flags);
        }
        if (candidate.dropped && candidate.score.rows)
            fprintf(out, "  (%d of %d members dropped)", candidate.dropped, candidate.members);
        fputc('\n', out);
    }
    put_rest(out, progress.candidates, most_rows);
    char *shared = ensemble ? sift_flags(run, best.flags, true) : NULL;
    if (shared && *shared) fprintf(out, "all have: %s\n", shared);
    free(shared);
    /* Without its sweep, a run that is free to would race for the other settings. */
    const bool would_race =
        !race && !summary->folds && !mlpc_run_get(run, "init") && !mlpc_run_get(run, "plain");
    if (!ensemble) fprintf(out, "best: %s%s\n", best.flags, would_race ? " --race no" : "");
}
