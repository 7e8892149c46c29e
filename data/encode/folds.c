#include "data/encode/folds.h"

#include <string.h>

#include "base/grow.h"
#include "data/encode/learn.h"

typedef struct {
    Folds *folds;
    const Units *units;
    int32_t rows;
    int32_t *order; /* [rows]: the data set's rows, fold by fold */
    bool *starts;   /* [rows + 1]: whether a unit starts at this place in the order */
} Dealer;

static int32_t add_unit(const Dealer *dealer, int32_t place, int32_t unit) {
    const Units *units = dealer->units;
    dealer->starts[place] = true;
    memcpy(dealer->order + place, units->rows + units->start[unit],
           (size_t)unit_size(units, unit) * sizeof *dealer->order);
    return place + unit_size(units, unit);
}

/* Cuts time into one block more than there are folds, since the first fold needs a past. */
static void deal_by_time(const Dealer *dealer) {
    const Units *units = dealer->units;
    const int count = dealer->folds->count;
    for (int32_t unit = 0, place = 0; unit < units->count; unit++)
        place = add_unit(dealer, place, unit);
    int32_t end = units->count;
    for (int i = count - 1; i >= 0; i--) {
        const double wanted = (double)units->start[end] * (i + 1) / (i + 2);
        int32_t first = end - 1;
        while (first > i + 1 && units->start[first - 1] >= wanted) first--;
        dealer->folds->fold[i].rows =
            (Stretch){units->start[first], units->start[end] - units->start[first]};
        end = first;
    }
}

/* The units by class, in a random order within each. A unit counts as its first row's class. */
static Status line_up(int32_t *line, const Training *all, const Dataset *dataset, uint32_t key) {
    const Units *units = &all->units;
    const bool classify = all->encoding->task == TASK_CLASSIFY;
    const int classes = classify ? all->encoding->outputs : 1;
    int32_t *next = NULL; /* each class's next place in the line, then each row's class */
    TRY(NEW(next, (size_t)classes + 1 + dataset_rows(dataset)));
    int32_t *labels = next + classes + 1;
    for (int32_t i = 0; classify && i < examples_rows(all->train).count; i++)
        labels[examples_source_row(all->train, i)] = examples_label(all->train, i);
    for (int32_t u = 0; u < units->count; u++) next[labels[units->rows[units->start[u]]] + 1]++;
    for (int i = 0; i < classes; i++) next[i + 1] += next[i];
    for (int32_t i = 0; i < units->count; i++) {
        const int32_t unit = (int32_t)random_permute(key, i, units->count);
        line[next[labels[units->rows[units->start[unit]]]]++] = unit;
    }
    free(next);
    return STATUS_OK;
}

/* Deals the line out like cards, each unit to the fold with the fewest rows. Each fold is shuffled
 * too, so that either end of it is a fair sample. `scratch` has two zeros for each unit, two for
 * each fold, and one more. */
static void deal_line(const Dealer *dealer, const int32_t *line, int32_t *scratch, uint32_t key) {
    const int32_t units = dealer->units->count, count = dealer->folds->count;
    Fold *fold = dealer->folds->fold;
    int32_t *home = scratch, *shuffled = home + units; /* each unit's fold; the units in order */
    int32_t *dealt = shuffled + units, *first = dealt + count; /* a fold's place in `shuffled` */
    for (int32_t i = 0; i < units; i++) {
        for (int k = 1; k < count; k++)
            if (fold[k].rows.count < fold[home[i]].rows.count) home[i] = k;
        fold[home[i]].rows.count += unit_size(dealer->units, line[i]);
        first[home[i] + 1]++;
    }
    for (int k = 1; k < count; k++) {
        fold[k].rows.first = fold[k - 1].rows.first + fold[k - 1].rows.count;
        first[k + 1] += first[k];
    }
    for (int32_t i = 0; i < units; i++) {
        const int k = home[i];
        shuffled[first[k] + random_permute(random_bits(key, fold[k].rows.first), dealt[k]++,
                                           first[k + 1] - first[k])] = line[i];
    }
    for (int32_t i = 0, place = 0; i < units; i++) place = add_unit(dealer, place, shuffled[i]);
}

static Status deal_at_random(const Dealer *dealer, const Training *all, const Dataset *dataset,
                             uint64_t seed) {
    const size_t units = (size_t)dealer->units->count;
    const uint32_t key = random_key(seed, STREAM_SPLIT);
    int32_t *line = NULL;
    TRY(NEW(line, 3 * units + 2 * (size_t)dealer->folds->count + 1));
    const Status status = line_up(line, all, dataset, key);
    if (!status) deal_line(dealer, line, line + units, key);
    free(line);
    return status;
}

/* About `wanted` rows, from `edge` on in this direction. They end where a unit does, and there are
 * none if that would take all the `others`. */
