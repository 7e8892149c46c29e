/* The candidates of a sweep, a race or an ensemble, as the summary and the report list them. */
#ifndef MLPC_CLI_CONTEST_H
#define MLPC_CLI_CONTEST_H

#include "mlpc.h"

/* Whether the run has candidates, and their contest is of this kind. */
bool contest_is(const mlpc_progress *progress, const char *kind);

bool find_place(mlpc_candidate *candidate, const mlpc_run *run, int place);

/* Of these flags, the ones that all of the run's candidates have, or else the others. The caller
 * frees the text, which is NULL if memory ran out. */
char *sift_flags(const mlpc_run *run, const char *flags, bool shared);

/* What stands for the score of a candidate that has none. */
const char *lack_of_score(const mlpc_candidate *candidate);

void write_candidates(FILE *out, const mlpc_run *run, const mlpc_summary *summary, int most_rows);

#endif
