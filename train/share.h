/* What ranks that deal members out tell each other. No gradient travels. All ranks call these
 * together, and they do nothing in any other run. */
#ifndef MLPC_TRAIN_SHARE_H
#define MLPC_TRAIN_SHARE_H

#include "train/run.h"

/* After each round: every rank learns where all members stand, and gets all records. */
Status share_progress(Run *run);

/* Before a save: every rank gets the host's copies of the members that have moved since the last.
 */
Status share_weights(Run *run);

#endif
