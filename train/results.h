/* What a run tells its caller of its score, its members and its candidates. */
#ifndef MLPC_TRAIN_RESULTS_H
#define MLPC_TRAIN_RESULTS_H

#include "train/run.h"

/* These three are as mlpc.h describes them. */
Status run_score(const Run *run, const LoadedModel *model, mlpc_summary *summary, mlpc_sink sink,
                 void *context);
Status run_member(const Run *run, int index, mlpc_member *result);
Status run_candidate(const Run *run, int index, mlpc_candidate *result);

#endif
