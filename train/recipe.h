/* The settings that a run takes where the user gives none, chosen from the data. */
#ifndef MLPC_TRAIN_RECIPE_H
#define MLPC_TRAIN_RECIPE_H

#include "data/encode/training.h"
#include "train/settings/settings.h"

/* For a run that does not race. Always for AdamW and a cosine schedule, with no decay on biases. */
typedef struct {
    int hidden[4], depth;
    bool relu; /* in place of GELU */
    int batch, epochs;
    double lr, beta1, beta2, weight_decay, clip, dropout, smoothing;
    double warmup; /* a share of all steps */
} Defaults;

/* A net trains on `rows` of them. `fine_tuning` is true if its first weights come with an encoding.
 */
Defaults defaults_choose(const Training *training, const Settings *settings, int32_t rows,
                         bool fine_tuning);

/* About what a default net does for each value of the data: its first width, and its epochs. */
enum { TYPICAL_WIDTH = 256, TYPICAL_EPOCHS = 20 };

#endif
