/* From settings to an open back end: what a run and a learner share. */
#ifndef MLPC_TRAIN_ENGINE_H
#define MLPC_TRAIN_ENGINE_H

#include "model/model.h"
#include "train/recipe.h"
#include "train/settings/settings.h"

enum { MAX_SKIPS_IN_A_ROW = 10 };

/* Fills in the net's and the optimizer's settings that are still open. */
Status engine_defaults(Settings *settings, const Defaults *defaults, Task task);

/* Lays out the net that the settings and the encoding call for. If weights exist already, `given`
 * is their net, and is checked against both. Call it before engine_defaults. */
Status engine_layout(Net *net, const Net *given, const Encoding *encoding, Settings *settings,
                     const Defaults *defaults);
/* Makes first weights, unless there are some. */
Status engine_draw_weights(float **params, const Net *net, int64_t seed);

/* All of a plan but its threads. `ranks` are those that share its steps, or NULL. */
Status engine_plan(Plan *plan, Settings *settings, const Net *net, Objective objective,
                   const Ranks *ranks);

typedef struct {
    double steps;
    double products; /* of a weight and a row, in all the steps */
} Workload;

static inline Workload workload_of(const Plan *plan, int64_t steps) {
    return (Workload){(double)steps, (double)steps * (double)plan->net.size * plan->batch};
}

/* Whether a run on a file of this size will ask for a GPU, as far as can be told before reading it.
 * In doubt it says no, so that CPU work does not load the driver. */
bool engine_expects_gpu(const Settings *settings, int64_t data_bytes, int members);

/* Settles the device and the precision, and opens a back end. Close it after a failure too. */
Status engine_start(Backend **backend, Settings *settings, const Plan *plan, Workload workload,
                    Text *notes);
/* Adds the line that names the device and the path. */
void engine_describe(const Backend *backend, const char *device, const Settings *settings,
                     Text *notes);

/* Whether this is a GPU's back end in a child of fork, which must not use it; and the same as a
 * failure. These three take NULL. */
bool engine_lost(const Backend *backend);
Status engine_check(const Backend *backend);
void engine_close(Backend *backend);

/* STATUS_DIVERGED, with its message. */
Status engine_too_many_skips(int64_t step, int64_t in_a_row);

/* Reads one of a seat's arrays back, and fails if a value is not finite. */
Status engine_read_state(Backend *backend, int seat, State state, float *values, int64_t step);

/* --threads, or else this process's share of the cores. */
int threads_wanted(const Settings *settings);

#endif
