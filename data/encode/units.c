#include "data/encode/units.h"

#include "base/grow.h"
#include "data/encode/match.h"

const char *const UNIT_KIND_NAMES[] = {"random", "group", "time"};

typedef struct {
    const Encoding *encoding;
    const Dataset *dataset;
    Subset rows;
    /* Both are [rows.count]. Rows with one key are of one unit. */
    uint64_t *keys;
    int32_t *unit;
    int32_t units;
} Finder;

/* Words and missing cells are NaNs, and differ in their bits. */
static uint64_t cell_key(double cell) {
    uint64_t bits = 0;
    if (cell != 0) memcpy(&bits, &cell, sizeof bits);
    return bits;
}

static uint64_t stir(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return hash ^ hash >> 32;
}

/* Numbers the different keys in the order in which they first occur. */
static Status number_keys(Finder *finder) {
    const size_t slots = 2 * (size_t)finder->rows.count + 1;
    int32_t *first = NULL; /* one more than the index of the first row with a slot's key */
    TRY(NEW(first, slots));
    finder->units = 0;
    for (int32_t i = 0; i < finder->rows.count; i++) {
        size_t slot = stir(stir(0, finder->keys[i]), 0) % slots;
        while (first[slot] && finder->keys[first[slot] - 1] != finder->keys[i])
            slot = (slot + 1) % slots;
        finder->unit[i] = first[slot] ? finder->unit[first[slot] - 1] : finder->units++;
        if (!first[slot]) first[slot] = i + 1;
    }
    free(first);
    return STATUS_OK;
}

static void part_all(Finder *finder) {
    for (int32_t i = 0; i < finder->rows.count; i++) finder->unit[i] = i;
    finder->units = finder->rows.count;
}

/* ---- Copies ---- */

static uint64_t cell_key_at(Place place, int32_t row) {
    return cell_key(table_cell(place.table, row, place.index));
}

static uint64_t stir_bytes(uint64_t hash, const char *bytes, size_t count) {
    for (size_t at = 0; at < count; at += sizeof hash) {
        uint64_t word = 0;
        if (at + sizeof word <= count)
            memcpy(&word, bytes + at, sizeof word);
        else
            memcpy(&word, bytes + at, count - at);
        hash = stir(hash, word);
    }
    return hash;
}

/* Columns that the net does not read, such as a row number, do not tell two rows apart. */
static uint64_t inputs_key(const Finder *finder, const Place *inputs, int32_t row) {
    const Table *table = &finder->dataset->main;
    const int features = finder->encoding->features;
    const size_t cell = cell_bytes(table->type);
    const char *cells = table->cells;
    if (table->row_ends) {
        const size_t first = table_row_start(table, row), count = table->row_ends[row] - first;
        return stir_bytes(stir_bytes(1, cells + first * cell, count * cell),
                          (const char *)(table->indices + first), count * sizeof *table->indices);
    }
    if (features == table->columns)
        return stir_bytes(1, cells + (size_t)row * features * cell, features * cell);
    uint64_t key = 1;
    for (int i = 0; i < features; i++) key = stir(key, cell_key_at(inputs[i], row));
    return key;
}

/* How many of `twins` would still be a row's twins in these columns too, if all were independent.
 * With `apart`, the twins that have been found do not count towards that chance. */
static double twins_by_chance(const Finder *finder, const Place *places, int count, bool apart,
                              double twins) {
    enum { PAIRS = 2048 };
    const Subset rows = finder->rows;
    const uint32_t key = random_key(0, STREAM_DATA);
    for (int i = 0; i < count && twins > 1e-3; i++) {
        int equal = 0;
        for (uint32_t pair = 0; pair < PAIRS; pair++) {
            const uint32_t a = random_bits(key, 2 * pair) % (uint32_t)rows.count,
                           b = random_bits(key, 2 * pair + 1) % (uint32_t)rows.count;
            equal += (apart ? finder->unit[a] != finder->unit[b] : a != b) &&
                     cell_key_at(places[i], subset_row(rows, (int32_t)a)) ==
                         cell_key_at(places[i], subset_row(rows, (int32_t)b));
        }
        twins *= (double)equal / PAIRS;
    }
    return twins;
}

static Status join_equal_rows(Finder *finder, const Place *inputs, const Place *targets,
                              int target_count) {
    const int features = finder->encoding->features;
    // NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): the analyzer does not read the pragma
    const int threads = useful_threads(0, (size_t)finder->rows.count * features, THREAD_CELLS);
#pragma omp parallel for num_threads(threads)
    for (int32_t i = 0; i < finder->rows.count; i++) {
        const int32_t row = subset_row(finder->rows, i);
        uint64_t key = inputs_key(finder, inputs, row);
        for (int t = 0; t < target_count; t++) key = stir(key, cell_key_at(targets[t], row));
        finder->keys[i] = key;
    }
    return number_keys(finder);
}

/* Where the columns take few values, rows recur by chance, and new rows will repeat old ones too.
 * Targets that follow from the inputs make that no less likely. */
