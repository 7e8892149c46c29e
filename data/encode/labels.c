/* Which targets are labels: the classes of one column, or the labels of a multilabel task, each of
 * which says whether a row has it. */
#include "base/grow.h"
#include "data/encode/learn.h"
#include "data/read/spelling.h"

enum { MANY_CLASSES = 1000 }; /* so many whole numbers, if they count up and all are common */

/* Counts and ratings have one peak, and a tail that thins out to almost nothing. The frequencies of
 * classes go up and down, or end in a class of some size. */
static bool look_like_counts(const Distinct *values, int32_t count, int64_t rows) {
    int32_t peak = 0;
    for (int32_t i = 1; i < count; i++)
        if (values[i].uses > values[peak].uses) peak = i;
    const double last = values[count - 1].uses;
    if (count < 4 || values[0].cell < 0 || 8 * last > values[peak].uses ||
        (last > 5 && last > 0.003 * (double)rows))
        return false;
    for (int32_t i = 1; i < count; i++) {
        const double rise = values[i].uses - values[i - 1].uses,
                     chance = 3 * sqrt(values[i].uses + values[i - 1].uses);
        if ((i <= peak ? -rise : rise) > chance) return false;
    }
    /* A tail thins out by degrees, unlike one rare class after common ones. */
    return values[count - 2].uses <= values[peak].uses / 2 &&
           values[count - 1].cell - values[0].cell < 3 * count;
}

/* Whole numbers are classes when they are few and recur, or when they count up from 0 or 1 with
 * none of them rare: ages and ratings have rare values, and labels do not. */
bool look_like_classes(const Distinct *values, int32_t count, bool apart) {
    int64_t rows = 0;
    int32_t rarest = INT32_MAX;
    for (int32_t i = 0; i < count; i++) {
        if (values[i].cell != floor(values[i].cell)) return false;
        rows += values[i].uses;
        if (values[i].uses < rarest) rarest = values[i].uses;
    }
    const bool counts_up = (values[0].cell == 0 || values[0].cell == 1) &&
                           values[count - 1].cell - values[0].cell < count;
    if (count <= 2) return rows > count || counts_up || values[0].cell == -1;
    if (look_like_counts(values, count, rows)) return false;
    if (count <= FEW_CLASSES) return rows >= (counts_up ? count + 1 : 4 * count);
    return counts_up && count <= MANY_CLASSES && rows >= 2 * (int64_t)count &&
           (apart || 4 * (int64_t)rarest * count >= rows);
}

/* Words for absent and present. Other pairs go in sorted order. */
static const char *const PAIRS[][2] = {
    {"no", "yes"},         {"n", "y"},     {"false", "true"},  {"f", "t"}, {"off", "on"},
    {"absent", "present"}, {"nein", "ja"}, {"falsch", "wahr"},
};

/* A column's first three different cells, leaving out the missing ones. */
typedef struct {
    int count, words;
    double cell[3];
    int32_t row[3]; /* where each first occurs */
    bool fractions; /* whether all are numbers from 0 to 1 */
} FirstValues;

static bool same_cell(double a, double b) {
    return isnan(a) && isnan(b) ? word_of_cell(a) == word_of_cell(b) : a == b;
}

static FirstValues first_values(Place place) {
    FirstValues found = {.fractions = true};
    for (int32_t row = 0; row < place.table->rows && found.count < 3; row++) {
        const double cell = table_cell(place.table, row, place.index);
        bool known = false;
        for (int i = 0; i < found.count; i++) known |= same_cell(cell, found.cell[i]);
        NumberText buffer;
        if (known || (isnan(cell) && spells_no_number(place_cell_text(place, cell, &buffer))))
            continue;
        found.words += isnan(cell) != 0;
        found.fractions &= cell >= 0 && cell <= 1;
        found.row[found.count] = row;
        found.cell[found.count++] = cell;
    }
    return found;
}

bool look_like_labels(const Encoding *encoding, const Dataset *dataset) {
    bool any_varies = false;
    for (int i = 0; i < encoding->targets; i++) {
        const Place place = dataset_place(dataset, encoding->target[i].position);
        const FirstValues found = first_values(place);
        /* No regression takes a column of words, so let name_labels say what is wrong with it. */
        if (found.words > 0 && found.words == found.count) return true;
        if (found.count > 2 || found.words) return false;
        for (int k = 0; k < found.count; k++) {
            /* Two rows have two values whatever they hold. */
            const bool recurs = found.count == 2 && place.table->rows > 4;
            if (found.cell[k] != floor(found.cell[k]) || !(found.fractions || recurs)) return false;
        }
        any_varies |= found.count == 2;
    }
    return any_varies;
}

/* Sets `names` to absent and present. It starts with the one or two spellings that occur. */
static void order_words(const char *names[2]) {
    const char *first = names[0], *second = names[1];
    if (second && strcasecmp_l(first, second, c_locale()) > 0) names[0] = second, names[1] = first;
    for (size_t pair = 0; pair < sizeof PAIRS / sizeof *PAIRS; pair++)
        for (int side = 0; side < 2; side++) {
            if (strcasecmp_l(first, PAIRS[pair][side], c_locale()) != 0) continue;
            names[side] = first;
            names[!side] = second ? second : PAIRS[pair][!side];
        }
}

static Status name_label(Column *target, Place place) {
    const FirstValues found = first_values(place);
    /* Numbers from 0 to 1 need no names. Binding the rows refuses a stray one, with its line. */
    const bool starts_binary =
        found.cell[0] + found.cell[1] == 1 && found.cell[0] * found.cell[1] == 0;
    if (found.fractions || starts_binary) return STATUS_OK;
    NumberText buffers[3];
    const char *names[3] = {NULL};
    for (int i = 0; i < found.count; i++)
        names[i] = place_cell_text(place, found.cell[i], &buffers[i]);
    if (found.count > 2)
        return fail(STATUS_DATA,
                    "%s%s: the label %s has a third value, '%.60s', after '%.60s' and '%.60s'",
                    place.table->name, table_where(place.table, found.row[2]).chars, target->name,
                    names[2], names[0], names[1]);
    if (found.words) order_words(names);
    if (!names[1])
        return fail(STATUS_DATA, "%s: the label %s is always '%.60s', which could mean yes or no",
                    place.table->name, target->name, names[0]);
    const bool falling = !found.words && found.cell[0] > found.cell[1];
    TRY(NEW(target->categories, 2));
    target->type = COLUMN_CATEGORY;
    target->code.categories = 2;
    TRY(copy_string(&target->categories[falling], names[0]));
    return copy_string(&target->categories[!falling], names[1]);
}

Status name_labels(Encoding *encoding, const Dataset *dataset) {
    for (int i = 0; i < encoding->targets; i++)
        TRY(name_label(&encoding->target[i], dataset_place(dataset, encoding->target[i].position)));
    return STATUS_OK;
}
