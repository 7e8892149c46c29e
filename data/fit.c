/* Learns the codes. Large data is sampled at fixed rows, so the result depends on nothing else. */
#include "base/grow.h"
#include "base/random.h"
#include "data/learn.h"
#include "data/spelling.h"

enum {
    SAMPLE_ROWS = 1 << 15,  /* for one column's quantiles */
    SAMPLE_CELLS = 1 << 22, /* for an array's means and deviations */
    MIN_SAMPLE_ROWS = 1 << 10,
    DEFAULT_BINS = 32,
    ALL_BINS = 768,       /* shared out among the columns of a wide table */
    ROWS_PER_BIN = 32,    /* at least, or the bins only help to memorise */
    MAX_CATEGORIES = 256, /* the commonest are kept */
    ALL_RARE_KEPT = 32,   /* among more categories than this, those met once are dropped */
    MIN_PIXELS = 32,
};

typedef struct {
    Encoding *encoding;
    const Dataset *dataset;
    Subset train;
    const DataOptions *options;
    int bins;
    double *values; /* [train.count], scratch */
} Fitter;

static int32_t sampled_row(Subset subset, int32_t index, int32_t sample) {
    if (sample == subset.count) return subset_row(subset, index);
    const uint32_t key = random_key(0, STREAM_DATA);
    return subset_row(subset, (int32_t)random_permute(key, index, subset.count));
}

/* 0, which silences the column, when it has no spread. */
static double scale_for(double spread) { return spread >= 1 / MAX_MAGNITUDE ? 1 / spread : 0; }

