/* Keeps --init from making a model worse. */
#ifndef MLPC_TRAIN_FINE_TUNE_H
#define MLPC_TRAIN_FINE_TUNE_H

#include "train/member.h"

/* Refuses to go on from a model with too few rows to tell whether that does it good. */
Status fine_tune_check_rows(const Candidate *candidate);

/* Takes a member back to the weights that it started from, its STATE_EARLIER, unless the validation
 * rows show that its new ones are better. Its kept step is then 0. */
Status fine_tune_judge(Member *member);

#endif
