/* The settings that a run takes where the user gives none, chosen from the data. */
#ifndef MLPC_TRAIN_RECIPE_H
#define MLPC_TRAIN_RECIPE_H

#include "data/encode/encoding.h"

/* Always for AdamW and a cosine schedule, with no decay on biases and the best epoch kept. */
typedef struct {
    int hidden[4], depth;
    bool relu; /* in place of GELU */
    int batch;
    int epochs; /* for the batch given to defaults_choose, where there is one */
    double lr, beta1, beta2, weight_decay, clip, dropout, smoothing;
    double warmup; /* a share of all steps */
} Defaults;

/* `rows` are the training rows. `batch` is the user's, or 0. */
Defaults defaults_choose(const Encoding *encoding, int32_t rows, int batch);

#endif
