#include "data/encode/training.h"

#include "base/grow.h"
#include "base/random.h"
#include "data/encode/extent.h"
#include "data/encode/match.h"
#include "data/encode/slips.h"
#include "data/read/spelling.h"

enum { NO_TARGET = -1, MIN_SPLIT_ROWS = 20, SMALL_ROWS = 1000, ENOUGH_VALIDATION = 20000 };
/* With more rows than this, the held-out ones add too little to be worth a second training. */
enum { MOST_REFITTED_ROWS = 25000, ENOUGH_BEFORE_REFIT = 2500 };

typedef struct {
    int32_t rows, usable, held;
    int32_t *strata; /* [rows]: the class, 0 for a regression, or NO_TARGET */
    bool *held_out;  /* [rows] */
    int32_t *order;  /* the usable rows */
    int32_t *sides;  /* the same, with the held-out ones last */
} Partition;

static Status apply_target(Partition *partition, const Dataset *dataset, Place place,
                           const Column *target, bool classify) {
    Lookup lookup;
    const Status status = lookup_open(&lookup, dataset, place, target);
    const bool matters = !status && (lookup.words || lookup.numbers);
    for (int32_t row = 0; matters && row < partition->rows; row++) {
        const double value = lookup_value(&lookup, row);
        if (isnan(value)) partition->strata[row] = NO_TARGET;
        if (classify && value >= 0) partition->strata[row] = (int32_t)value;
    }
    lookup_free(&lookup);
    return status;
}

static Status find_strata(Partition *partition, const Dataset *dataset, const Encoding *encoding) {
    Place *places = NULL;
    Status status = match_targets(&places, dataset, encoding);
    for (int i = 0; i < encoding->targets && !status; i++)
        status = apply_target(partition, dataset, places[i], &encoding->target[i],
                              encoding->task == TASK_CLASSIFY);
    free(places);
    TRY(status);
    for (int32_t row = 0; row < partition->rows; row++)
        if (partition->strata[row] != NO_TARGET) partition->order[partition->usable++] = row;
    if (partition->usable > 0) return STATUS_OK;
    return fail(STATUS_DATA, "%s: no row has all of its targets", dataset->main.name);
}

static void keep_a_sample(Partition *partition, int32_t sample) {
    const Subset all = {NULL, partition->usable};
    int32_t *chosen = partition->sides;
    for (int32_t i = 0; i < sample; i++) chosen[sampled_row(all, i, sample)] = true;
    partition->usable = 0;
    for (int32_t i = 0; i < all.count; i++)
        if (chosen[i]) partition->order[partition->usable++] = partition->order[i];
}

double validation_share(int32_t rows) {
    return rows < MIN_SPLIT_ROWS ? 0 : fmin(0.1, (double)ENOUGH_VALIDATION / rows);
}

/* A lone split of few rows takes more, to score by. Rows that a refit will learn from cost little
 * to hold out. */
static double default_share(int32_t rows, bool refit) {
    const double usual = validation_share(rows) * (rows < SMALL_ROWS ? 2 : 1);
    return refit && usual > 0 ? fmax(usual, fmin(0.2, (double)ENOUGH_BEFORE_REFIT / rows)) : usual;
}

static void hold_unit(Partition *partition, const Units *units, int32_t unit) {
    for (int32_t i = units->start[unit]; i < units->start[unit + 1]; i++)
        partition->held_out[units->rows[i]] = true;
    partition->held += unit_size(units, unit);
}

static void hold_out_latest(Partition *partition, const Units *units, double share) {
    const double due = share * partition->usable;
    int32_t unit = units->count - 1;
    do hold_unit(partition, units, unit--);
    while (unit > 0 && partition->held + unit_size(units, unit) / 2.0 < due);
}

/* Holds out `share` of each class, but leaves it a row to train on. What rounding takes from one
 * class is made up by the next. A unit counts as its first row's class. */
