#include "model/defaults.h"

enum { MIN_STEPS = 1500 };

static const Defaults TABLE = {"table",      {256, 256, 256}, 3,
                               .batch = 256, .epochs = 40,    .lr = 2e-3,
                               .beta1 = 0.9, .beta2 = 0.95,   .weight_decay = 0.05,
                               .clip = 1,    .dropout = 0.2,  .warmup = 0.02};

static const Defaults ARRAY = {"array",       {256, 128},     2,
                               .batch = 256,  .epochs = 20,   .lr = 2e-3,
                               .beta1 = 0.9,  .beta2 = 0.999, .weight_decay = 0.05,
                               .clip = 1,     .dropout = 0.1, .smoothing = 0.1,
                               .warmup = 0.02};

Defaults defaults_choose(const Encoding *encoding, int32_t rows, int batch) {
    bool table = false;
    for (int i = 0; i < encoding->features; i++)
        table |= encoding->feature[i].code.clip || encoding->feature[i].code.categories;
    Defaults defaults = table ? TABLE : ARRAY;
    if (batch) defaults.batch = batch;
    const double steps = ceil((double)rows / defaults.batch);
    defaults.epochs = (int)fmax(defaults.epochs, ceil(MIN_STEPS / steps));
    if (encoding->task != TASK_CLASSIFY) defaults.smoothing = 0;
    return defaults;
}