static Status set_waves(Code *code, ColumnType type, int octaves, double range) {
    static const double DAYS_A_CYCLE[] = {1, 7, 365.2425};
    if (scale_for(range) == 0 || (type != COLUMN_DATE && octaves == 0)) return STATUS_OK;
    double *turns = NULL;
    TRY(NEW(turns, MAX_FOURIER));
    code->turns = turns;
    if (type == COLUMN_DATE)
        for (int i = octaves ? 0 : 1; i < 3 && range > DAYS_A_CYCLE[i]; i++)
            turns[code->waves++] = 1 / DAYS_A_CYCLE[i];
    else
        for (int i = 0; i < octaves && ldexp(0.5, i) / range <= MAX_MAGNITUDE; i++)
            turns[code->waves++] = ldexp(0.5, i) / range;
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

static bool varies(const double *values, int32_t count) {
    for (int32_t i = 1; i < count; i++)
        if (values[i] != values[0]) return true;
    return false;
}

static Status fit_quantiles(const Fitter *fitter, Column *column, const Lookup *lookup) {
    Code *code = &column->code;
    double *values = fitter->values;
    int32_t sample = fitter->train.count < SAMPLE_ROWS ? fitter->train.count : SAMPLE_ROWS;
    int32_t count = gather(fitter, lookup, sample);
    if (!varies(values, count)) count = gather(fitter, lookup, sample = fitter->train.count);
    code->flag = count > 0 && count < sample;
    code->scale = 0;
    if (count == 0) return STATUS_OK;
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    code->center = values[count / 2];
    code->scale = scale_for(robust_spread(values, count));
    code->clip = true;
    int octaves = fitter->options->fourier;
    if (column->type == COLUMN_DATE) { /* then it says whether there are times of day */
        octaves = 0;
        for (int32_t i = 0; i < count; i++) octaves |= values[i] != floor(values[i]);
    }
    TRY(set_waves(code, column->type, octaves, values[count - 1] - values[0]));
    return fitter->bins ? set_bins(code, values, count, fitter->bins) : STATUS_OK;
}

static Status fit_target(const Fitter *fitter, Column *column, const Lookup *lookup) {
    const double *values = fitter->values;
    const int32_t count = gather(fitter, lookup, fitter->train.count);
    double offset = 0;
    double farthest = 0;
    for (int32_t i = 0; i < count; i++) {
        offset += (values[i] - values[0]) / count;
        farthest = fmax(farthest, fabs(values[i] - values[0]));
    }
    column->code.center = values[0] + offset;
    double squares = 0;
    for (int32_t i = 0; i < count; i++) {
        const double deviation = code_scaled(values[i], column->code.center, scale_for(farthest));
        squares += deviation * deviation;
    }
    column->code.scale = scale_for(farthest * sqrt(squares / count));
    return STATUS_OK;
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

/* The fewest uses that leave at most MAX_CATEGORIES, or more only when so many are tied. */
static int32_t fewest_uses(const Distinct *distinct, int32_t count, double *scratch) {
    if (count <= ALL_RARE_KEPT) return 1;
    for (int32_t i = 0; i < count; i++) scratch[i] = distinct[i].uses;
    qsort(scratch, (size_t)count, sizeof *scratch, compare_doubles);
    const double cut = count > MAX_CATEGORIES ? scratch[count - MAX_CATEGORIES] : 1;
    return (int32_t)fmin(fmax(cut, 2), scratch[count - 1]);
}

static Status fit_categories(const Fitter *fitter, Column *column) {
    const Place place = dataset_place(fitter->dataset, column->position);
    Distinct *distinct = NULL;
    int32_t count = 0;
    Status status = find_distinct(&distinct, &count, place, fitter->train);
    if (!status) {
        const int32_t fewest = fewest_uses(distinct, count, fitter->values);
        int32_t kept = 0;
        for (int32_t i = 0; i < count && kept < MAX_CLASSES; i++)
            if (distinct[i].uses >= fewest) distinct[kept++] = distinct[i];
        status = name_categories(column, place, distinct, kept);
        column->code.flag = !status && !*column->categories[0];
    }
    free(distinct);
    return status;
}

/* One entry for each column of the table. */
typedef struct {
    double *low, *high, *mean, *variance; /* the last two as shares of the range */
    double *row;
} Spreads;

/* Written so that a missing cell changes nothing. */
WIDE static void widen_ranges(const Spreads *spreads, int columns) {
    const double *row = spreads->row;
    double *low = spreads->low;
    double *high = spreads->high;
#pragma omp simd
    for (int i = 0; i < columns; i++) {
        low[i] = row[i] < low[i] ? row[i] : low[i];
        high[i] = row[i] > high[i] ? row[i] : high[i];
    }
}

static void find_ranges(const Fitter *fitter, const Spreads *spreads) {
    const Table *table = &fitter->dataset->main;
    for (int i = 0; i < table->columns; i++) spreads->high[i] = -(spreads->low[i] = INFINITY);
    for (int32_t i = 0; i < fitter->train.count; i++) {
        table_read(table, subset_row(fitter->train, i), 0, table->columns, spreads->row);
        widen_ranges(spreads, table->columns);
    }
}

static void find_moments(const Fitter *fitter, const Spreads *spreads) {
    const Table *table = &fitter->dataset->main;
    int32_t sample = SAMPLE_CELLS / table->columns + MIN_SAMPLE_ROWS;
    if (sample > fitter->train.count) sample = fitter->train.count;
    for (int32_t at = 0; at < sample; at++) {
        table_read(table, sampled_row(fitter->train, at, sample), 0, table->columns, spreads->row);
        for (int i = 0; i < table->columns; i++) {
            const double above = spreads->row[i] - spreads->low[i];
            const double share = above > 0 ? above / (spreads->high[i] - spreads->low[i]) : 0;
            spreads->mean[i] += share;
            spreads->variance[i] += share * share;
        }
    }
    for (int i = 0; i < table->columns; i++) {
        spreads->mean[i] /= sample;
        spreads->variance[i] =
            fmax(0, spreads->variance[i] / sample - spreads->mean[i] * spreads->mean[i]);
    }
}

static int column_of(const Fitter *fitter, int feature) {
    return dataset_place(fitter->dataset, fitter->encoding->feature[feature].position).index;
}

/* Pixels are many columns that start at one value and mostly span one range, which this returns.
 * Anything else gives 0. */
static double pixel_range(const Fitter *fitter, const Spreads *spreads) {
    const Encoding *encoding = fitter->encoding;
    double *ranges = spreads->row;
    double lowest = INFINITY;
    int count = 0;
    for (int i = 0; i < encoding->features; i++) {
        const int column = column_of(fitter, i);
        if (encoding->feature[i].type != COLUMN_NUMBER) return 0;
        if (!(spreads->high[column] > spreads->low[column])) continue;
        ranges[count++] = spreads->high[column] - spreads->low[column];
    }
    if (count < MIN_PIXELS) return 0;
    qsort(ranges, (size_t)count, sizeof *ranges, compare_doubles);
    const double typical = ranges[count / 2];
    int alike = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < encoding->features; i++) {
            const int column = column_of(fitter, i);
            if (fabs(spreads->high[column] - spreads->low[column] - typical) > typical / 10)
                continue;
            lowest = fmin(lowest, spreads->low[column]);
            alike += pass && spreads->low[column] == lowest;
        }
    }
    return 2 * alike >= count ? typical : 0;
}

