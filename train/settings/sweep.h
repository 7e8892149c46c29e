/* The grid of settings that --sweep describes. Each point of it is a candidate. */
#ifndef MLPC_TRAIN_SETTINGS_SWEEP_H
#define MLPC_TRAIN_SETTINGS_SWEEP_H

#include "train/settings/settings.h"

/* Checks every name and value, and counts the points: 1 where there is no sweep. */
Status sweep_count(const Settings *settings, int *points);

/* Refuses an option that is both set and swept, and a value that is listed twice. Call it before
 * any default is filled in. */
Status sweep_check_given(const Settings *settings);

/* Refuses a sweep of the encoding, for a run that takes its encoding from --init. */
Status sweep_check_same_encoding(const Settings *settings);

/* Sets the values of point `index` in `point`, and adds them to `flags`. The last option varies
 * fastest. */
Status sweep_apply(Settings *point, Text *flags, const Settings *settings, int index);

/* Whether two points of a sweep turn the data into the same rows. */
bool sweep_same_rows(const Settings *a, const Settings *b);

#endif
