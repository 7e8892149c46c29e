/* Training on batches that the caller supplies, one step at a time. */
#ifndef MLPC_TRAIN_LEARNER_H
#define MLPC_TRAIN_LEARNER_H

#include "predict/loaded.h"
#include "train/settings/settings.h"

typedef struct mlpc_learner Learner;

/* `outputs` counts classes or targets. A `weighted` learner takes weights with every batch. */
Status learner_open(Learner **learner, int inputs, int outputs, bool weighted,
                    const Settings *settings);
/* Takes NULL. */
void learner_free(Learner *learner);

/* The CPU takes the step at once. A GPU only queues it. */
Status learner_start_step(Learner *learner, CallerRows batch, int rows);
/* Waits for the steps, and reports what went wrong in them. `loss` may be NULL. */
Status learner_finish_steps(Learner *learner, float *loss);

/* A new model with the current weights. */
Status learner_model(Learner *learner, LoadedModel **model);

#endif