static Status hold_out_any(Partition *partition, const Units *units, int strata, double share,
                           uint64_t seed) {
    int32_t *quota = NULL;
    TRY(NEW(quota, strata));
    for (int32_t u = 0; u < units->count; u++)
        quota[partition->strata[units->rows[units->start[u]]]] += unit_size(units, u);
    for (int32_t i = 0, seen = 0, promised = 0; i < strata; i++) {
        seen += quota[i];
        const double due = fmax(1, round(share * seen)) - promised;
        quota[i] = (int32_t)fmax(0, fmin(due, quota[i] - 1));
        promised += quota[i];
    }
    const uint32_t key = random_key(seed, STREAM_SPLIT);
    int32_t smallest = 0, taken = 0;
    for (int32_t i = 0; i < units->count && taken + 1 < units->count; i++) {
        const int32_t unit = (int32_t)random_permute(key, i, units->count),
                      size = unit_size(units, unit);
        int32_t *left = &quota[partition->strata[units->rows[units->start[unit]]]];
        if (size < unit_size(units, smallest)) smallest = unit;
        if (size >= 2 * (int64_t)*left) continue;
        *left -= size;
        taken++;
        hold_unit(partition, units, unit);
    }
    free(quota);
    if (!taken && units->kind == UNITS_GROUP) hold_unit(partition, units, smallest);
    return STATUS_OK;
}

static void sort_sides(Partition *partition) {
    int32_t *next[2] = {partition->sides, partition->sides + partition->usable - partition->held};
    for (const int32_t *row = partition->order; row < partition->order + partition->usable; row++)
        *next[partition->held_out[*row]]++ = *row;
}

/* Also settles whether there will be a refit. */
static Status split(Training *training, Partition *partition, const Dataset *dataset,
                    const DataOptions *options, Text *notes) {
    const Encoding *encoding = training->encoding;
    Units *units = &training->units;
    const bool by_default = options->val_split < 0;
    if (!options->folds &&
        (by_default ? default_share(partition->usable, false) : options->val_split) == 0)
        return STATUS_OK;
    TRY(units_find(units, encoding, dataset, (Subset){partition->order, partition->usable}, options,
                   notes));
    if (!options->group) TRY(note_recurring_id(dataset, encoding, notes));
    const bool worth_it = by_default && !options->folds && partition->usable <= MOST_REFITTED_ROWS;
    training->refit = options->refit == REFIT_AUTO ? units->kind == UNITS_TIME || worth_it
                                                   : options->refit == REFIT_YES;
    if (options->folds) return STATUS_OK;
    const double share =
        by_default ? default_share(partition->usable, training->refit) : options->val_split;
    const int strata = encoding->task == TASK_CLASSIFY ? encoding->target->code.categories : 1;
    if (units->kind == UNITS_TIME)
        hold_out_latest(partition, units, share);
    else
        TRY(hold_out_any(partition, units, strata, share, options->seed));
    training->refit &= partition->held > 0;
    return STATUS_OK;
}

static bool names_target(const Encoding *kept, const char *text) {
    char *end = NULL;
    const long typed = strtol(text, &end, 10);
    for (int i = 0; i < kept->targets; i++) {
        const int position = kept->target[i].position;
        const int number = 1 + position - (position < kept->file_columns ? 0 : kept->file_columns);
        if (strcasecmp_l(text, kept->target[i].name, c_locale()) == 0 || (!*end && typed == number))
            return true;
    }
    return false;
}

static Status copy_kept(Encoding **copy, const Encoding *kept, const Dataset *dataset,
                        const DataOptions *options) {
    Words wanted = {0};
    Status status = STATUS_OK;
    if (options->target && !names_target(kept, options->target))
        status = words_add_list(&wanted, options->target);
    for (int32_t i = 0; i < wanted.count && !status; i++)
        if (!names_target(kept, words_text(&wanted, i)))
            status = fail(STATUS_DATA, "--target %s: the model to start from predicts '%s'",
                          words_text(&wanted, i), kept->target->name);
    words_free(&wanted);
    TRY(status);
    TRY(encoding_copy(copy, kept));
    TRY(encoding_adopt_loss(*copy, options, "the model to start from"));
    return options->weight ? choose_weight(*copy, dataset, options->weight) : STATUS_OK;
}

