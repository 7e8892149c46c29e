#include "data/encode/folds.h"

#include <string.h>

#include "base/grow.h"
#include "data/encode/learn.h"

static Status count_set_aside(Folds *folds, int32_t rows, double share) {
    enum { FEWEST_ROWS = 20, ENOUGH_VALIDATION = 20000 };
    const int32_t others = rows - ceil_div(rows, folds->count);
    if (share < 0) share = others < FEWEST_ROWS ? 0 : fmin(0.1, (double)ENOUGH_VALIDATION / others);
    if (share > 0.5) return fail(STATUS_USAGE, "with --folds, --val-split is at most 0.5");
    folds->set_aside = share > 0 ? min_int((int)ceil(share * others), others / 2) : 0;
    return STATUS_OK;
}

static void place_folds(Folds *folds, int32_t rows) {
    const int32_t aside = folds->set_aside;
    for (int32_t i = 0, first = 0; i < folds->count; i++) {
        Fold *fold = &folds->fold[i];
        const int32_t count = rows / folds->count + (i < rows % folds->count), end = first + count;
        const bool after = aside <= rows - end;
        fold->rows = (Stretch){first, count};
        fold->gap = (Stretch){after ? first : first - aside, count + aside};
        fold->validation = aside ? (Stretch){after ? end : first - aside, aside} : fold->rows;
        first = end;
    }
}

/* Lines the rows up by class, in a random order within each, and deals them out like cards. Each
 * fold is shuffled too, so that either end of it is a fair sample. */
static Status deal_rows(const Folds *folds, int32_t *order, const Training *all, uint64_t seed) {
    const Examples *examples = all->train;
    const int32_t rows = examples_rows(examples).count;
    const bool classify = all->encoding->task == TASK_CLASSIFY;
    const int classes = classify ? all->encoding->outputs : 1;
    int32_t *next = NULL; /* each class's next place in the line */
    TRY(NEW(next, classes + 1));
    for (int32_t row = 0; classify && row < rows; row++) next[examples_label(examples, row) + 1]++;
    for (int i = 0; i < classes; i++) next[i + 1] += next[i];
    const uint32_t key = random_key(seed, STREAM_SPLIT);
    for (int32_t i = 0; i < rows; i++) {
        const int32_t row = (int32_t)random_permute(key, i, rows);
        const int32_t place = next[classify ? examples_label(examples, row) : 0]++;
        const Stretch fold = folds->fold[place % folds->count].rows;
        const uint32_t within =
            random_permute(random_bits(key, fold.first), place / folds->count, fold.count);
        order[fold.first + within] = examples_source_row(examples, row);
    }
    free(next);
    return STATUS_OK;
}

static Status sum_weights(Fold *fold) {
    const Objective objective = examples_objective(fold->training.train);
    const Rows rows = examples_rows(fold->training.train);
    const int32_t first = fold->validation.first, end = first + fold->validation.count;
    fold->weight = objective.weighted ? 0 : end - first;
    float *record = NULL;
    TRY(NEW(record, target_stride(&objective)));
    for (int32_t row = first; objective.weighted && row < end; row++) {
        rows.fill(rows.source, &row, 1, NULL, record);
        fold->weight += record[target_weight_at(&objective)];
    }
    free(record);
    return STATUS_OK;
}

static bool scales_targets(const Encoding *encoding, const FoldOptions *options) {
    return encoding->task == TASK_REGRESS && options->fit_targets;
}

/* All that looks at targets sees `others`, the rows outside the fold. */
static Status fit_fold(Fold *fold, const Dataset *dataset, Subset all, Subset others,
                       const FoldOptions *options) {
    Training *training = &fold->training;
    if (scales_targets(training->encoding, options))
        TRY(fit_targets(training->encoding, dataset, others, NULL));
    TRY(examples_bind(&training->train, dataset, training->encoding, WANT_TARGETS, NULL));
    TRY(examples_bind(&training->validate, dataset, training->encoding, WANT_TARGETS, NULL));
    TRY(examples_select(training->train, others.rows, others.count));
    TRY(examples_select(training->validate, all.rows + fold->rows.first, fold->rows.count));
    if (options->class_weights)
        TRY(training_weigh_classes(training, options->class_weights));
    else if (training->encoding->weight) {
        TRY(examples_weigh(training->train, NULL));
        TRY(examples_weigh(training->validate, NULL));
    }
    TRY(examples_select(training->train, all.rows, all.count));
    return sum_weights(fold);
}

static Status make_all(Folds *folds, int32_t *order, const Training *all, const Dataset *dataset,
                       const FoldOptions *options) {
    const int32_t rows = examples_rows(all->train).count;
    int32_t *others = order + rows;
    TRY(count_set_aside(folds, rows, options->val_split));
    place_folds(folds, rows);
    TRY(deal_rows(folds, order, all, options->seed));
    for (Fold *fold = folds->fold; fold < folds->fold + folds->count; fold++) {
        const int32_t first = fold->rows.first, end = first + fold->rows.count;
        memcpy(others, order, (size_t)first * sizeof *order);
        memcpy(others + first, order + end, (size_t)(rows - end) * sizeof *order);
        TRY(encoding_copy(&fold->training.encoding, all->encoding));
        TRY(fit_fold(fold, dataset, (Subset){order, rows},
                     (Subset){others, rows - fold->rows.count}, options));
    }
    return STATUS_OK;
}

Status folds_make(Folds *folds, const Training *all, const Dataset *dataset,
                  const FoldOptions *options) {
    const int32_t rows = examples_rows(all->train).count;
    *folds = (Folds){.own_targets = scales_targets(all->encoding, options) ||
                                    all->encoding->weight || options->class_weights};
    if (options->count > rows)
        return fail(STATUS_USAGE, "--folds is %d, and there are only %d rows", options->count,
                    rows);
    TRY(NEW(folds->fold, options->count));
    folds->count = options->count;
    int32_t *order = NULL;
    TRY(NEW(order, 2 * (size_t)rows));
    const Status status = make_all(folds, order, all, dataset, options);
    free(order);
    return dataset_check(dataset, status);
}

void folds_free(Folds *folds) {
    for (int i = 0; i < folds->count; i++) training_free(&folds->fold[i].training);
    free(folds->fold);
    *folds = (Folds){0};
}
