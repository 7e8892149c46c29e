/* The recipes that a race or an ensemble tries. Each is a set of flags, sized for the data. */
#ifndef MLPC_TRAIN_PORTFOLIO_H
#define MLPC_TRAIN_PORTFOLIO_H

#include "data/encode/training.h"
#include "train/settings/settings.h"

/* Beyond the first count of rows, a race takes a sample of the second. */
enum { MOST_RACED_ROWS = 60000, RACE_SAMPLE = 20000 };

/* Gives a list of objects from option to value. They leave out what `settings` hold, and no two are
 * alike. `probe` is the data, or a sample of it, through the default encoding. */
Status portfolio_make(json_t **recipes, const Training *probe, int32_t rows,
                      const Settings *settings);

/* Whether recipes set this option. */
bool portfolio_varies(const char *name);

#endif
