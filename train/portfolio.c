#include "train/portfolio.h"

/* For which tasks a recipe is tried: in a race, in one on a sample of long data, in an ensemble. */
enum { CLASSES = 1, AMOUNTS = 2, ANY = CLASSES | AMOUNTS };
typedef enum { RACE, LONG_RACE, BLEND, CONTESTS } Contest;

typedef struct {
    uint8_t tasks[CONTESTS];
    bool log_link; /* for amounts that suit it */
    const char *hidden, *activation;
    int bins, fourier, batch;
    int epochs; /* for USUAL_ROWS */
    double lr, weight_decay, dropout;
    double smoothing; /* for classes */
} Recipe;

enum { USUAL_ROWS = 8000, MOST_EPOCHS = 1000 };

/* The first that is tried judges the others, so it keeps the plain loss. The encoding matters most:
 * bins suit noisy columns with steps in them, waves suit bumps, and neither suits smooth data. */
/* clang-format off */
static const Recipe TABLE_RECIPES[] = { /* the columns are the fields above */
    {{CLASSES, 0,   ANY},     false, "128,128,128", "relu", 32, 0, 256,  50, 0.002, 2,   0.25, 0},
    {{AMOUNTS, 0,   ANY},     false, "128,128,128", "relu", 32, 0,  64,  40, 0.002, 1,   0.1,  0},
    {{0,       ANY, 0},       false, "256,256,256", "gelu", 48, 0, 512,  80, 0.002, 0.2, 0.1,  0},
    {{ANY,     ANY, ANY},     false, "128,128,128", "gelu",  0, 0, 256, 120, 0.01,  0.1, 0,    0},
    {{CLASSES, 0,   CLASSES}, false, "256,256",     "relu", 32, 0, 256,  30, 0.002, 1,   0.3,  0},
    {{CLASSES, ANY, CLASSES}, true,  "256,256,256", "gelu",  0, 0, 256,  60, 0.003, 0.2, 0.1,  0.05},
    {{AMOUNTS, 0,   ANY},     true,  "256,256,256", "relu", 32, 0, 256,  40, 0.001, 1,   0.3,  0},
    {{AMOUNTS, 0,   ANY},     false, "192,192,192", "relu",  0, 3, 256,  60, 0.002, 1,   0.1,  0},
    {{0,       0,   ANY},     true,  "256,256,256", "relu",  0, 5, 256,  50, 0.002, 0.5, 0.25, 0},
    {{0,       0,   ANY},     false, "128,128,128", "relu", 96, 0, 256,  60, 0.001, 1,   0.25, 0},
    {{0,       0,   ANY},     false, "256,256,256", "relu",  4, 0, 256,  80, 0.003, 0.5, 0.2,  0},
    {{0,       0,   ANY},     false, "256,256,256", "relu",  0, 0, 256, 100, 0.005, 0.3, 0.15, 0},
    {{0,       0,   ANY},     false, "192,192,192", "relu", 16, 2, 256,  50, 0.002, 1,   0.15, 0},
    {{0,       0,   AMOUNTS}, true,  "128,128,128", "gelu", 32, 0, 256,  50, 0.003, 0.3, 0.1,  0},
    {{0,       0,   AMOUNTS}, false, "128,128,128", "gelu",  0, 4, 256,  80, 0.005, 0.5, 0.1,  0},
    {.hidden = NULL},
};

/* For pixels, and other columns that keep their own encoding. Long data of this kind has no race. */
static const Recipe ARRAY_RECIPES[] = {
    {{ANY, 0, ANY}, false, "256,128",     "gelu", 0, 0, 256, 40, 0.002, 0.05, 0.1, 0.05},
    {{ANY, 0, ANY}, false, "256,256",     "relu", 0, 0, 256, 40, 0.002, 1,    0.4, 0},
    {{ANY, 0, ANY}, false, "128,128,128", "gelu", 0, 0, 256, 60, 0.005, 0.05, 0,   0},
    {.hidden = NULL},
};
/* clang-format on */

static const char *const VARIED[] = {"loss",         "bins",    "fourier",    "squash",
                                     "screen",       "hidden",  "activation", "batch",
                                     "epochs",       "lr",      "betas",      "label-smoothing",
                                     "weight-decay", "dropout", NULL};

bool portfolio_varies(const char *name) {
    const char *const *varied = VARIED;
    while (*varied && strcmp(*varied, name) != 0) varied++;
    return *varied;
}

/* What sizes the recipes. */
typedef struct {
    const Settings *given;
    int32_t rows;
    int numbers;   /* columns that take bins or waves */
    bool encodes;  /* whether recipes choose the encoding */
    bool log_link; /* whether the targets suit one, and the loss is open */
    bool screened, smooths;
} Sizes;

/* Prices, counts and claims are never negative, and have a long upper tail. Their causes tend to
 * multiply, which a log link turns into a sum. */
static bool suits_log_link(const Training *probe) {
    const Encoding *encoding = probe->encoding;
    const int32_t held = probe->validate ? examples_rows(probe->validate).count : 0;
    const int32_t rows = examples_rows(probe->train).count;
    for (int t = 0; t < encoding->targets; t++) {
        const Code *code = &encoding->target[t].code;
        for (int32_t row = 0; row < held; row++) /* they may come from another file */
            if (examples_target(probe->validate, row, t) < 0) return false;
        double skew = 0;
        for (int32_t row = 0; code->nonnegative && row < rows; row++)
            skew += pow(
                code_scaled(examples_target(probe->train, row, t), code->center, code->scale), 3);
        if (!(skew > 0.3 * rows && code->center * code->scale < 5)) return false;
    }
    return true;
}

