/* Settings are set from text, through the one table in options.c. The text is kept beside the
 * parsed value, and is what a checkpoint stores. */
#ifndef MLPC_TRAIN_SETTINGS_SETTINGS_H
#define MLPC_TRAIN_SETTINGS_SETTINGS_H

#include "train/settings/fields.h"

/* `from` may be NULL. */
Status settings_copy(Settings **copy, const Settings *from);
void settings_free(Settings *settings);
/* `settings`, or empty ones in place of NULL. */
const Settings *settings_or_none(const Settings *settings);

Status settings_set(Settings *settings, const char *name, const char *value);
/* NULL if it is not set. */
const char *settings_get(const Settings *settings, const char *name);
bool settings_has(const Settings *settings, const char *name);
/* Whether they hold --val-split 0. */
bool settings_forbid_split(const Settings *settings);

/* These three leave a setting that is already set as it is. */
Status settings_default(Settings *settings, const char *name, const char *value);
Status settings_default_number(Settings *settings, const char *name, double value);
/* What --plain implies if it is set, then the defaults that do not depend on the data. */
Status settings_fill(Settings *settings);

/* The sooner of "steps" and "epochs", of which one must be set. */
int64_t settings_steps(const Settings *settings, int64_t steps_per_epoch);

/* What a resumed run needs, with paths made absolute. */
Status settings_store(const Settings *settings, json_t **stored);
/* Adds what was stored, and refuses settings that would make it another run. */
Status settings_restore(Settings *settings, json_t *stored);

/* Adds one flag, quoted as a shell needs it. */
void settings_add_flag(Text *flags, const char *name, const char *value);
/* Adds the flags that would repeat the run's arithmetic. */
void settings_describe(const Settings *settings, Text *text);

/* Hands `notes` to rank 0's log and frees them. Returns `status`, so it can wrap the call that
 * wrote them: a failure's notes often explain it. */
Status settings_say(const Settings *settings, Text *notes, Status status);

#endif