static Status join_copies(Finder *finder, const Place *inputs, const Place *targets, Text *notes) {
    enum { FEWEST_UNITS = 20 };
    const Encoding *encoding = finder->encoding;
    const int32_t count = finder->rows.count;
    TRY(join_equal_rows(finder, inputs, targets, 0));
    const int32_t different_inputs = finder->units;
    if (different_inputs < count) TRY(join_equal_rows(finder, inputs, targets, encoding->targets));
    if (finder->units == count) return STATUS_OK;
    double twins = twins_by_chance(finder, inputs, encoding->features, false, count);
    if (finder->units > 1.02 * different_inputs)
        twins = twins_by_chance(finder, targets, encoding->targets, true, twins);
    if (finder->units < FEWEST_UNITS || twins > 0.1)
        part_all(finder);
    else
        text_add(notes,
                 "%d of the rows are copies of others, and stay on their side of the split\n",
                 count - finder->units);
    return STATUS_OK;
}

static Status find_copies(Finder *finder, Text *notes) {
    Place *inputs = NULL, *targets = NULL;
    Status status = match_features(&inputs, finder->dataset, finder->encoding);
    if (!status) status = match_targets(&targets, finder->dataset, finder->encoding);
    if (!status) status = join_copies(finder, inputs, targets, notes);
    free(inputs);
    free(targets);
    return status;
}

/* ---- Groups ---- */

static int32_t root_of(int32_t *parent, int32_t group) {
    while (parent[group] != group) group = parent[group] = parent[parent[group]];
    return group;
}

/* Joins the groups that hold copies of one row, unless that would join most of them. `copy` has
 * each row's unit of copies. */
static Status join_by_copies(Finder *finder, const int32_t *copy, Text *notes) {
    const int32_t groups = finder->units, rows = finder->rows.count;
    int32_t *parent = NULL;
    TRY(NEW(parent, 2 * (size_t)groups + rows));
    int32_t *size = parent + groups, *first = size + groups; /* 1 + a copy's first group */
    for (int32_t group = 0; group < groups; group++) parent[group] = group;
    for (int32_t i = 0; i < rows; i++) {
        if (!first[copy[i]]) first[copy[i]] = 1 + finder->unit[i];
        const int32_t root = root_of(parent, finder->unit[i]);
        parent[root] = root_of(parent, first[copy[i]] - 1);
    }
    int32_t largest = 1;
    for (int32_t group = 0; group < groups; group++)
        largest = max_int(largest, ++size[root_of(parent, group)]);
    for (int32_t i = 0; i < rows; i++) finder->keys[i] = (uint64_t)root_of(parent, finder->unit[i]);
    free(parent);
    if (largest <= max_int(1, groups / 2)) return number_keys(finder);
    text_add(notes, "but those copies link most of the groups, so some do cross the split, and "
                    "flatter the score; remove them\n");
    return STATUS_OK;
}

/* A row with no group is a group of its own. It starts from the units of copies. */
static Status find_groups(Finder *finder, const char *name, Text *notes) {
    Place place;
    TRY(find_named_column(&place, finder->dataset, "--group", name));
    const uint64_t missing = cell_key(cell_of_word(-1)), unused = cell_key(-NAN);
    for (int32_t i = 0; i < finder->rows.count; i++) {
        const uint64_t key = cell_key_at(place, subset_row(finder->rows, i));
        finder->keys[i] = key == missing ? unused + (uint32_t)i : key;
    }
    int32_t *copy = finder->unit;
    Status status = NEW(finder->unit, finder->rows.count);
    if (!status) status = number_keys(finder);
    if (!status) status = join_by_copies(finder, copy, notes);
    free(copy);
    return status;
}

/* ---- Time ---- */

static Status read_times(const Finder *finder, double *times, Place place, const Column *column) {
    Lookup lookup;
    const Status status = lookup_open(&lookup, finder->dataset, place, column);
    for (int32_t i = 0; i < finder->rows.count && !status; i++)
        times[i] = lookup_value(&lookup, subset_row(finder->rows, i));
    lookup_free(&lookup);
    return status;
}

/* Either way round. A few steps may go back, as where one shop's days follow another's. */
static bool are_sorted(const double *times, int32_t count) {
    enum { FEWEST_STEPS = 4 };
    int64_t later = 0, earlier = 0;
    for (int32_t i = 1; i < count; i++) {
        later += times[i] > times[i - 1];
        earlier += times[i] < times[i - 1];
    }
    return later + earlier >= FEWEST_STEPS && (later >= 6 * earlier || earlier >= 6 * later);
}

/* Such as 20240131. */
static bool is_packed_date(double number) {
    if (!(number > 19000000 && number < 21000000) || number != floor(number)) return false;
    const int month = (int)number / 100 % 100, day = (int)number % 100;
    return month >= 1 && month <= 12 && day >= 1 && day <= 31;
}

