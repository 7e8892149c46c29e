#include "train/recipe.h"

#include "base/grow.h"

enum { MIN_STEPS = 1500, MAX_FIELD_COLUMNS = 64, FEW_ROWS = 500, MANY_ROWS = 100000 };

/* clang-format off */
static const Defaults TABLE = {{256, 256, 256}, 3, .batch = 256, .epochs = 60, .lr = 7e-4,
    .beta1 = 0.9, .beta2 = 0.95, .weight_decay = 2, .clip = 1, .warmup = 0.02,
    .dropout = 0.35, .relu = true};

/* With this many rows a net overfits less, and needs less decay and dropout. */
static const Defaults LONG_TABLE = {{256, 256, 256}, 3, .batch = 512, .epochs = 20, .lr = 2e-3,
    .beta1 = 0.9, .beta2 = 0.95, .weight_decay = 0.2, .clip = 1, .warmup = 0.02,
    .dropout = 0.1};

static const Defaults ARRAY = {{256, 128}, 2, .batch = 256, .epochs = 20, .lr = 2e-3,
    .beta1 = 0.9, .beta2 = 0.999, .weight_decay = 0.05, .clip = 1, .warmup = 0.02,
    .dropout = 0.1, .smoothing = 0.1};

/* A function of a few coordinates needs precision, which dropout's noise would cost. */
static const Defaults FIELD = {{128, 128, 128}, 3, .batch = 256, .epochs = 40, .lr = 1e-2,
    .beta1 = 0.9, .beta2 = 0.99, .weight_decay = 0.01, .clip = 1, .warmup = 0.02};

/* Gentle, so that the net forgets little. It has its layers already. */
static const Defaults FINE_TUNING = {.batch = 256, .epochs = 20, .lr = 5e-4,
    .beta1 = 0.9, .beta2 = 0.99, .weight_decay = 0.01, .clip = 1, .warmup = 0.02};
/* clang-format on */

static Defaults table_recipe(Task task, int32_t rows) {
    if (rows >= MANY_ROWS) return LONG_TABLE;
    Defaults defaults = TABLE;
    for (int i = 0; rows < FEW_ROWS && i < defaults.depth; i++) defaults.hidden[i] /= 2;
    if (task != TASK_REGRESS) {
        defaults.dropout = 0.4;
        defaults.lr = 2e-3;
        defaults.weight_decay = 1;
    }
    return defaults;
}

static Defaults recipe_for(const Training *training, const Settings *settings, int32_t rows) {
    const Encoding *encoding = training->encoding;
    if (settings->columns.fourier) return FIELD;
    if (!training->uniform && settings->scale && !settings->init)
        return table_recipe(encoding->task, rows);
    const bool narrow = encoding->features <= MAX_FIELD_COLUMNS;
    return encoding->task == TASK_REGRESS && narrow ? FIELD : ARRAY;
}

/* Smoothing pulls every class towards an equal share, which is only harmless if it has about that.
 */
static bool classes_are_even(const Training *training) {
    const int classes = training->encoding->outputs;
    const int32_t rows = examples_rows(training->train).count;
    int32_t *counts = NULL;
    if (training->encoding->task != TASK_CLASSIFY || NEW(counts, classes)) return false;
    for (int32_t row = 0; row < rows; row++) counts[examples_label(training->train, row)]++;
    bool even = true;
    for (int i = 0; i < classes; i++) even &= 1.5 * counts[i] * classes >= rows;
    free(counts);
    return even;
}

Defaults defaults_choose(const Training *training, const Settings *settings, int32_t rows,
                         bool fine_tuning) {
    Defaults defaults = fine_tuning ? FINE_TUNING : recipe_for(training, settings, rows);
    if (settings->batch) defaults.batch = min_int(settings->batch, rows);
    const double steps = ceil((double)rows / defaults.batch);
    defaults.epochs = (int)fmax(defaults.epochs, ceil(MIN_STEPS / steps));
    /* Calibration takes the smoothing out of the probabilities again. */
    const bool undone = settings->calibrate && (training->validate || settings->folds);
    if (defaults.smoothing > 0 && !(undone && classes_are_even(training))) defaults.smoothing = 0;
    return defaults;
}
