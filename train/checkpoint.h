/* All that an exact resume needs. Random numbers are functions of the step, so none is stored. */
#ifndef MLPC_TRAIN_CHECKPOINT_H
#define MLPC_TRAIN_CHECKPOINT_H

#include "model/model.h"

/* Where a run stands. Every member is eight bytes and finite. */
typedef struct {
    int64_t step, steps, steps_per_epoch; /* taken; planned */
    int64_t finished;                     /* 1 once the model is saved */
    int64_t skipped, skipped_in_a_row;
    double first_loss;
    double epoch_loss; /* summed over `epoch_rows`, which leaves out skipped steps */
    int64_t epoch_rows;
    int64_t validated_step;
    double val_loss, val_accuracy;
    int64_t best_step; /* 0 while there is none */
    double best_loss, best_accuracy;
    int64_t stale_epochs;  /* validations since the best */
    int64_t metrics_bytes; /* the length of metrics.jsonl */
    int64_t data_print, val_print;
} Position;

typedef struct {
    Model model;
    float *mean, *square, *best; /* [net.size], or NULL: zeros, zeros and none */
    json_t *settings;
    Position at;
} Checkpoint;

Status checkpoint_save(const Checkpoint *checkpoint, const char *path);
/* Free the checkpoint even if this fails. */
Status checkpoint_load(Checkpoint *checkpoint, const char *path);
/* Reads any file that holds a model. A checkpoint gives its best weights, or else its latest. */
Status checkpoint_read_model(Model *model, TensorFile *file);
void checkpoint_free(Checkpoint *checkpoint);

#endif