static int32_t rows_beside(const Dealer *dealer, int32_t edge, int direction, int32_t wanted,
                           int32_t others) {
    const int32_t room = direction > 0 ? dealer->rows - edge : edge;
    int32_t count = min_int(wanted, room);
    while (!dealer->starts[edge + direction * count]) count++;
    return count < others ? count : 0;
}

static Status place_gaps(const Dealer *dealer, double share) {
    if (share > 0.5) return fail(STATUS_USAGE, "with --folds, --val-split is at most 0.5");
    Folds *folds = dealer->folds;
    const bool by_time = dealer->units->kind == UNITS_TIME;
    const int32_t usual = dealer->rows - ceil_div(dealer->rows, folds->count);
    if (share < 0) share = validation_share(usual);
    folds->set_aside = true;
    for (Fold *fold = folds->fold; fold < folds->fold + folds->count; fold++) {
        const int32_t first = fold->rows.first, end = first + fold->rows.count;
        const int32_t others = by_time ? first : dealer->rows - fold->rows.count,
                      base = by_time ? first : usual,
                      wanted = min_int((int)ceil(share * base), base / 2);
        const bool after = !by_time && wanted <= dealer->rows - end;
        const int32_t aside =
            rows_beside(dealer, after ? end : first, after ? 1 : -1, wanted, others);
        fold->unseen = (Stretch){first, by_time ? dealer->rows - first : fold->rows.count};
        fold->gap = (Stretch){after ? first : first - aside, fold->unseen.count + aside};
        fold->validation = aside ? (Stretch){after ? end : first - aside, aside} : fold->rows;
        folds->set_aside &= aside > 0;
    }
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

/* All that looks at targets sees only `others`, the rows that the fold's net may see. */
static Status fit_fold(Fold *fold, const Dataset *dataset, Subset all, Subset others,
                       const FoldOptions *options) {
    Training *training = &fold->training;
    if (scales_targets(training->encoding, options))
        TRY(fit_targets(training->encoding, dataset, others, NULL));
    TRY(examples_bind(&training->train, dataset, training->encoding, WANT_TARGETS, NULL));
    TRY(examples_select(training->train, others.rows, others.count));
    TRY(examples_view(&training->validate, training->train, all.rows + fold->rows.first,
                      fold->rows.count));
    TRY(training_weigh(training, options->class_weights));
    TRY(examples_select(training->train, all.rows, all.count));
    return sum_weights(fold);
}

static Status make_all(const Dealer *dealer, const Training *all, const Dataset *dataset,
                       const FoldOptions *options) {
    const int32_t rows = dealer->rows, *order = dealer->order;
    int32_t *others = dealer->order + rows;
    const Folds *folds = dealer->folds;
    dealer->starts[rows] = true;
    if (all->units.kind == UNITS_TIME)
        deal_by_time(dealer);
    else
        TRY(deal_at_random(dealer, all, dataset, options->seed));
    TRY(place_gaps(dealer, options->val_split));
    for (Fold *fold = folds->fold; fold < folds->fold + folds->count; fold++) {
        const int32_t first = fold->unseen.first, end = first + fold->unseen.count;
        memcpy(others, order, (size_t)first * sizeof *order);
        memcpy(others + first, order + end, (size_t)(rows - end) * sizeof *order);
        TRY(encoding_copy(&fold->training.encoding, all->encoding));
        TRY(fit_fold(fold, dataset, (Subset){order, rows},
                     (Subset){others, rows - fold->unseen.count}, options));
    }
    return STATUS_OK;
}

Status folds_make(Folds *folds, const Training *all, const Dataset *dataset,
                  const FoldOptions *options) {
    const Units *units = &all->units;
    Dealer dealer = {folds, units, .rows = examples_rows(all->train).count};
    *folds = (Folds){.own_targets = scales_targets(all->encoding, options) ||
                                    all->encoding->weight || options->class_weights};
    if (options->count + (units->kind == UNITS_TIME) > units->count)
        return fail(STATUS_USAGE, "--folds is %d, and there are only %d %s", options->count,
                    units->count,
                    units->kind == UNITS_TIME    ? "different times, of which the first only trains"
                    : units->kind == UNITS_GROUP ? "groups"
                    : units->count < dealer.rows ? "different rows"
                                                 : "rows");
    TRY(NEW(folds->fold, options->count));
    folds->count = options->count;
    Status status = NEW(dealer.order, 2 * (size_t)dealer.rows);
    if (!status) status = NEW(dealer.starts, (size_t)dealer.rows + 1);
    if (!status) status = make_all(&dealer, all, dataset, options);
    free(dealer.order);
    free(dealer.starts);
    return dataset_check(dataset, status);
}

void folds_free(Folds *folds) {
    for (int i = 0; i < folds->count; i++) training_free(&folds->fold[i].training);
    free(folds->fold);
    *folds = (Folds){0};
}
