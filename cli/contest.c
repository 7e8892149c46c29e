#include "cli/contest.h"

#include <math.h>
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

static Word word_at(const char *text) { return (Word){(int)strcspn(text, " "), text}; }

static Word next_word(Word word) {
    return word_at(word.chars + word.length + (word.chars[word.length] == ' '));
}

static bool same_word(Word a, Word b) {
    return a.length == b.length && !memcmp(a.chars, b.chars, (size_t)a.length);
}

Word recipe_value(const mlpc_candidate *recipe, Word name) {
    Word word = word_at(recipe->flags);
    while (word.length && !same_word(word, name)) word = next_word(word);
    return next_word(word);
}

Flags recipe_flags(const mlpc_run *run, bool differing) {
    Flags flags = {0};
    mlpc_candidate first, other;
    if (mlpc_run_candidate(run, 0, &first)) return flags;
    for (Word name = word_at(first.flags); name.length && flags.count < MOST_FLAGS;
         name = next_word(next_word(name))) {
        bool differs = false;
        int width = name.length;
        for (int i = 0; !mlpc_run_candidate(run, i, &other); i++) {
            const Word value = recipe_value(&other, name);
            differs |= !same_word(value, next_word(name));
            if (value.length > width) width = value.length;
        }
        if (differs != differing) continue;
        flags.name[flags.count] = name;
        flags.width[flags.count++] = width;
    }
    return flags;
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

/* A recipe's values, or for NULL their names. */
static void put_cells(FILE *out, const Flags *flags, const mlpc_candidate *recipe) {
    for (int i = 0; i < flags->count; i++) {
        const Word word = recipe ? recipe_value(recipe, flags->name[i]) : flags->name[i];
        fprintf(out, " %*.*s", flags->width[i], word.length, word.chars);
    }
}

void write_candidates(FILE *out, const mlpc_run *run, const mlpc_summary *summary, int most_rows) {
    const mlpc_progress progress = mlpc_run_progress(run);
    const bool race = contest_is(&progress, "race"), sweep = contest_is(&progress, "sweep");
    mlpc_candidate best, candidate;
    if (!find_place(&best, run, 0)) return;
    const bool spread = summary->folds && !isnan(best.spread);
    const Flags flags = sweep ? (Flags){0} : recipe_flags(run, true);
    if (!sweep)
        fprintf(out, "%s: how its %d recipes differ\n",
                race ? "the race" : "the ensemble, out of fold", progress.candidates);
    fprintf(out, "%12s%s%12s", summary->score.measure, spread ? "      spread" : "", "loss");
    if (sweep)
        fprintf(out, "  flags, the best %s first", best.by_loss ? "loss" : summary->score.measure);
    else
        fputs(race ? "  steps" : "  share", out);
    put_cells(out, &flags, NULL);
    fputc('\n', out);
    for (int i = 0; i < most_rows && i < progress.candidates && find_place(&candidate, run, i);
         i++) {
        put_score(out, &candidate, spread);
        if (sweep)
            fprintf(out, "  %s", candidate.flags);
        else
            fprintf(out, "%6.0f%%", 100 * (race ? candidate.done : candidate.share));
        put_cells(out, &flags, &candidate);
        if (candidate.dropped && candidate.score.rows)
            fprintf(out, "  (%d of %d members dropped)", candidate.dropped, candidate.members);
        fputc('\n', out);
    }
    put_rest(out, progress.candidates, most_rows);
}

void write_choice(FILE *out, const mlpc_run *run, const mlpc_summary *summary) {
    const mlpc_progress progress = mlpc_run_progress(run);
    mlpc_candidate best;
    if (!find_place(&best, run, 0)) return;
    if (!contest_is(&progress, "ensemble")) {
        /* Without its sweep, a run that is free to would race for the other settings. */
        const bool would_race = contest_is(&progress, "sweep") && !summary->folds &&
                                !mlpc_run_get(run, "init") && !mlpc_run_get(run, "plain");
        fprintf(out, "best: %s%s\n", best.flags, would_race ? " --race no" : "");
        return;
    }
    const Flags shared = recipe_flags(run, false);
    if (shared.count) fputs("all have:", out);
    for (const Word *name = shared.name; name < shared.name + shared.count; name++) {
        const Word value = recipe_value(&best, *name);
        fprintf(out, " %.*s %.*s", name->length, name->chars, value.length, value.chars);
    }
    fputs(shared.count ? "\nthe blend:\n" : "the blend:\n", out);
}