static Status find_sorting_date(const Finder *finder, double *times, int *position, Text *notes) {
    const Encoding *encoding = finder->encoding;
    Place *places = NULL;
    Status status = match_features(&places, finder->dataset, encoding);
    for (int i = 0; i < encoding->features && !status && *position < 0; i++) {
        const Column *column = &encoding->feature[i];
        const double first =
            table_cell(places[i].table, subset_row(finder->rows, 0), places[i].index);
        if (column->type != COLUMN_DATE &&
            !(column->type == COLUMN_NUMBER && is_packed_date(first)))
            continue;
        status = read_times(finder, times, places[i], column);
        if (status || !are_sorted(times, finder->rows.count)) continue;
        *position = column->position;
        text_add(notes,
                 "the rows are in the order of %s, so the latest are held out (--time none holds "
                 "out any)\n",
                 column->name);
    }
    free(places);
    return status;
}

static Status read_named_times(const Finder *finder, double *times, int *position,
                               const char *name) {
    Column column = {0};
    Status status = choose_time(&column, finder->dataset, name);
    *position = column.position;
    if (!status)
        status = read_times(finder, times, dataset_place(finder->dataset, *position), &column);
    free(column.name);
    return status;
}

typedef struct {
    double time;
    int32_t unit;
} Moment;

static int by_time(const void *left, const void *right) {
    const int order = compare_doubles(left, right);
    return order ? order : ((const Moment *)left)->unit - ((const Moment *)right)->unit;
}

/* Sorts the units by their first times, and joins those that tie. A missing time is the earliest,
 * so that its row is never scored. */
static Status order_by_time(Finder *finder, const double *times) {
    Moment *moments = NULL;
    TRY(NEW(moments, finder->units));
    for (int32_t u = 0; u < finder->units; u++) moments[u] = (Moment){INFINITY, u};
    for (int32_t i = 0; i < finder->rows.count; i++) {
        double *first = &moments[finder->unit[i]].time;
        *first = fmin(*first, isnan(times[i]) ? -INFINITY : times[i]);
    }
    qsort(moments, (size_t)finder->units, sizeof *moments, by_time);
    uint64_t *place = finder->keys, last = 0;
    for (int32_t i = 0; i < finder->units; i++) {
        last += i > 0 && moments[i].time != moments[i - 1].time;
        place[moments[i].unit] = last;
    }
    free(moments);
    for (int32_t i = 0; i < finder->rows.count; i++)
        finder->unit[i] = (int32_t)place[finder->unit[i]];
    finder->units = (int32_t)last + 1;
    return STATUS_OK;
}

/* ---- All together ---- */

static Status list_rows(Units *units, const Finder *finder) {
    units->count = finder->units;
    TRY(NEW(units->start, (size_t)units->count + 2));
    TRY(NEW(units->rows, finder->rows.count));
    int32_t *next = units->start + 1; /* each unit's next place, which ends as the next's start */
    for (int32_t i = 0; i < finder->rows.count; i++) next[finder->unit[i] + 1]++;
    for (int32_t u = 0; u < units->count; u++) next[u + 1] += next[u];
    for (int32_t i = 0; i < finder->rows.count; i++)
        units->rows[next[finder->unit[i]]++] = subset_row(finder->rows, i);
    return STATUS_OK;
}

static Status find(Units *units, Finder *finder, double *times, const DataOptions *options,
                   Text *notes) {
    const bool grouped = names_column(options->group);
    if (names_column(options->time))
        TRY(read_named_times(finder, times, &units->time_position, options->time));
    else if (!options->time && !grouped)
        TRY(find_sorting_date(finder, times, &units->time_position, notes));
    units->kind = units->time_position >= 0 ? UNITS_TIME : grouped ? UNITS_GROUP : UNITS_RANDOM;
    part_all(finder);
    if (grouped || (!options->group && units->kind == UNITS_RANDOM))
        TRY(find_copies(finder, notes));
    if (grouped) TRY(find_groups(finder, options->group, notes));
    if (units->kind == UNITS_TIME) TRY(order_by_time(finder, times));
    if (units->kind != UNITS_RANDOM && finder->units < 2)
        return fail(STATUS_DATA, "%s: --%s %s leaves nothing to split: all rows share one value",
                    finder->dataset->main.name, UNIT_KIND_NAMES[units->kind],
                    units->kind == UNITS_TIME ? options->time : options->group);
    return list_rows(units, finder);
}

Status units_find(Units *units, const Encoding *encoding, const Dataset *dataset, Subset rows,
                  const DataOptions *options, Text *notes) {
    *units = (Units){.time_position = -1};
    Finder finder = {encoding, dataset, .rows = rows};
    double *times = NULL;
    Status status = NEW(finder.keys, rows.count);
    if (!status) status = NEW(finder.unit, rows.count);
    if (!status) status = NEW(times, rows.count);
    if (!status) status = find(units, &finder, times, options, notes);
    free(finder.keys);
    free(finder.unit);
    free(times);
    return status;
}

void units_free(Units *units) {
    free(units->start);
    free(units->rows);
    *units = (Units){0};
}
