/* What ranks that deal members out tell each other. No gradient travels. All ranks call these
 * together, and they do nothing if `ranks` is NULL. */
#ifndef MLPC_TRAIN_SHARE_H
#define MLPC_TRAIN_SHARE_H

#include "comm/ranks.h"
#include "train/member.h"
#include "train/metrics.h"

/* After each round: every rank learns where all members stand, and gets all records. */
Status share_progress(Ranks *ranks, Member *members, int count, Records *records);

/* Before a save: every rank gets the host's copies of the members that have changed. */
Status share_weights(Ranks *ranks, Member *members, int count);

#endif
