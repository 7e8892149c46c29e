#include "data/encode/training.h"

#include "base/grow.h"
#include "base/random.h"
#include "data/encode/learn.h"
#include "data/encode/match.h"
#include "data/read/spelling.h"

enum { NO_TARGET = -1, MIN_SPLIT_ROWS = 20, SMALL_ROWS = 1000, ENOUGH_VALIDATION = 20000 };

typedef struct {
    int32_t rows, usable, held;
    int32_t *strata; /* [rows]: the class, 0 for a regression, or NO_TARGET */
    bool *held_out;  /* [rows] */
    int32_t *order;  /* the usable rows, and later the training rows */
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

static double default_share(int32_t rows) {
    if (rows < MIN_SPLIT_ROWS) return 0;
    return rows < SMALL_ROWS ? 0.2 : fmin(0.1, (double)ENOUGH_VALIDATION / rows);
}

/* Holds out `share` of each class, but leaves it a row to train on. What rounding takes from one
 * class is made up by the next. */
static Status hold_out(Partition *partition, int strata, double share, uint64_t seed) {
    int32_t *quota = NULL;
    TRY(NEW(quota, strata));
    for (int32_t i = 0; i < partition->usable; i++) quota[partition->strata[partition->order[i]]]++;
    int32_t seen = 0;
    for (int i = 0; i < strata; i++) {
        seen += quota[i];
        const double due = fmax(1, round(share * seen)) - partition->held;
        quota[i] = (int32_t)fmax(0, fmin(due, quota[i] - 1));
        partition->held += quota[i];
    }
    const uint32_t key = random_key(seed, STREAM_SPLIT);
    for (int32_t i = 0, left = partition->held; left > 0; i++) {
        const int32_t row = partition->order[random_permute(key, i, partition->usable)];
        partition->held_out[row] = quota[partition->strata[row]]-- > 0;
        left -= partition->held_out[row];
    }
    free(quota);
    for (int32_t i = 0, kept = 0; i < partition->usable; i++)
        if (!partition->held_out[partition->order[i]])
            partition->order[kept++] = partition->order[i];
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

/* Categories that differ only in case are nearly always a mistake, but only the user can tell. */
static void note_twins(const Column *column, Text *notes) {
    enum { MOST_COMPARED = 512 };
    for (int i = 1; i < column->code.categories && i < MOST_COMPARED; i++) {
        for (int k = 0; k < i; k++) {
            if (strcasecmp_l(column->categories[k], column->categories[i], c_locale())) continue;
            text_add(notes, "column %s has both '%.60s' and '%.60s', which are kept apart\n",
                     column->name, column->categories[k], column->categories[i]);
            return;
        }
    }
}

/* A spelling that occurs once among common ones is likely a typo, or hides an invisible character.
 */
static void note_loner(const Dataset *dataset, const Column *column, Text *notes) {
    enum { COMMON_USES = 10 };
    const Place place = dataset_place(dataset, column->position);
    if (!place.table->text || column->type != COLUMN_CATEGORY) return;
    const Words *words = &place.table->text[place.index].words;
    int32_t loner = -1;
    for (int32_t i = 0; i < words->count; i++) {
        if (words->word[i].uses >= COMMON_USES) continue;
        if (words->word[i].uses > 1 || loner >= 0) return;
        loner = i;
    }
    if (loner >= 0 && words->count > 2)
        text_add(notes, "%s:%ld: '%.60s' occurs only here in column %s; check its spelling\n",
                 place.table->name, (long)words->word[loner].line, words_text(words, loner),
                 column->name);
}

static void note_slips(const Dataset *dataset, const Encoding *encoding, Text *notes) {
    for (int i = 0; i <= encoding->features; i++) {
        const Column *column = i < encoding->features ? &encoding->feature[i] : encoding->target;
        note_twins(column, notes);
        note_loner(dataset, column, notes);
    }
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
    TRY(find_strata(partition, dataset, encoding));
    const double share =
        options->val_split < 0 ? default_share(partition->usable) : options->val_split;
    const int strata = encoding->task == TASK_CLASSIFY ? encoding->target->code.categories : 1;
    if (share > 0 && !validation) TRY(hold_out(partition, strata, share, options->seed));

    const Subset train = {partition->order, partition->usable - partition->held};
    if (!kept) TRY(fit_encoding(encoding, dataset, train, options, notes));
    encoding_describe(encoding, false, notes);
    if (!kept) note_slips(dataset, encoding, notes);
    TRY(examples_bind(&training->train, dataset, encoding, WANT_TARGETS, notes));
    if (validation)
        return examples_bind(&training->validate, validation, encoding, WANT_TARGETS, notes);
    if (partition->held == 0) return STATUS_OK;
    TRY(examples_bind(&training->validate, dataset, encoding, WANT_TARGETS, NULL));
    examples_keep(training->train, partition->held_out, false);
    examples_keep(training->validate, partition->held_out, true);
    return STATUS_OK;
}

/* Takes `class_weights`. Validation judges the classes alike. */
static Status weigh(Training *training, float *class_weights) {
    TRY(examples_weigh(training->train, class_weights));
    return training->validate ? examples_weigh(training->validate, NULL) : STATUS_OK;
}

Status training_prepare(Training *training, const Dataset *dataset, const Dataset *validation,
                        const Encoding *kept, const DataOptions *options, Text *notes) {
    *training = (Training){0};
    Partition partition = {.rows = dataset_rows(dataset)};
    Status status = prepare(training, &partition, dataset, validation, kept, options, notes);
    if (!status && training->encoding->weight) status = weigh(training, NULL);
    status = dataset_check(dataset, status);
    free(partition.strata);
    free(partition.held_out);
    free(partition.order);
    if (status) training_free(training);
    return status;
}

Status training_check(const Training *training, Status status) {
    return examples_check(training->train, examples_check(training->validate, status));
}

void training_free(Training *training) {
    examples_free(training->train);
    examples_free(training->validate);
    encoding_free(training->encoding);
    *training = (Training){0};
}

/* A class's name may hold an equals sign, as <=50K does, so the last one divides an item. */
static Status parse_weights(const Encoding *encoding, const char *spec, float *weights) {
    int listed = 0;
    for (const char *item = spec; *item; item += *item == ',') {
        const size_t length = strcspn(item, ",");
        const char *equals = memrchr(item, '=', length);
        int output = equals ? encoding->outputs : listed++;
        for (int i = 0; equals && i < encoding->outputs; i++) {
            const char *name = encoding_output_name(encoding, i);
            if (strlen(name) == (size_t)(equals - item) && strncmp(name, item, strlen(name)) == 0)
                output = i;
        }
        double weight = 0;
        if (scan_number(equals ? equals + 1 : item, '.', &weight) != item + length || weight < 0 ||
            weight > 1e30)
            return fail(STATUS_USAGE, "--class-weights: '%.*s' has no weight from 0 to 1e30",
                        (int)length, item);
        if (equals && output == encoding->outputs)
            return fail(STATUS_USAGE, "--class-weights: there is no class '%.*s'",
                        (int)(equals - item), item);
        if (output < encoding->outputs) weights[output] = (float)weight;
        item += length;
    }
    if (listed == 0 || listed == encoding->outputs) return STATUS_OK;
    return fail(STATUS_USAGE, "--class-weights lists %d weights for %d classes", listed,
                encoding->outputs);
}

static Status find_class_weights(const Training *training, const char *spec, float *weights) {
    const int classes = training->encoding->outputs;
    const bool balanced = strcmp(spec, "balanced") == 0;
    for (int i = 0; i < classes; i++) weights[i] = 1;
    if (!balanced) TRY(parse_weights(training->encoding, spec, weights));
    const int32_t rows = examples_rows(training->train).count;
    double *counts = NULL, all = 0, total = 0;
    TRY(NEW(counts, classes));
    for (int32_t row = 0; row < rows; row++)
        counts[examples_label(training->train, row)] += examples_weight(training->train, row);
    for (int i = 0; i < classes; i++) all += counts[i];
    for (int i = 0; i < classes; i++) {
        const double count = counts[i] / (all / rows);
        if (balanced) weights[i] = count >= FLT_MIN ? 1.0F / (float)count : 0;
        total += (double)weights[i] * count;
    }
    free(counts);
    if (total == 0) return fail(STATUS_USAGE, "--class-weights leaves no row any weight");
    for (int i = 0; i < classes; i++) weights[i] = (float)(weights[i] / total * rows);
    return STATUS_OK;
}

Status training_weigh_classes(Training *training, const char *spec) {
    if (training->encoding->task != TASK_CLASSIFY)
        return fail(STATUS_USAGE, "--class-weights needs --task classify");
    float *weights = NULL;
    TRY(NEW(weights, training->encoding->outputs));
    const Status status = find_class_weights(training, spec, weights);
    if (!status) return weigh(training, weights);
    free(weights);
    return status;
}
