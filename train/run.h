/* A training run. open.c and plan.c set it up, train.c drives it, run.c keeps its records, and
 * judge.c judges the weights that it ends with. */
#ifndef MLPC_TRAIN_RUN_H
#define MLPC_TRAIN_RUN_H

#include "predict/loaded.h"
#include "train/checkpoint.h"
#include "train/crew.h"
#include "train/engine.h"

enum { SECONDS_BETWEEN_SAVES = 10 };

typedef struct mlpc_run {
    Settings *settings;
    Folder folder;
    const Dataset *data[SPLITS];
    Dataset *loaded[SPLITS]; /* those of them that the run read itself */
    Checkpoint state;        /* has the members, and the row sets' encodings */

    /* A resumed run that had finished has none of these. */
    RowSet *row_sets;
    int row_set_count;
    Training prepared; /* the rows of a coming plan of one candidate, if they are at hand already */
    Candidate *candidates;
    int candidate_count;
    Crew crew;
    Reducer *reducer;        /* NULL unless ranks share a lone net's steps */
    const Candidate *chosen; /* the best, once the members have been judged */
    int64_t race_rows;       /* that the members of a race that has ended trained on */

    /* As the first back end had them. */
    char device[sizeof((Backend *)0)->device], declined[sizeof((Backend *)0)->declined];
    const char *path;

    bool has_folder;          /* on rank 0 */
    Records records, history; /* of this round; of all before it */
    int dropped;              /* members that the user has been told of */
    Status failure;

    /* The clock decides how long a round is, and when to save. Neither changes a result. */
    double round_seconds, next_save, seconds;
} Run;

static inline bool run_is_lone(const Run *run) { return run->state.count == 1; }

static inline bool run_is_racing(const Run *run) { return run->state.at.race != RACE_NONE; }

/* How many recipes its race had, once that has ended; otherwise 0. */
static inline int run_raced(const Run *run) {
    return (int)json_array_size(run->state.race_results);
}

/* Whether its candidates are to be ranked. */
static inline bool run_has_contest(const Run *run) {
    return run->settings->sweep || run->settings->ensemble || run_is_racing(run);
}

/* The ranks, if they deal out members; otherwise NULL. */
static inline Ranks *run_dealing_ranks(const Run *run) {
    return run_is_lone(run) ? NULL : run->settings->ranks;
}

/* Either data set may be NULL, for the files that the settings name. */
Status run_open(Run **run, const Dataset *data, const Dataset *validation,
                const Settings *settings);
/* Takes NULL. */
void run_free(Run *run);

/* All that is planned for its members, done or not. */
Workload run_workload(const Run *run);

/* These two are as mlpc.h describes them. */
mlpc_progress run_progress(const Run *run);
Status run_model(const Run *run, LoadedModel **model);

/* For scoring: the mean of a candidate's members, or for NULL the run's blend of candidates, as
 * they were before any refit. It takes only those on one fold, unless that is -1. `model` is left
 * NULL if all were dropped. */
Status trial_model(const Run *run, const Candidate *candidate, int fold, LoadedModel **model);

/* Fails on every rank unless all have the same data, settings, weights and kind of device. */
Status run_check_ranks_agree(const Run *run);

/* Passes `status` on, unless it is the divergence of a refit, which is undone, or of one of several
 * members, which is dropped. */
Status run_drop_if_diverged(const Run *run, Member *member, Status status);
/* Tells the user of members that have been dropped since the last call. Fails once all are. */
Status run_report_dropped(Run *run);

/* Writes the state as the host has it. */
Status run_write_checkpoint(Run *run);
/* All ranks call these two. */
Status run_save_checkpoint(Run *run);
/* The run then replaces any earlier one in its folder. */
Status run_save_model(Run *run);

#endif