static Status check_options(const DataOptions *options) {
    if (!(options->val_split < 1)) return fail(STATUS_USAGE, "--val-split must be below 1");
    if (options->bins > MAX_BINS) return fail(STATUS_USAGE, "--bins is at most %d", MAX_BINS);
    if (options->fourier < 0 || options->fourier > MAX_FOURIER)
        return fail(STATUS_USAGE, "--fourier is 0 to %d", MAX_FOURIER);
    if (options->unscaled && (options->bins > 0 || options->fourier))
        return fail(STATUS_USAGE, "--bins and --fourier need the encoding that --plain and a bare "
                                  "--init turn off");
    return STATUS_OK;
}

static Status prepare(Training *training, Partition *partition, const Dataset *dataset,
                      const Dataset *validation, const Encoding *kept, const DataOptions *options,
                      Text *notes) {
    TRY(check_options(options));
    TRY(kept ? copy_kept(&training->encoding, kept, dataset, options) : NEW(training->encoding, 1));
    Encoding *encoding = training->encoding;
    if (!kept) TRY(choose_columns(encoding, dataset, options, notes));

    TRY(NEW(partition->strata, partition->rows));
    TRY(NEW(partition->held_out, partition->rows));
    TRY(NEW(partition->order, partition->rows));
    TRY(NEW(partition->sides, partition->rows));
    TRY(find_strata(partition, dataset, encoding));
    if (options->sample && options->sample < partition->usable)
        keep_a_sample(partition, options->sample);
    if (!validation) TRY(split(training, partition, dataset, options, notes));
    sort_sides(partition);

    const Subset all = {partition->order, partition->usable},
                 train = {partition->sides, all.count - partition->held},
                 held = {partition->sides + train.count, partition->held};
    if (!kept) {
        const int time = training->units.kind == UNITS_TIME ? training->units.time_position : -1;
        TRY(fit_inputs(encoding, dataset, train, time, options, &training->uniform, notes));
        TRY(fit_categories(encoding, dataset, all, options, &training->screened, notes));
        if (encoding->task == TASK_REGRESS && !options->unscaled)
            TRY(fit_targets(encoding, dataset, train, notes));
        for (int i = 0; encoding->task == TASK_REGRESS && i < encoding->targets; i++)
            encoding->target[i].code.nonnegative = !options->unscaled;
        TRY(encoding_count(encoding));
        note_spellings(dataset, encoding, notes);
    }
    TRY(extent_widen(encoding, dataset));
    TRY(examples_bind(&training->train, dataset, encoding, WANT_TARGETS, notes));
    TRY(examples_select(training->train, train.rows, train.count));
    if (validation)
        TRY(examples_bind(&training->validate, validation, encoding, WANT_TARGETS, notes));
    if (held.count) TRY(examples_view(&training->validate, training->train, held.rows, held.count));
    if (held.count && training->refit)
        TRY(examples_view(&training->all, training->train, all.rows, all.count));
    if (!kept && encoding->task == TASK_REGRESS) TRY(note_outliers(encoding, dataset, all, notes));
    return training_weigh(training, options->class_weights);
}

Status training_prepare(Training *training, const Dataset *dataset, const Dataset *validation,
                        const Encoding *kept, const DataOptions *options, Text *notes) {
    *training = (Training){0};
    Partition partition = {.rows = dataset_rows(dataset)};
    Status status = prepare(training, &partition, dataset, validation, kept, options, notes);
    status = dataset_check(dataset, status);
    free(partition.strata);
    free(partition.held_out);
    free(partition.order);
    free(partition.sides);
    if (status) training_free(training);
    return status;
}

Status training_check(const Training *training, Status status) {
    return examples_check(training->train, examples_check(training->validate, status));
}

void training_free(Training *training) {
    examples_free(training->train);
    examples_free(training->validate);
    examples_free(training->all);
    units_free(&training->units);
    encoding_free(training->encoding);
    *training = (Training){0};
}
