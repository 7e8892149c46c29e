/* Chooses which of a column's categories get an input. It looks at all rows, held out or not, so
 * the choice does not depend on the split. */
#include "base/grow.h"
#include "data/encode/learn.h"
#include "data/encode/match.h"

enum {
    ALL_RARE_KEPT = 32,    /* among more categories than this, those met once are dropped */
    ALL_CATEGORIES = 4096, /* shared out among the columns that have more than the next */
    LEAST_CAP = 256,       /* the commonest are kept */
    SCREEN_ROWS = 1 << 17, /* at most */
    SCREEN_PROBES = 8,     /* targets, or sets of classes */
    COMMON_USES = 32,      /* a category that is spared has at least so many rows, */
    COMMON_ONE_IN = 100,   /* and this share of them */
};

typedef struct {
    const Encoding *encoding;
    const Dataset *dataset;
    Subset rows;
    int32_t sample;
    int probes;
    double *residuals; /* [probes, sample]: targets less their means; NULL until it is needed */
    double *cells;     /* [sample]: one column's, gathered once for all probes */
} Screen;

static Status read_cells(const Screen *screen, Place place, const Column *column) {
    Lookup lookup;
    const Status status = lookup_open(&lookup, screen->dataset, place, column);
    for (int32_t i = 0; i < screen->sample && !status; i++)
        screen->cells[i] = lookup_value(&lookup, sampled_row(screen->rows, i, screen->sample));
    lookup_free(&lookup);
    return status;
}

static void make_probe(const Screen *screen, int probe) {
    const bool classify = screen->encoding->task == TASK_CLASSIFY;
    double *values = screen->residuals + (size_t)probe * screen->sample, mean = 0, largest = 0;
    for (int32_t i = 0; i < screen->sample; i++) {
        values[i] = classify ? (int)screen->cells[i] % SCREEN_PROBES == probe : screen->cells[i];
        mean += (values[i] - mean) / (i + 1);
    }
    for (int32_t i = 0; i < screen->sample; i++) largest = fmax(largest, fabs(values[i] -= mean));
    for (int32_t i = 0; i < screen->sample && largest > 0; i++) values[i] /= largest;
}

static Status read_targets(Screen *screen) {
    const Encoding *encoding = screen->encoding;
    screen->sample = min_int(screen->rows.count, SCREEN_ROWS);
    screen->probes =
        min_int(SCREEN_PROBES, encoding->task == TASK_CLASSIFY ? encoding->target->code.categories
                                                               : encoding->targets);
    TRY(NEW(screen->residuals, (size_t)screen->probes * screen->sample));
    TRY(NEW(screen->cells, screen->sample));
    Place *places = NULL;
    Status status = match_targets(&places, screen->dataset, encoding);
    for (int i = 0; i < screen->probes && !status; i++) {
        if (i < encoding->targets) status = read_cells(screen, places[i], &encoding->target[i]);
        make_probe(screen, i);
    }
    free(places);
    return status;
}

typedef struct {
    double sum, squares, fourths;
} Powers;

/* Do two rows of one category have more alike targets than any two? This adds up the products of
 * all such pairs' residuals, and gives that in units of its standard deviation by chance. */
static double likeness(const Screen *screen, const double *residuals, Powers *powers,
                       int categories) {
    memset(powers, 0, (size_t)categories * sizeof *powers);
    for (int32_t i = 0; i < screen->sample; i++) {
        const double category = screen->cells[i];
        if (!(category >= 0)) continue;
        const double square = residuals[i] * residuals[i];
        Powers *own = &powers[(int)category];
        *own = (Powers){own->sum + residuals[i], own->squares + square,
                        own->fourths + square * square};
    }
    double products = 0, variance = 0;
    for (const Powers *own = powers; own < powers + categories; own++) {
        products += own->sum * own->sum - own->squares;
        variance += 2 * (own->squares * own->squares - own->fourths);
    }
    return variance > 0 ? products / sqrt(variance) : 0;
}

