/* The lines that a finished run prints, which also head its report. */
#ifndef MLPC_CLI_SUMMARY_H
#define MLPC_CLI_SUMMARY_H

#include "mlpc.h"

/* It begins with the table of the candidates or the members, if any. A table has at most
 * `most_rows` rows. The card is already measured. The text may hold the user's control characters.
 */
void summary_write(FILE *out, const mlpc_run *run, const mlpc_summary *summary,
                   mlpc_scorecard *card, const mlpc_shape *shape, int most_rows);

/* "validation", "out-of-fold" or "training". */
const char *scored_rows(const mlpc_summary *summary);

/* The first of the members that make up the run's model. */
int first_kept_member(const mlpc_run *run);

#endif