static bool is_pixel(double range, double pixel_range) {
    return pixel_range > 0 && range >= pixel_range / 256 && range <= 2 * pixel_range;
}

/* Pixels share a scale, so that one that is nearly always dark stays faint. Any other column has
 * its own, bounded by its range so that a rare value cannot become huge. */
static Status fit_plainly(const Fitter *fitter, const Spreads *spreads, double pixels) {
    const Encoding *encoding = fitter->encoding;
    find_moments(fitter, spreads);
    double shared = 0;
    for (int i = 0, count = 0; i < encoding->features; i++) {
        const int column = column_of(fitter, i);
        const double range = spreads->high[column] - spreads->low[column];
        if (is_pixel(range, pixels))
            shared += (spreads->variance[column] * pow(range / pixels, 2) - shared) / ++count;
    }
    for (int i = 0; i < encoding->features; i++) {
        const int column = column_of(fitter, i);
        const double range = spreads->high[column] - spreads->low[column];
        Code *code = &encoding->feature[i].code;
        code->center = spreads->low[column] + spreads->mean[column] * range;
        code->scale = scale_for(is_pixel(range, pixels)
                                    ? pixels * fmax(sqrt(shared), 1.0 / 4)
                                    : range * fmax(sqrt(spreads->variance[column]), 1.0 / 16));
        TRY(set_waves(code, COLUMN_NUMBER, fitter->options->fourier, range));
    }
    return STATUS_OK;
}

static bool only_numbers(const Fitter *fitter) {
    const Table *table = &fitter->dataset->main;
    for (int i = 0; i < fitter->encoding->features; i++)
        if (fitter->encoding->feature[i].type != COLUMN_NUMBER) return false;
    for (int32_t row = 0; table->text && row < table->rows; row++)
        for (int i = 0; i < fitter->encoding->features; i++)
            if (isnan(table_cell(table, row, fitter->encoding->feature[i].position))) return false;
    return true;
}

/* Arrays get plain scaling, and so does a table of pixels. */
static Status try_plain(const Fitter *fitter, bool *fitted) {
    const Table *table = &fitter->dataset->main;
    if (fitter->options->bins > 0 || (table->text && fitter->encoding->features < MIN_PIXELS) ||
        !only_numbers(fitter))
        return STATUS_OK;
    const size_t columns = (size_t)table->columns;
    double *all = NULL;
    TRY(NEW(all, 5 * columns));
    const Spreads spreads = {all, all + columns, all + 2 * columns, all + 3 * columns,
                             all + 4 * columns};
    find_ranges(fitter, &spreads);
    const double pixels = pixel_range(fitter, &spreads);
    *fitted = !table->text || pixels > 0;
    const Status status = *fitted ? fit_plainly(fitter, &spreads, pixels) : STATUS_OK;
    free(all);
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

static Status fit_features(const Fitter *fitter) {
    const bool unscaled = fitter->options->unscaled;
    bool fitted = false;
    if (!unscaled) TRY(try_plain(fitter, &fitted));
    for (int i = 0; i < fitter->encoding->features && !fitted; i++) {
        Column *column = &fitter->encoding->feature[i];
        if (unscaled && column->type != COLUMN_NUMBER)
            return fail(STATUS_DATA, "%s: column %s is a %s, but encoding is turned off",
                        fitter->dataset->main.name, column->name, COLUMN_TYPE_NAMES[column->type]);
        if (column->type == COLUMN_CATEGORY)
            TRY(fit_categories(fitter, column));
        else if (!unscaled || fitter->dataset->main.text)
            TRY(with_lookup(fitter, column, unscaled ? refuse_missing : fit_quantiles));
    }
    return STATUS_OK;
}

Status fit_encoding(Encoding *encoding, const Dataset *dataset, Subset train,
                    const DataOptions *options) {
    Fitter fitter = {encoding, dataset, train, .options = options};
    fitter.bins = choose_bins(&fitter);
    TRY(NEW(fitter.values, train.count));
    Status status = fit_features(&fitter);
    const bool scales_targets = encoding->task == TASK_REGRESS && !options->unscaled;
    for (int i = 0; i < encoding->targets && scales_targets && !status; i++)
        status = with_lookup(&fitter, &encoding->target[i], fit_target);
    free(fitter.values);
    return status ? status : encoding_count(encoding);
}
