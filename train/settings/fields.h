/* The parsed value of every setting. */
#ifndef MLPC_TRAIN_SETTINGS_FIELDS_H
#define MLPC_TRAIN_SETTINGS_FIELDS_H

#include <jansson.h>

#include "comm/reduce.h"
#include "data/read/dataset.h"
#include "kernels/backend.h"
#include "mlpc.h"
#include "optim/optim.h"

enum { MAX_MEMBERS = 4096 };

typedef enum { DEVICE_AUTO, DEVICE_CPU, DEVICE_CUDA } Device;
typedef enum { KEEP_LOSS, KEEP_ACCURACY, KEEP_LAST } Keep;

typedef struct {
    int count;
    int width[MAX_LAYERS - 1];
} Widths;

/* A field is zero until it is set. Its strings point into `text`. */
typedef struct mlpc_settings {
    json_t *text; /* name -> value, of those that are set */
    mlpc_log log;
    void *log_context;
    Ranks *ranks; /* borrowed; NULL for a lone process */

    const char *data, *labels, *val, *val_labels, *out, *resume, *init;
    Dialect dialect;
    DataOptions columns;
    const char *with;
    Widths hidden;
    Activation activation;
    int batch, micro_batch, epochs, patience;
    Optim optim;
    double dropout, smoothing;
    Keep keep;
    bool plain, shuffle, scale, overwrite;
    bool squash, screen, race, ensemble, refit, calibrate;
    int members, folds;
    const char *sweep;
    int64_t seed, split_seed, log_every, checkpoint_every;
    Device device;
    Precision precision;
    const char *path;
    int threads, gpu, gpus;
    Reduction reduce;
    double timeout;
} Settings;

#endif
