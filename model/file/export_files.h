/* Saves a model as C source. */
#ifndef MLPC_MODEL_FILE_EXPORT_FILES_H
#define MLPC_MODEL_FILE_EXPORT_FILES_H

#include "model/blend.h"

/* Writes `path`, which ends in ".c", and the ".h" beside it. Neither is written if one is in the
 * way. */
Status export_files(const Ensemble *ensemble, const Blend *blend, const char *path, bool overwrite);

#endif
