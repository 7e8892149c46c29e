/* Saves a model as C source. */
#ifndef MLPC_MODEL_FILE_EXPORT_FILES_H
#define MLPC_MODEL_FILE_EXPORT_FILES_H

#include "model/model.h"

/* Writes `path`, which ends in ".c", and the ".h" beside it. Neither is written if one is in the
 * way. */
Status export_files(const Model *model, const char *path, bool overwrite);

#endif