/* Each returns nonzero if memory ran out. */
static int set_text(json_t *flags, const Sizes *sizes, const char *name, const char *value) {
    return settings_has(sizes->given, name) ? 0
                                            : json_object_set_new(flags, name, json_string(value));
}

static int set_number(json_t *flags, const Sizes *sizes, const char *name, double value) {
    return set_text(flags, sizes, name, number_text(value).chars);
}

static int set_encoding(json_t *flags, const Recipe *recipe, const Sizes *sizes) {
    enum { ALL_BINS = 1024, ROWS_PER_BIN = 24, ALL_OCTAVES = 256 };
    const int numbers = max_int(sizes->numbers, 1);
    const int bins = min_int(min_int(recipe->bins, ALL_BINS / numbers), sizes->rows / ROWS_PER_BIN);
    const int octaves = min_int(recipe->fourier, ALL_OCTAVES / numbers);
    const bool log_link = recipe->log_link && sizes->log_link;
    int failed = sizes->log_link && set_text(flags, sizes, "loss", log_link ? "poisson" : "mse");
    if (!sizes->encodes) return failed;
    failed |= set_number(flags, sizes, "bins", bins < 2 ? 0 : bins);
    failed |= set_number(flags, sizes, "fourier", settings_has(sizes->given, "bins") ? 0 : octaves);
    /* Only a smooth net goes on in a line past the data, and under a log link that would explode.
     */
    const bool smooth = !recipe->bins && !recipe->fourier && recipe->dropout == 0 && !log_link;
    failed |= set_text(flags, sizes, "squash", smooth ? "no" : "yes");
    return failed | (sizes->screened && set_text(flags, sizes, "screen", "yes"));
}

/* More rows need more steps, but not in proportion. */
static int set_steps(json_t *flags, const Recipe *recipe, const Sizes *sizes) {
    enum { FEW_ROWS = 3000 };
    const double shorter = fmax(sqrt((double)USUAL_ROWS / sizes->rows), 0.25);
    const double epochs = fmin(round(recipe->epochs * shorter), MOST_EPOCHS);
    const int batch = sizes->rows > MOST_RACED_ROWS
                          ? 512
                          : min_int(recipe->batch, sizes->rows < FEW_ROWS ? 128 : 256);
    int failed = set_number(flags, sizes, "batch", batch);
    if (!settings_has(sizes->given, "steps")) failed |= set_number(flags, sizes, "epochs", epochs);
    if (sizes->given->optim.optimizer == OPTIMIZER_SGD) return failed;
    failed |= set_number(flags, sizes, "lr", recipe->lr);
    failed |= set_text(flags, sizes, "betas", "0.9,0.95");
    return failed | set_number(flags, sizes, "weight-decay", recipe->weight_decay);
}

/* Takes `flags`. */
static int add_if_new(json_t *recipes, json_t *flags) {
    bool known = false;
    for (size_t i = 0; i < json_array_size(recipes); i++)
        known |= json_equal(json_array_get(recipes, i), flags);
    if (known) json_decref(flags);
    return known ? 0 : json_array_append_new(recipes, flags);
}

static int add_recipe(json_t *recipes, const Recipe *recipe, const Sizes *sizes) {
    json_t *flags = json_object();
    int failed = set_encoding(flags, recipe, sizes);
    failed |= set_text(flags, sizes, "hidden", recipe->hidden);
    failed |= set_text(flags, sizes, "activation", recipe->activation);
    failed |= set_steps(flags, recipe, sizes);
    failed |= set_number(flags, sizes, "dropout", recipe->dropout);
    if (sizes->smooths) failed |= set_number(flags, sizes, "label-smoothing", recipe->smoothing);
    return failed | add_if_new(recipes, flags);
}

/* The screen misses a small effect beside large ones. So the first two recipes, one for noisy data
 * and one for exact, are tried without it too. */
static int add_unscreened(json_t *recipes) {
    int failed = 0;
    for (size_t i = 0; i < 2 && i < json_array_size(recipes); i++) {
        json_t *flags = json_copy(json_array_get(recipes, i));
        failed |= json_object_set_new(flags, "screen", json_string("no"));
        failed |= add_if_new(recipes, flags);
    }
    return failed;
}

Status portfolio_make(json_t **recipes, const Training *probe, int32_t rows,
                      const Settings *settings) {
    const Encoding *encoding = probe->encoding;
    Sizes sizes = {settings,
                   rows,
                   .encodes = !probe->uniform && settings->scale && !settings->columns.fourier,
                   .log_link = encoding->loss == LOSS_MSE && !settings->columns.loss &&
                               suits_log_link(probe),
                   .screened = probe->screened && !settings_has(settings, "screen"),
                   .smooths = encoding->task == TASK_CLASSIFY && settings->calibrate};
    for (int i = 0; i < encoding->features; i++)
        sizes.numbers += encoding->feature[i].type != COLUMN_CATEGORY;
    const int32_t most_raced = sizes.encodes ? MOST_RACED_ROWS : RACE_SAMPLE;
    const Contest contest = settings->ensemble ? BLEND : rows > most_raced ? LONG_RACE : RACE;
    int failed = !(*recipes = json_array());
    for (const Recipe *recipe = sizes.encodes ? TABLE_RECIPES : ARRAY_RECIPES; recipe->hidden;
         recipe++)
        if (recipe->tasks[contest] & (encoding->task == TASK_REGRESS ? AMOUNTS : CLASSES))
            failed |= add_recipe(*recipes, recipe, &sizes);
    if (sizes.screened && sizes.encodes) failed |= add_unscreened(*recipes);
    return failed ? fail(STATUS_MEMORY, "out of memory for the recipes") : STATUS_OK;
}
