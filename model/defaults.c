#include "model/defaults.h"

enum { MIN_STEPS = 1500, MAX_FIELD_COLUMNS = 64, FEW_ROWS = 1000, MANY_ROWS = 100000 };

/* clang-format off */
static const Defaults TABLE = {{512, 512}, 2, .relu = true, .batch = 256, .epochs = 80, .lr = 5e-4,
    .beta1 = 0.9, .beta2 = 0.95, .weight_decay = 1, .clip = 1, .warmup = 0.02, .dropout = 0.4};

/* So many rows are their own defence against memorising. */
static const Defaults LONG_TABLE = {{512, 512}, 2, .relu = true, .batch = 1024, .epochs = 30,
    .lr = 1e-3, .beta1 = 0.9, .beta2 = 0.95, .weight_decay = 0.2, .clip = 1, .warmup = 0.02,
    .dropout = 0.1};

static const Defaults ARRAY = {{256, 128}, 2, .batch = 256, .epochs = 20, .lr = 2e-3,
    .beta1 = 0.9, .beta2 = 0.999, .weight_decay = 0.05, .clip = 1, .warmup = 0.02,
    .dropout = 0.1, .smoothing = 0.1};

/* A function of a few coordinates needs precision, which dropout's noise would cost. */
static const Defaults FIELD = {{128, 128, 128}, 3, .batch = 256, .epochs = 40, .lr = 1e-2,
    .beta1 = 0.9, .beta2 = 0.99, .weight_decay = 0.01, .clip = 1, .warmup = 0.02};
/* clang-format on */

static Defaults table_recipe(int32_t rows) {
    Defaults defaults = rows < MANY_ROWS ? TABLE : LONG_TABLE;
    if (rows < FEW_ROWS)
        defaults.hidden[0] = defaults.hidden[1] = 256;
    else
        defaults.least_steps = 2 * MIN_STEPS;
    return defaults;
}

static Defaults recipe_for(const Encoding *encoding, int32_t rows) {
    bool table = false;
    for (int i = 0; i < encoding->features; i++) {
        const Column *column = &encoding->feature[i];
        if (column->type == COLUMN_NUMBER && column->code.waves) return FIELD;
        table |= column->code.clip || column->code.categories;
    }
    if (table) return table_recipe(rows);
    const bool narrow = encoding->features <= MAX_FIELD_COLUMNS;
    return encoding->task == TASK_REGRESS && narrow ? FIELD : ARRAY;
}

Defaults defaults_choose(const Encoding *encoding, int32_t rows, int batch) {
    Defaults defaults = recipe_for(encoding, rows);
    if (batch) defaults.batch = batch;
    const double steps = ceil((double)rows / defaults.batch);
    defaults.epochs = (int)fmax(defaults.epochs, ceil(fmax(MIN_STEPS, defaults.least_steps) / steps));
    if (encoding->task != TASK_CLASSIFY) defaults.smoothing = 0;
    return defaults;
}
