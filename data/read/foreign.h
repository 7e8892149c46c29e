/* Files that people bring and that we do not read. */
#ifndef MLPC_DATA_READ_FOREIGN_H
#define MLPC_DATA_READ_FOREIGN_H

#include "data/read/input.h"

/* Refuses a binary file, with its format's name where that is known, and lists those that we read.
 * `charset` is the user's, or NULL. */
Status refuse_foreign_format(const Input *input, const char *charset);

#endif
