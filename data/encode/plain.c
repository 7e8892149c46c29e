/* Scaling for images and other wide data: a shift and a factor for each column, and nothing more.
 */
#include "base/grow.h"
#include "base/integers.h"
#include "data/encode/learn.h"
#include "data/encode/scaling.h"

enum { SAMPLE_CELLS = 1 << 21, MIN_SAMPLE_ROWS = 1 << 10, MIN_PIXELS = 32, WIDEST_TABLE = 256 };

/* A NaN changes nothing. Adding 0 turns -0 into 0, so that the order of the rows cannot matter. */
WIDE static void widen_ranges(const Ranges *ranges, const double *lows, const double *highs,
                              int columns) {
    double *low = ranges->low;
    double *high = ranges->high;
#pragma omp simd
    for (int i = 0; i < columns; i++) {
        low[i] = (lows[i] < low[i] ? lows[i] : low[i]) + 0.0;
        high[i] = (highs[i] > high[i] ? highs[i] : high[i]) + 0.0;
    }
}

static Ranges part_of(double *block, int part, size_t columns) {
    double *low = block + 3 * (columns + 16) * (size_t)part; /* no cache line is shared */
    return (Ranges){low, low + columns, low + 2 * columns};
}

/* Visits only the values that are there. A column that some row lacks holds a zero too. */
static Status find_sparse_ranges(Ranges *ranges, const Table *table, Subset subset) {
    double *block = NULL;
    TRY(NEW(block, 3 * (size_t)table->columns));
    *ranges = part_of(block, 0, (size_t)table->columns);
    double *low = ranges->low, *high = ranges->high, *uses = ranges->scratch;
    for (int32_t i = 0; i < subset.count; i++) {
        const int32_t row = subset_row(subset, i);
        for (size_t at = table_row_start(table, row); at < table->row_ends[row]; at++) {
            const int column = table->indices[at];
            const double value = ((const double *)table->cells)[at] + 0.0;
            if (uses[column] == 0 || value < low[column]) low[column] = value;
            if (uses[column] == 0 || value > high[column]) high[column] = value;
            uses[column]++;
        }
    }
    for (int i = 0; i < table->columns; i++) {
        if (uses[i] < subset.count && low[i] > 0) low[i] = 0;
        if (uses[i] < subset.count && high[i] < 0) high[i] = 0;
    }
    return STATUS_OK;
}

Status find_ranges(Ranges *ranges, const Table *table, Subset subset) {
    if (table->row_ends) return find_sparse_ranges(ranges, table, subset);
    const int columns = table->columns;
    /* A part's scratch is three rows of doubles, so a few long rows do not get one for each thread.
     */
    const int parts = min_int(useful_threads(0, (size_t)subset.count * columns, THREAD_CELLS),
                              subset.count / 16 + 1);
    double *block = NULL;
    TRY(NEW(block, 3 * ((size_t)columns + 16) * parts));
#pragma omp parallel for num_threads(parts)
    for (int64_t part = 0; part < parts; part++) {
        const Ranges own = part_of(block, (int)part, columns);
        for (int i = 0; i < columns; i++) own.high[i] = -(own.low[i] = INFINITY);
        for (int64_t i = subset.count * part / parts; i < subset.count * (part + 1) / parts; i++) {
            table_read(table, subset_row(subset, (int32_t)i), 0, columns, own.scratch);
            widen_ranges(&own, own.scratch, own.scratch, columns);
        }
    }
    *ranges = part_of(block, 0, columns);
    for (int part = 1; part < parts; part++) {
        const Ranges other = part_of(block, part, columns);
        widen_ranges(ranges, other.low, other.high, columns);
    }
    return STATUS_OK;
}

typedef struct {
    int column;
    double low, range;
    double mean, variance; /* as shares of the range, whose squares cannot overflow */
} Spread;

/* Sets the spreads' columns of `cells`. A sparse row may have far more columns than those. */
static void read_row(double *cells, const Spread *spreads, int count, const Table *table,
                     int32_t row) {
    if (!table->row_ends) {
        table_read(table, row, 0, table->columns, cells);
        return;
    }
    for (int i = 0; i < count; i++) cells[spreads[i].column] = 0;
    for (size_t at = table_row_start(table, row); at < table->row_ends[row]; at++)
        cells[table->indices[at]] = ((const double *)table->cells)[at];
}

