/* The lines that a finished run prints, which also head its report. */
#ifndef MLPC_CLI_SUMMARY_H
#define MLPC_CLI_SUMMARY_H

#include "mlpc.h"

/* With several members it begins with their table, of at most `most_rows` rows. Its text may hold
 * the user's control characters. */
void summary_write(FILE *out, const mlpc_run *run, const mlpc_summary *summary,
                   const mlpc_shape *shape, int most_rows);

/* The first of the members that make up the run's model. */
int first_kept_member(const mlpc_run *run);

#endif
