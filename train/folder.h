/* A run's folder, locked for as long as the run is open.
 *
 * A run that replaces another is "pending": it keeps its files in a subfolder, and moves them up
 * once its model is saved. Until then the earlier run is not touched. */
#ifndef MLPC_TRAIN_FOLDER_H
#define MLPC_TRAIN_FOLDER_H

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/error.h"
#include "base/text.h"

#define MODEL_FILE "model.safetensors"
#define CHECKPOINT_FILE "checkpoint.safetensors"

typedef struct {
    const char *path;    /* borrowed; NULL for a run that writes nothing */
    char home[PATH_MAX]; /* where the files below are: `path`, or its subfolder */
    char model[PATH_MAX], checkpoint[PATH_MAX], metrics_path[PATH_MAX];
    char report[PATH_MAX], out_of_fold[PATH_MAX]; /* the command writes these two */
    /* Holds the settings until the first checkpoint does, so that a run killed while it loads its
     * data can be resumed. */
    char start[PATH_MAX];
    FILE *metrics;         /* carries the lock */
    FILE *earlier_metrics; /* only while pending: carries the lock on the folder above */
    unsigned generation;   /* of the process that opened it */
    bool made, wrote_start, cannot_lock;
} Folder;

Status folder_path(char path[PATH_MAX], const char *folder, const char *name);

/* Close the folder even if these fail. A resume takes the pending run, if there is one. `start` is
 * NULL if there is a checkpoint to resume from. */
Status folder_create(Folder *folder, const char *path, bool overwrite, const json_t *settings);
Status folder_reopen(Folder *folder, const char *path, json_t **start);
/* For ranks but the first, which hold no lock and write nothing: `path` is left NULL. */
Status folder_peek(Folder *folder, const char *path, json_t **start);

/* Once a checkpoint is whole: cuts the metrics back to its length, and drops the start file. */
Status folder_begin(Folder *folder, int64_t metrics_bytes);

/* Hands the metrics to the system; with `bytes`, also to the disk, and gives their length. */
Status folder_flush(Folder *folder, int64_t *bytes);

/* Once the model is saved: a pending run takes the earlier run's place. */
Status folder_publish(Folder *folder);

/* Says where the run's files are, if it is pending. */
void folder_describe_pending(const Folder *folder, Text *notes);
/* For a reader of the folder `path`: says so if a pending run is to replace what it reads. */
void folder_warn_of_pending(const char *path, Text *notes);

/* Leaves nothing behind of a run that never began. */
void folder_close(Folder *folder);

#endif