static void find_moments(Spread *spreads, int count, const Table *table, Subset train,
                         double *row) {
    int32_t sample = SAMPLE_CELLS / table->columns + MIN_SAMPLE_ROWS;
    if (sample > train.count) sample = train.count;
    for (int32_t at = 0; at < sample; at++) {
        read_row(row, spreads, count, table, sampled_row(train, at, sample));
        for (Spread *spread = spreads; spread < spreads + count; spread++) {
            if (spread->range == 0) continue;
            const double share = (row[spread->column] - spread->low) / spread->range;
            spread->mean += share;
            spread->variance += share * share;
        }
    }
    for (Spread *spread = spreads; spread < spreads + count; spread++) {
        spread->mean /= sample;
        spread->variance = fmax(0, spread->variance / sample - spread->mean * spread->mean);
    }
}

/* Pixels are many columns of which most start at one value and span one range, which this returns.
 * Anything else gives 0. */
static double pixel_range(const Spread *spreads, int count, double *scratch) {
    int varying = 0;
    for (int i = 0; i < count; i++)
        if (spreads[i].range > 0) scratch[varying++] = spreads[i].range;
    if (varying < MIN_PIXELS) return 0;
    qsort(scratch, (size_t)varying, sizeof *scratch, compare_doubles);
    const double typical = scratch[varying / 2];
    int alike = 0;
    for (int i = 0; i < count; i++)
        if (fabs(spreads[i].range - typical) <= typical / 10) scratch[alike++] = spreads[i].low;
    qsort(scratch, (size_t)alike, sizeof *scratch, compare_doubles);
    return 2 * alike >= varying && scratch[0] == scratch[(varying - 1) / 2] ? typical : 0;
}

static bool is_pixel(const Spread *spread, double pixels) {
    return pixels > 0 && spread->range >= pixels / 256 && spread->range <= 2 * pixels;
}

/* Pixels share a scale, so that one that is nearly always dark stays faint. Any other column has
 * its own, bounded by its range so that a rare value cannot become huge. If it is nearly constant,
 * and not just `sparse`, it is squashed, so that a new value cannot either. */
static Status set_scales(Encoding *encoding, const Spread *spreads, double pixels, int octaves,
                         bool sparse) {
    double shared = 0;
    for (int i = 0, count = 0; i < encoding->features; i++)
        if (is_pixel(&spreads[i], pixels))
            shared += (spreads[i].variance * pow(spreads[i].range / pixels, 2) - shared) / ++count;
    for (int i = 0; i < encoding->features; i++) {
        const Spread *spread = &spreads[i];
        Code *code = &encoding->feature[i].code;
        code->center = spread->low + spread->mean * spread->range;
        code->scale = scale_for(is_pixel(spread, pixels)
                                    ? pixels * fmax(sqrt(shared), 1.0 / 4)
                                    : spread->range * fmax(sqrt(spread->variance), 1.0 / 16));
        if (!sparse && !is_pixel(spread, pixels) && spread->range > 0) {
            code->clip = sqrt(spread->variance) < 1.0 / 16;
            encoding->feature[i].extent = (Extent){true, spread->low, spread->low + spread->range};
        }
        TRY(set_octaves(code, octaves, spread->range));
    }
    return STATUS_OK;
}

static bool only_pixels(const Spread *spreads, int count, double pixels) {
    for (int i = 0; i < count; i++)
        if (spreads[i].range > 0 && !is_pixel(&spreads[i], pixels)) return false;
    return pixels > 0;
}

static bool only_numbers(const Encoding *encoding, const Table *table) {
    for (int i = 0; i < encoding->features; i++) {
        const Column *column = &encoding->feature[i];
        if (column->type != COLUMN_NUMBER ||
            (table->text && table->text[column->position].non_numbers))
            return false;
    }
    return true;
}

Status fit_plainly(Encoding *encoding, const Dataset *dataset, Subset train, int octaves,
                   bool *fitted, Text *notes) {
    const Table *table = &dataset->main;
    const int count = encoding->features;
    if ((!table->row_ends && count < MIN_PIXELS) || !only_numbers(encoding, table))
        return STATUS_OK;
    Ranges ranges;
    TRY(find_ranges(&ranges, table, train));
    Spread *spreads = NULL;
    Status status = NEW(spreads, count);
    for (int i = 0; i < count && !status; i++) {
        const int column = dataset_place(dataset, encoding->feature[i].position).index;
        spreads[i] =
            (Spread){column, ranges.low[column], .range = ranges.high[column] - ranges.low[column]};
    }
    const double pixels = status ? 0 : pixel_range(spreads, count, ranges.scratch);
    *fitted = !status && (table->row_ends || count > WIDEST_TABLE);
    if (!status && !table->row_ends && only_pixels(spreads, count, pixels)) {
        *fitted = true;
        text_add(notes, "the columns look like pixels, so they share one scale (--bins N makes "
                        "them a table)\n");
    }
    if (*fitted) {
        find_moments(spreads, count, table, train, ranges.scratch);
        status = set_scales(encoding, spreads, pixels, octaves, table->row_ends);
    }
    free(spreads);
    free(ranges.low);
    return status;
}
