/* The training loop. */
#ifndef MLPC_TRAIN_H
#define MLPC_TRAIN_H

#include "train/run.h"

/* Trains until the run ends or `callback`, which may be NULL, returns false. */
Status run_train(Run *run, mlpc_callback callback, void *context);

#endif
