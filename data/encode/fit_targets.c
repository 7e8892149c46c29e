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

Status fit_targets(Encoding *encoding, const Dataset *dataset, Subset train, Text *notes) {
    TargetFitter fitter = {.train = train};
    const Place weights = match_weight(dataset, encoding);
    Place *places = NULL;
    Status status = NEW(fitter.values, train.count);
    if (!status) status = match_targets(&places, dataset, encoding);
    if (!status && weights.table)
        status = lookup_open(&fitter.weight, dataset, weights, encoding->weight);
    for (int i = 0; i < encoding->targets && !status; i++) {
        status = lookup_open(&fitter.target, dataset, places[i], &encoding->target[i]);
        if (!status) fit_target(&fitter, &encoding->target[i].code, loss_scaling(encoding->loss));
        if (!status)
            note_wild(&fitter, encoding, &encoding->target[i], i < MAX_NOTES ? notes : NULL);
        lookup_free(&fitter.target);
    }
    lookup_free(&fitter.weight);
    free(places);
    free(fitter.values);
    return status;
}
