/* A trained model as C99 source that needs only libm. */
#ifndef MLPC_MODEL_FILE_EXPORT_H
#define MLPC_MODEL_FILE_EXPORT_H

#include "model/blend.h"

/* Writes the texts of `path`, which ends in ".c", and of the ".h" beside it; no file is touched.
 * The functions are named after the file. The caller frees both texts, also after a failure. */
Status export_c(Text *source, Text *header, const char *path, const Ensemble *ensemble,
                const Blend *blend);

#endif
