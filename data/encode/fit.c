/* Learns the code of each number, date and time from the training rows. Large data is sampled at
 * fixed rows, so the result depends on the data alone. */
#include "base/grow.h"
#include "data/encode/learn.h"
#include "data/encode/scaling.h"

enum {
    SAMPLE_ROWS = 1 << 14, /* for one column's quantiles */
    DEFAULT_BINS = 48,
    ALL_BINS = 768,    /* shared out among the columns of a wide table */
    ROWS_PER_BIN = 32, /* at least, or the bins only help to memorise */
};

typedef struct {
    Encoding *encoding;
    const Dataset *dataset;
    Subset train;
    const DataOptions *options;
    int bins, time_position;
    double *values; /* [train.count], scratch */
} Fitter;

/* A wave for the day, the week and the year, where the dates span one. Times get the day's. */
static Status set_cycles(Column *column, const double *sorted, int32_t count) {
    Code *code = &column->code;
    static const double DAYS[] = {1, 7, 365.2425};
    bool times_of_day = false;
    for (int32_t i = 0; i < count; i++) times_of_day |= sorted[i] != floor(sorted[i]);
    double *turns = NULL;
    TRY(NEW(turns, 3));
    code->turns = turns;
    const double span = column->type == COLUMN_TIME ? 2 * DAYS[0] : sorted[count - 1] - sorted[0];
    for (int i = !times_of_day; i < 3 && span > DAYS[i]; i++) turns[code->waves++] = 1 / DAYS[i];
    return STATUS_OK;
}

/* Quantiles, but of values whose repeats are capped: a column that is mostly zeros still spends
 * its bins on the rest. Overwrites `sorted`. */
static Status set_bins(Code *code, double *sorted, int32_t count, int bins) {
    const int32_t cap = count / (4 * bins) + 1;
    int32_t kept = 0;
    int32_t different = 0;
    for (int32_t i = 0, repeats = 0; i < count; i++) {
        repeats = i > 0 && sorted[i] == sorted[kept - 1] ? repeats + 1 : 0;
        different += repeats == 0;
        if (repeats < cap) sorted[kept++] = sorted[i];
    }
    const int32_t steps = different <= bins + 1 ? kept - 1 : bins;
    double edges[MAX_BINS + 1] = {sorted[0]};
    int made = 0;
    for (int64_t i = 1; i <= steps; i++) {
        const double edge = sorted[i * (kept - 1) / steps];
        if (scale_for(edge - edges[made]) > 0) edges[++made] = edge;
    }
    return made < 2 ? STATUS_OK : code_set_edges(code, edges, made);
}

/* The interquartile range, or where that is 0, how far the other values lie from the median. */
static double robust_spread(const double *sorted, int32_t count) {
    const double quartiles = sorted[count - 1 - count / 4] - sorted[count / 4];
    if (quartiles > 0) return quartiles;
    double mean = 0;
    for (int32_t i = 0, others = 0; i < count; i++) {
        const double distance = fabs(sorted[i] - sorted[count / 2]);
        if (distance > 0) mean += (distance - mean) / ++others;
    }
    return mean;
}

static int32_t gather(const Fitter *fitter, const Lookup *lookup, int32_t sample) {
    int32_t count = 0;
    for (int32_t i = 0; i < sample; i++) {
        const double value = lookup_value(lookup, sampled_row(fitter->train, i, sample));
        if (!isnan(value)) fitter->values[count++] = value;
    }
    return count;
}

static double range_of(const double *values, int32_t count) {
    double low = INFINITY, high = -INFINITY;
    for (int32_t i = 0; i < count; i++) {
        low = values[i] < low ? values[i] : low;
        high = values[i] > high ? values[i] : high;
    }
    return count ? high - low : 0;
}

/* Leaves a column linear, so that a trend can go on past its range. One that is nearly constant, or
 * has a long tail, stays squashed, or a new value could be thousands of deviations away. */
static void unsquash(Code *code, const double *sorted, int32_t count) {
    const double range = sorted[count - 1] - sorted[0], widest = 12; /* deviations */
    if (sorted[count / 4] == sorted[count - 1 - count / 4] || scale_for(range) == 0) return;
    double mean = 0, squares = 0; /* in ranges, whose squares cannot overflow */
    for (int32_t i = 0; i < count; i++) {
        const double share = (sorted[i] - sorted[0]) / range;
        mean += share / count;
        squares += share * share / count;
    }
    const double deviation = sqrt(fmax(0, squares - mean * mean));
    if (widest * deviation < 1) return;
    code->center = sorted[0] + mean * range;
    code->scale = scale_for(deviation * range);
    code->clip = false;
}