static Status tells_of_targets(bool *tells, Screen *screen, const Column *column) {
    const double beyond_chance = 3.5;
    if (!screen->residuals) TRY(read_targets(screen));
    TRY(read_cells(screen, dataset_place(screen->dataset, column->position), column));
    Powers *powers = NULL;
    TRY(NEW(powers, column->code.categories));
    *tells = false;
    for (size_t i = 0; i < (size_t)screen->probes && !*tells; i++)
        *tells = likeness(screen, screen->residuals + i * screen->sample, powers,
                          column->code.categories) > beyond_chance;
    free(powers);
    return STATUS_OK;
}

static int by_uses(const void *left, const void *right) {
    return *(const int32_t *)right - *(const int32_t *)left;
}

/* Keeps the categories of `fewest` uses or more, or else the commonest. At most `cap` are kept,
 * unless the last are tied. */
static Status keep_common(Column *column, Candidates *found, int32_t fewest, int cap) {
    int32_t *uses = NULL;
    TRY(NEW(uses, found->count));
    for (int32_t i = 0; i < found->count; i++) uses[i] = found->distinct[i].uses;
    qsort(uses, (size_t)found->count, sizeof *uses, by_uses);
    const int32_t most = uses[0] < fewest && !column->insisted ? 1 : MAX_CLASSES;
    fewest = min_int(max_int(fewest, found->count > cap ? uses[cap - 1] : 0), uses[0]);
    free(uses);
    int32_t kept = 0;
    for (int32_t i = 0; i < found->count && kept < most; i++)
        if (found->distinct[i].uses >= fewest) found->distinct[kept++] = found->distinct[i];
    found->count = kept;

    for (int i = 0; i < column->code.categories; i++) free(column->categories[i]);
    free((void *)column->categories);
    column->code.categories = 0;
    TRY(name_categories(column, found));
    column->code.flag = !*column->categories[0];
    return STATUS_OK;
}

static Status choose(Column *column, Candidates *found, int cap, Screen *screen, bool *thinned) {
    if (found->count <= ALL_RARE_KEPT) return keep_common(column, found, 1, cap);
    TRY(keep_common(column, found, 2, cap));
    if (!screen || column->insisted || found->count <= ALL_RARE_KEPT) return STATUS_OK;
    bool tells = false;
    TRY(tells_of_targets(&tells, screen, column));
    if (tells) return STATUS_OK;
    const int32_t before = found->count;
    TRY(keep_common(column, found, max_int(COMMON_USES, screen->rows.count / COMMON_ONE_IN), cap));
    *thinned = found->count < before;
    return STATUS_OK;
}

static int category_cap(const Encoding *encoding, const Dataset *dataset) {
    int long_lists = 0;
    for (const Column *column = encoding->feature; column < encoding->feature + encoding->features;
         column++) {
        if (column->type != COLUMN_CATEGORY) continue;
        const Place place = dataset_place(dataset, column->position);
        const int32_t words = place.table->text ? place.table->text[place.index].words.count : 0;
        long_lists += words == 0 || words > LEAST_CAP; /* numbered codes could be any number */
    }
    return max_int(LEAST_CAP, ALL_CATEGORIES / max_int(long_lists, 1));
}

Status fit_categories(Encoding *encoding, const Dataset *dataset, Subset rows,
                      const DataOptions *options, bool *screened, Text *notes) {
    const int cap = category_cap(encoding, dataset);
    Screen screen = {encoding, dataset, .rows = rows};
    Status status = STATUS_OK;
    for (int i = 0; i < encoding->features && !status; i++) {
        Column *column = &encoding->feature[i];
        if (column->type != COLUMN_CATEGORY) continue;
        Candidates found;
        bool thinned = false;
        status = find_categories(&found, column, dataset_place(dataset, column->position), rows);
        if (!status)
            status = choose(column, &found, cap, options->unscreened ? NULL : &screen, &thinned);
        candidates_free(&found);
        *screened |= thinned;
        if (thinned)
            text_add(notes,
                     "column %s shows no link to the target, so its rare categories are left out "
                     "(--screen no keeps them)\n",
                     column->name);
    }
    free(screen.residuals);
    free(screen.cells);
    return status;
}
