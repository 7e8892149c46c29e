/* From a planned run to one that is ready for its next step. */
#ifndef MLPC_TRAIN_START_H
#define MLPC_TRAIN_START_H

#include "train/run.h"

/* Opens the device, meets the other ranks, writes a first checkpoint and says what is to come. */
Status run_start(Run *run, bool from_checkpoint);

/* Opens back ends afresh, for the members that now have work. */
Status run_reseat(Run *run);
void run_close_device(Run *run);

/* Puts the run's settings in its checkpoint's state. */
Status run_store_settings(Run *run);

#endif
