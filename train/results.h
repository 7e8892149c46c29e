/* What a run ends with: the members' last check, the candidates' scores, and the choice of one. */
#ifndef MLPC_TRAIN_RESULTS_H
#define MLPC_TRAIN_RESULTS_H

#include "train/run.h"

/* Once no member has work left: drops those whose weights fail the final check, and ranks the
 * candidates. */
Status run_judge(Run *run);

/* These three are as mlpc.h describes them. */
Status run_score(const Run *run, const LoadedModel *model, mlpc_summary *summary, mlpc_sink sink,
                 void *context);
Status run_member(const Run *run, int index, mlpc_member *result);
Status run_candidate(const Run *run, int index, mlpc_candidate *result);

#endif
