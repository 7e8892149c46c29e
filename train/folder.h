/* A run's folder, locked for as long as the run is open. */
#ifndef MLPC_TRAIN_FOLDER_H
#define MLPC_TRAIN_FOLDER_H

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/error.h"

#define MODEL_FILE "model.safetensors"

typedef struct {
    const char *path; /* borrowed; NULL for a run that writes nothing */
    char model[PATH_MAX], checkpoint[PATH_MAX], metrics_path[PATH_MAX];
    /* Holds the settings until the first checkpoint does, so that a run killed while it loads its
     * data resumes, and one that fails there leaves an older run as it was. */
    char start[PATH_MAX];
    FILE *metrics; /* carries the lock */
    bool made, wrote_start;
} Folder;

Status folder_path(char path[PATH_MAX], const char *folder, const char *name);

/* Close the folder even if these fail. `start` is NULL if there is a checkpoint to resume from. */
Status folder_create(Folder *folder, const char *path, bool overwrite, const json_t *settings);
Status folder_reopen(Folder *folder, const char *path, json_t **start);
/* For ranks but the first, which hold no lock and write nothing: `path` is left NULL. */
Status folder_peek(Folder *folder, const char *path, json_t **start);

/* Once a checkpoint is whole: cuts the metrics back to its length, and drops the start file. */
Status folder_begin(Folder *folder, int64_t metrics_bytes);

/* Hands the metrics to the system; with `bytes`, also to the disk, and gives their length. */
Status folder_flush(Folder *folder, int64_t *bytes);

/* Leaves nothing behind of a run that never began. */
void folder_close(Folder *folder);

#endif
