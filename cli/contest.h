/* The candidates of a sweep, a race or an ensemble, as the summary and the report list them. */
#ifndef MLPC_CLI_CONTEST_H
#define MLPC_CLI_CONTEST_H

#include "mlpc.h"

/* Whether the run has candidates, and their contest is of this kind. */
bool contest_is(const mlpc_progress *progress, const char *kind);

bool find_place(mlpc_candidate *candidate, const mlpc_run *run, int place);

typedef struct {
    int length;
    const char *chars;
} Word;

/* All of a run's recipes set the same flags, each to one word. So those can head a table. */
enum { MOST_FLAGS = 32 };
typedef struct {
    int count;
    Word name[MOST_FLAGS];
    int width[MOST_FLAGS]; /* of the name, or its longest value */
} Flags;

/* Those in which the recipes differ, or else those in which they agree. */
Flags recipe_flags(const mlpc_run *run, bool differing);
Word recipe_value(const mlpc_candidate *recipe, Word name);

/* What stands for the score of a candidate that has none. */
const char *lack_of_score(const mlpc_candidate *candidate);

void write_candidates(FILE *out, const mlpc_run *run, const mlpc_summary *summary, int most_rows);
/* The lines below that table: the winner's flags, or what an ensemble's recipes share. */
void write_choice(FILE *out, const mlpc_run *run, const mlpc_summary *summary);

#endif
