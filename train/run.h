/* A training run. open.c sets it up, train.c drives it, run.c keeps its records, and final_check.c
 * tries the weights that it ends with. */
#ifndef MLPC_TRAIN_RUN_H
#define MLPC_TRAIN_RUN_H

#include "data/encode/baseline.h"
#include "predict/loaded.h"
#include "train/checkpoint.h"
#include "train/engine.h"
#include "train/folder.h"

enum { SECONDS_BETWEEN_SAVES = 10 };

/* A validation in progress. A checkpoint leaves it out, so a resume starts it again. */
typedef struct {
    int32_t rows;
    int64_t hits;
    double loss;
} Validation;

typedef struct mlpc_run {
    Settings *settings;
    Folder folder;
    Dataset *loaded[SPLITS]; /* the data sets that the run read itself */
    Training training;       /* its encoding is `state.model`'s */
    int32_t rows[SPLITS];
    double untrained_loss; /* with the first step's loss, what divergence is measured against */
    Backend *backend;      /* NULL for a resumed run that had finished */
    Reducer *reducer;      /* NULL unless ranks share the run */

    /* The host's copy of the parameters and moments is only fresh right after it is read back. */
    Checkpoint state;
    Validation validation;
    Status failure;

    /* The clock decides how many steps go in a call, and when to save. Neither changes a result. */
    int call_steps[SPLITS];
    int64_t saved_step, rows_trained;
    double next_save, seconds;

    Step steps[MAX_RUN_STEPS];
    StepResult results[MAX_RUN_STEPS];
} Run;

/* Either data set may be NULL, for the files that the settings name. */
Status run_open(Run **run, const Dataset *data, const Dataset *validation,
                const Settings *settings);
/* Takes NULL. */
void run_free(Run *run);

/* These three are as mlpc.h describes them. */
mlpc_progress run_progress(const Run *run);
Status run_model(const Run *run, LoadedModel **model);
Status run_score(const Run *run, const LoadedModel *model, mlpc_summary *summary, mlpc_sink sink,
                 void *context);

/* Fails on every rank unless all have the same data, settings, weights and kind of device. */
Status run_check_ranks_agree(const Run *run);

/* One line of metrics.jsonl each. */
Status run_log_step(Run *run, const StepResult *result);
Status run_log_validation(Run *run);

/* No step's loss shows what the last update did, so this tries the kept weights on a few rows. */
Status run_try_model(Run *run);

Status run_save_checkpoint(Run *run);
/* The best weights, or else the latest. The run then replaces any earlier one in its folder. */
Status run_save_model(Run *run);

#endif
