/* Predicts each row with the members that did not train on it. */
#ifndef MLPC_TRAIN_OUT_OF_FOLD_H
#define MLPC_TRAIN_OUT_OF_FOLD_H

#include "predict/score.h"
#include "train/run.h"

/* Sets the summary's score, folds and spread, for a candidate or for NULL the run's blend. `sink`,
 * unless it is NULL, gets all the predictions at once, in the data's order. A fold whose members
 * were all dropped is left out. */
Status out_of_fold_score(const Run *run, const Candidate *candidate, mlpc_summary *summary,
                         mlpc_sink sink, void *context);

#endif
