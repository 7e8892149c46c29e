/* From a path that the user gave to the model that it names. */
#ifndef MLPC_TRAIN_FIND_H
#define MLPC_TRAIN_FIND_H

#include "predict/loaded.h"
#include "train/settings/settings.h"

/* Reads a model file, a checkpoint or a run's folder of one member. A bare state_dict takes its
 * activation from the settings, and is left with no encoding. Any other model refuses settings that
 * contradict it. Free the model even if this fails. */
Status model_find(Model *model, const char *path, const Settings *settings);

/* The same for any number of members, ready to predict on the device that the settings name. A bare
 * state_dict gets an encoding that changes no value. */
Status model_find_loaded(LoadedModel **loaded, const char *path, const Settings *settings);
/* The same, from a file's bytes. */
Status model_from_bytes(LoadedModel **loaded, const void *bytes, size_t size,
                        const Settings *settings);

#endif
