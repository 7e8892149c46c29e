/* Learns each target's center and scale from the training rows, as its loss asks. */
#include "base/grow.h"
#include "data/encode/learn.h"
#include "data/encode/match.h"
#include "data/encode/measure.h"
#include "data/encode/scaling.h"
#include "data/encode/weighted.h"

enum { MAX_NOTES = 20 };

typedef struct {
    Subset train;
    Lookup target, weight; /* the second has no table if rows count alike */
    Weighted *values;      /* [train.count], scratch */
} TargetFitter;

/* Takes the rows that have weight. Binding the rows refuses the weights that are wrong. */
static int32_t gather(const TargetFitter *fitter, int32_t sample) {
    int32_t count = 0;
    for (int32_t i = 0; i < sample; i++) {
        const int32_t row = sampled_row(fitter->train, i, sample);
        const double weight = fitter->weight.place.table ? lookup_value(&fitter->weight, row) : 1;
        if (weight > 0)
            fitter->values[count++] = (Weighted){lookup_value(&fitter->target, row), weight};
    }
    return count;
}

static void fit_standard(Code *code, const Weighted *values, int32_t count) {
    double farthest = 0, squares = 0, total = 0;
    for (int32_t i = 0; i < count; i++)
        farthest = fmax(farthest, fabs(values[i].value - values[0].value));
    code->center = weighted_mean(values, count);
    for (int32_t i = 0; i < count; i++) {
        const double deviation = code_scaled(values[i].value, code->center, scale_for(farthest));
        squares += values[i].weight * deviation * deviation;
        total += values[i].weight;
    }
    code->scale = scale_for(farthest * sqrt(squares / total));
}

/* The median, and the median distance from it, which is scaled to be the standard deviation of
 * normal values. Overwrites `values`. */
static void fit_robust(Code *code, Weighted *values, int32_t count) {
    weighted_sort(values, count);
    code->center = weighted_quantile(values, count, 0.5);
    for (int32_t i = 0; i < count; i++) values[i].value = fabs(values[i].value - code->center);
    weighted_sort(values, count);
    double spread = 1.4826 * weighted_quantile(values, count, 0.5);
    /* When about half the values tie, that distance is 0 or next to it, and the others must set the
     * scale. The farthest has no say, unless it is common or there is no other. */
    int32_t ties = 0, near = count;
    while (ties < count && values[ties].value == 0) ties++;
    const double farthest = values[count - 1].value;
    while (near > ties && values[near - 1].value == farthest) near--;
    if (near == ties || weighted_quantile(values, count, 0.75) == farthest) near = count;
    const int32_t others = near - ties;
    if (others > 0 && spread == 0) spread = weighted_quantile(values + ties, others, 0.5);
    if (others > 0) spread = fmax(spread, weighted_quantile(values + ties, others, 0.9) / 16);
    code->scale = scale_for(spread);
}

static void fit_target(const TargetFitter *fitter, Code *code, TargetScaling scaling) {
    const int32_t all = fitter->train.count;
    if (scaling == SCALING_ROBUST && all > QUANTILE_SAMPLE && !fitter->weight.place.table) {
        fit_robust(code, fitter->values, gather(fitter, QUANTILE_SAMPLE));
        if (code->scale > 0) return;
    }
    const int32_t count = gather(fitter, all);
    if (count == 0) return;
    switch (scaling) {
    case SCALING_STANDARD: fit_standard(code, fitter->values, count); break;
    case SCALING_ROBUST: fit_robust(code, fitter->values, count); break;
    case SCALING_BY_MEAN:
        code->scale = scale_for(fabs(weighted_mean(fitter->values, count)));
        break;
    case SCALING_NONE: break;
    }
}

static void note_wild(const TargetFitter *fitter, const Encoding *encoding, const Column *target,
                      Text *notes) {
    const Code *code = &target->code;
    const double limit = target_limit(encoding->loss, code);
    const Table *table = fitter->target.place.table;
    int32_t wild = 0, first = 0;
    for (int32_t i = 0; isfinite(limit) && i < fitter->train.count; i++) {
        const int32_t row = subset_row(fitter->train, i);
        if (fabs(code_scaled(lookup_value(&fitter->target, row), code->center, code->scale)) >
                limit &&
            !wild++)
            first = row;
    }
    if (wild)
        text_add(notes,
                 "%s%s: this and any other %s over %.3g from the median counts as that far (%d in "
                 "all)\n",
                 table->name, table_where(table, first).chars, target->name, limit / code->scale,
                 wild);
}

static void note_outlier(const TargetFitter *fitter, const Encoding *encoding, Column *target,
                         Text *notes) {
    enum { FEWEST_ROWS = 20, FAR_WIDTHS = 10 };
    const int32_t count = fitter->train.count;
    if (!notes || loss_scaling(encoding->loss) == SCALING_ROBUST) return;
    const int32_t sample = gather(fitter, min_int(count, QUANTILE_SAMPLE));
    if (sample < FEWEST_ROWS) return;
    weighted_sort(fitter->values, sample);
    /* The rest are all but the hundredth at each end. */
    const double low = fitter->values[sample / 100 + 1].value,
                 high = fitter->values[sample - 2 - sample / 100].value;
    int32_t far = 0, farthest = 0;
    double greatest = 0;
    for (int32_t i = 0; i < count && high > low; i++) {
        const double value = lookup_value(&fitter->target, subset_row(fitter->train, i));
        const double widths = fmax(value - high, low - value) / (high - low);
        far += widths > FAR_WIDTHS;
        if (widths > greatest) greatest = widths, farthest = subset_row(fitter->train, i);
    }
    const Table *table = fitter->target.place.table;
    if (far)
        text_add(notes,
                 "%s%s: the target %s is %.6g, far outside the rest (%.6g to %.6g; %d such row%s); "
                 "correct it, or give --loss huber\n",
                 table->name, table_where(table, farthest).chars, target->name,
                 lookup_value(&fitter->target, farthest), low, high, far, far == 1 ? "" : "s");
}

static void scale_target(const TargetFitter *fitter, const Encoding *encoding, Column *target,
                         Text *notes) {
    fit_target(fitter, &target->code, loss_scaling(encoding->loss));
    note_wild(fitter, encoding, target, notes);
}

typedef void (*TargetVisit)(const TargetFitter *, const Encoding *, Column *target, Text *notes);

static Status each_target(const Encoding *encoding, const Dataset *dataset, Subset rows,
                          TargetVisit visit, Text *notes) {
    TargetFitter fitter = {.train = rows};
    const Place weights = match_weight(dataset, encoding);
    Place *places = NULL;
    Status status = NEW(fitter.values, rows.count);
    if (!status) status = match_targets(&places, dataset, encoding);
    if (!status && weights.table)
        status = lookup_open(&fitter.weight, dataset, weights, encoding->weight);
    for (int i = 0; i < encoding->targets && !status; i++) {
        status = lookup_open(&fitter.target, dataset, places[i], &encoding->target[i]);
        if (!status) visit(&fitter, encoding, &encoding->target[i], i < MAX_NOTES ? notes : NULL);
        lookup_free(&fitter.target);
    }
    lookup_free(&fitter.weight);
    free(places);
    free(fitter.values);
    return status;
}

Status fit_targets(Encoding *encoding, const Dataset *dataset, Subset train, Text *notes) {
    return each_target(encoding, dataset, train, scale_target, notes);
}

Status note_outliers(const Encoding *encoding, const Dataset *dataset, Subset rows, Text *notes) {
    return each_target(encoding, dataset, rows, note_outlier, notes);
}
