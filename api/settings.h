/* Settings are set from text, through the one table in settings.c. The text is kept beside the
 * parsed value, and is what a checkpoint stores. */
#ifndef MLPC_API_SETTINGS_H
#define MLPC_API_SETTINGS_H

#include <jansson.h>

#include "comm/reduce.h"
#include "data/read/dataset.h"
#include "kernels/backend.h"
#include "mlpc.h"
#include "optim/optim.h"

enum { DEFAULT_TIMEOUT = 300 };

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
    const char *class_weights;
    Widths hidden;
    Activation activation;
    int batch, micro_batch, epochs, patience;
    Optim optim;
    double dropout, smoothing;
    Keep keep;
    bool plain, shuffle, scale, overwrite;
    int64_t seed, log_every, checkpoint_every;
    Device device;
    Precision precision;
    const char *path;
    int threads, gpu, gpus;
    Reduction reduce;
    double timeout;
} Settings;

/* `from` may be NULL. */
Status settings_copy(Settings **copy, const Settings *from);
/* `settings`, or empty ones in place of NULL. */
const Settings *settings_or_none(const Settings *settings);

Status settings_set(Settings *settings, const char *name, const char *value);
bool settings_has(const Settings *settings, const char *name);

/* These three leave a setting that is already set as it is. */
Status settings_default(Settings *settings, const char *name, const char *value);
Status settings_default_number(Settings *settings, const char *name, double value);
/* What --plain implies if it is set, then the defaults that do not depend on the data. */
Status settings_fill(Settings *settings);

/* What a resumed run needs, with paths made absolute. */
Status settings_store(const Settings *settings, json_t **stored);
/* Adds what was stored, and refuses settings that would make it another run. */
Status settings_restore(Settings *settings, json_t *stored);

/* Adds the flags that would repeat the run's arithmetic. */
void settings_describe(const Settings *settings, Text *text);

/* Hands `notes` to rank 0's log and frees them. Returns `status`, so it can wrap the call that
 * wrote them: a failure's notes often explain it. */
Status settings_say(const Settings *settings, Text *notes, Status status);

#endif