static Status fit_quantiles(const Fitter *fitter, Column *column, const Lookup *lookup) {
    Code *code = &column->code;
    double *values = fitter->values;
    int32_t sample = min_int(fitter->train.count, SAMPLE_ROWS);
    double range = 0;
    if (fitter->options->fourier)
        range = range_of(values, gather(fitter, lookup, fitter->train.count));
    int32_t count = gather(fitter, lookup, sample);
    if (range_of(values, count) == 0) count = gather(fitter, lookup, sample = fitter->train.count);
    code->flag = count > 0 && count < sample;
    code->scale = 0;
    if (count == 0) return STATUS_OK;
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    code->center = values[count / 2];
    code->scale = scale_for(robust_spread(values, count));
    code->clip = true;
    column->extent = (Extent){true, values[0], values[count - 1]};
    if (fitter->options->unsquashed) unsquash(code, values, count);
    TRY(column->type != COLUMN_NUMBER ? set_cycles(column, values, count)
                                      : set_octaves(code, fitter->options->fourier, range));
    /* The bins of a later time would have no rows to learn from. */
    const bool binned = fitter->bins && column->position != fitter->time_position;
    return binned ? set_bins(code, values, count, fitter->bins) : STATUS_OK;
}

static Status refuse_missing(const Fitter *fitter, Column *column, const Lookup *lookup) {
    if (gather(fitter, lookup, fitter->train.count) == fitter->train.count) return STATUS_OK;
    return fail(STATUS_DATA, "%s: column %s has missing cells, but encoding is turned off",
                lookup->place.table->name, column->name);
}

static Status with_lookup(const Fitter *fitter, Column *column,
                          Status (*fit)(const Fitter *, Column *, const Lookup *)) {
    Lookup lookup;
    Status status = lookup_open(&lookup, fitter->dataset,
                                dataset_place(fitter->dataset, column->position), column);
    if (!status) status = fit(fitter, column, &lookup);
    lookup_free(&lookup);
    return status;
}

static int choose_bins(const Fitter *fitter) {
    const DataOptions *options = fitter->options;
    if (options->bins || options->fourier) return options->bins > 0 ? options->bins : 0;
    int numbers = 0;
    for (int i = 0; i < fitter->encoding->features; i++)
        numbers += fitter->encoding->feature[i].type != COLUMN_CATEGORY;
    int bins = DEFAULT_BINS;
    if (numbers * bins > ALL_BINS) bins = ALL_BINS / numbers;
    if (bins > fitter->train.count / ROWS_PER_BIN) bins = fitter->train.count / ROWS_PER_BIN;
    return bins < 3 ? 0 : bins;
}

static Status fit_features(const Fitter *fitter, bool *uniform, Text *notes) {
    const bool unscaled = fitter->options->unscaled;
    if (!unscaled && fitter->options->bins <= 0)
        TRY(fit_plainly(fitter->encoding, fitter->dataset, fitter->train, fitter->options->fourier,
                        uniform, notes));
    for (int i = 0; i < fitter->encoding->features && !*uniform; i++) {
        Column *column = &fitter->encoding->feature[i];
        if (unscaled && column->type != COLUMN_NUMBER)
            return fail(STATUS_DATA, "%s: column %s is a %s, but encoding is turned off",
                        fitter->dataset->main.name, column->name, COLUMN_TYPE_NAMES[column->type]);
        if (column->type != COLUMN_CATEGORY && (!unscaled || fitter->dataset->main.text))
            TRY(with_lookup(fitter, column, unscaled ? refuse_missing : fit_quantiles));
    }
    return STATUS_OK;
}

Status fit_inputs(Encoding *encoding, const Dataset *dataset, Subset train, int time_position,
                  const DataOptions *options, bool *uniform, Text *notes) {
    Fitter fitter = {encoding, dataset, train, .options = options, .time_position = time_position};
    fitter.bins = choose_bins(&fitter);
    TRY(NEW(fitter.values, train.count));
    const Status status = fit_features(&fitter, uniform, notes);
    free(fitter.values);
    return status;
}
