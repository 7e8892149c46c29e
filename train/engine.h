/* From settings to an open back end: what a run and a learner share. */
#ifndef MLPC_TRAIN_ENGINE_H
#define MLPC_TRAIN_ENGINE_H

#include "model/model.h"
#include "train/recipe.h"
#include "train/settings/settings.h"

enum { MAX_SKIPS_IN_A_ROW = 10 };

/* Fills in the net's and the optimizer's settings that are still open. */
Status engine_defaults(Settings *settings, const Defaults *defaults, Task task);

/* Gives `model`, which has its encoding, a net with first weights. One that has them already is
 * checked against the encoding and the settings. Call it before engine_defaults. */
Status engine_net(Model *model, Settings *settings, const Defaults *defaults);

/* Whether a run on a file of this size will ask for a GPU, as far as can be told before reading it.
 * In doubt it says no, so that CPU work does not load the driver. */
bool engine_expects_gpu(const Settings *settings, int64_t data_bytes);

/* Settles the device and precision for a job of about `steps` steps, opens the back end and gives
 * it the model's parameters. */
Status engine_open(Backend **backend, Settings *settings, const Model *model, bool weighted,
                   int64_t steps);

/* Whether this is a GPU's back end in a child of fork, which must not use it; and the same as a
 * failure. These three take NULL. */
bool engine_lost(const Backend *backend);
Status engine_check(const Backend *backend);
void engine_close(Backend *backend);

/* Step `number`, counted from 1, on the first `rows` rows in their own order. */
Step engine_step(const Settings *settings, int64_t number, int rows);

/* STATUS_DIVERGED, with its message. */
Status engine_too_many_skips(int64_t step, int64_t in_a_row);

/* Reads the parameters back, and fails if one is not finite. */
Status engine_read(Backend *backend, float *params, int64_t step);

/* --threads, or else this process's share of the cores. */
int threads_wanted(const Settings *settings);

#endif
