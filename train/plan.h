/* From a run's settings and data to its candidates, row sets and members. */
#ifndef MLPC_TRAIN_PLAN_H
#define MLPC_TRAIN_PLAN_H

#include "train/run.h"

/* How many members the settings ask for. Refuses a wrong sweep, and too many. */
Status plan_count_members(const Run *run, int *count);

/* Looks at the data, and lists the recipes of an ensemble, or of a race if one would pay. */
Status plan_recipes(Run *run, Text *notes);
bool run_races_a_sample(const Run *run);

/* Makes the candidates, and encodes the data for them. `start` is the model of --init, or empty. */
Status plan_rows(Run *run, const Model *start, Text *notes);

/* Completes the candidates' settings, and gives each its members. Those that a checkpoint has
 * loaded keep their places. */
Status plan_members(Run *run, const Model *start);

/* Takes a candidate's rows out of this plan, for the next one. */
void plan_keep_rows(Run *run, RowSet *set);
/* Drops any earlier plan, and does both. */
Status plan_without_a_race(Run *run, const Model *start, Text *notes);

void plan_free(Run *run);

#endif
