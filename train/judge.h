/* What follows training: the members' last check, and the choice among the candidates. */
#ifndef MLPC_TRAIN_JUDGE_H
#define MLPC_TRAIN_JUDGE_H

#include "train/run.h"

/* Once no member has work left: drops those whose weights fail the final check, calibrates the
 * others, and ranks the candidates. */
Status run_judge(Run *run);

/* Gives each candidate its score, its place and its share of the model. */
Status run_rank(Run *run);

/* Where the settings ask for that, sends the model's members back to train on all rows. */
Status run_begin_refits(Run *run);

/* Scores a candidate, or for NULL the run's blend, as it was before any refit: out of fold, or else
 * on at most `count` validation rows. */
Status score_trial(const Run *run, const Candidate *candidate, int32_t count, mlpc_summary *summary,
                   mlpc_sink sink, void *context);

/* Borrows the candidate's flags. */
mlpc_candidate candidate_results(const Run *run, const Candidate *candidate);

#endif
