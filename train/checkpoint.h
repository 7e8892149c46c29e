/* All that an exact resume needs. Random numbers are functions of the step, so none is stored. */
#ifndef MLPC_TRAIN_CHECKPOINT_H
#define MLPC_TRAIN_CHECKPOINT_H

#include "train/member.h"

enum { RACE_NONE, RACE_HEATS, RACE_FINAL };

/* Where a run stands, apart from its members. */
typedef struct {
    int64_t finished;      /* 1 once the model is saved */
    int64_t metrics_bytes; /* the length of metrics.jsonl */
    int64_t data_print, val_print;
    int64_t race; /* the part of it that is under way */
} RunPosition;

typedef struct {
    json_t *settings;
    RunPosition at;
    Member *members;
    int count;
    Encoding **encodings; /* one for each row set */
    int encoding_count;
    json_t *candidates;   /* with several members: the settings that each adds to the run's */
    json_t *race_results; /* once a race has ended: an entry for each recipe */
    const Member *leader; /* of a race, whose weights the file then offers as a model; or NULL */
} Checkpoint;

Status checkpoint_save(const Checkpoint *checkpoint, const char *path);
/* Free the checkpoint even if this fails. Several members are left without nets and weights. */
Status checkpoint_load(Checkpoint *checkpoint, const char *path);
/* Reads the weights of several members, once they have been given their nets. */
Status checkpoint_load_weights(Checkpoint *checkpoint, const char *path);
/* Reads any file that holds a model. A checkpoint gives its best weights, or else its latest. */
Status checkpoint_read_model(Model *model, TensorFile *file);
/* Leaves its settings, its position and a race's results. */
void checkpoint_clear_members(Checkpoint *checkpoint);
void checkpoint_free(Checkpoint *checkpoint);

#endif
