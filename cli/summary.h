/* The lines that a finished run prints, which also head its report. */
#ifndef MLPC_CLI_SUMMARY_H
#define MLPC_CLI_SUMMARY_H

#include "mlpc.h"

/* It begins with the table of the candidates or the members, if any. The report's has whole tables,
 * but none of recipes, which get a panel. The card is already measured. The text may hold the
 * user's control characters. */
void summary_write(FILE *out, const mlpc_run *run, const mlpc_summary *summary,
                   mlpc_scorecard *card, const mlpc_shape *shape, bool for_report);

/* "validation", "out-of-fold" or "training". */
const char *scored_rows(const mlpc_summary *summary);

/* The first of the members that make up the run's model. */
int first_kept_member(const mlpc_run *run);

#endif
