#include "data/encode/lookup.h"

#include "base/grow.h"
#include "data/encode/date_style.h"
#include "data/read/spelled.h"

int compare_doubles(const void *left, const void *right) {
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

int dataset_positions(const Dataset *dataset) {
    return dataset->main.columns - dataset->main.first_column + dataset->labels.columns;
}

Place dataset_place(const Dataset *dataset, int position) {
    const int index = position + dataset->main.first_column;
    if (index < dataset->main.columns) return (Place){&dataset->main, index};
    return (Place){&dataset->labels, index - dataset->main.columns};
}

const char *place_cell_text(Place place, double cell, NumberText *buffer) {
    if (!isnan(cell)) {
        *buffer = number_text(cell);
        return buffer->chars;
    }
    const int32_t word = word_of_cell(cell);
    return word < 0 ? "" : words_text(&place.table->text[place.index].words, word);
}

bool spells_whole_number(const char *text, char decimal, double *value) {
    const char *end = scan_number(text, decimal, value);
    const char *digits = text + (*text == '-' || *text == '+');
    return end && !*end && *value == floor(*value) && fabs(*value) < 1e15 && !strpbrk(text, "eE") &&
           (*digits != '0' || strspn(digits, "0123456789") == 1);
}

static int compare_numbered(const void *left, const void *right) {
    const NumberedCategory *a = left;
    const NumberedCategory *b = right;
    if (a->number != b->number) return compare_doubles(a, b);
    return a->length != b->length ? a->length - b->length : a->category - b->category;
}

/* Returns how many categories have this value, and points to the first. */
static inline int find_numbered(const NumberedCategory **first, const Lookup *lookup,
                                double number) {
    const NumberedCategory *found = bsearch(&number, lookup->numbers, (size_t)lookup->number_count,
                                            sizeof *lookup->numbers, compare_doubles);
    if (!found) return 0;
    while (found > lookup->numbers && found[-1].number == number) found--;
    int count = 1;
    while (found + count < lookup->numbers + lookup->number_count && found[count].number == number)
        count++;
    *first = found;
    return count;
}

double lookup_category(const Lookup *lookup, double number) {
    const NumberedCategory *first = NULL;
    return find_numbered(&first, lookup, number) ? first->category : UNSEEN;
}

static bool differ_only_in_mark(const char *a, const char *b) {
    const size_t mark = strcspn(a, ".,");
    return a[mark] && strncmp(a, b, mark) == 0 && (b[mark] == '.' || b[mark] == ',') &&
           strcmp(a + mark + 1, b + mark + 1) == 0;
}

/* For a number that another program has written back in its own way: 1,5 as 1.5, 3 as 3.0, or 3.0
 * and 007 as 3 and 7. Any other difference, as between 1.1 and 1.10, makes another category. */
static int find_rewritten(const Lookup *lookup, const Column *column, const char *text) {
    double value = 0;
    const char decimal = lookup->place.table->decimal;
    const NumberedCategory *same = NULL;
    const int count = parse_number(text, decimal, &value) ? find_numbered(&same, lookup, value) : 0;
    const bool whole = count > 0 && spells_whole_number(text, decimal, &value);
    for (int i = 0; i < count; i++) {
        const char *name = column->categories[same[i].category];
        if (differ_only_in_mark(name, text)) return same[i].category;
        if (!whole) continue;
        const NumberText shortest = number_text(value);
        if (strcmp(name, shortest.chars) == 0 || (count == 1 && strcmp(text, shortest.chars) == 0))
            return same[i].category;
    }
    return UNSEEN;
}

/* For a word that matches nothing exactly, as when a spreadsheet has turned true into TRUE. */
static int find_in_any_case(const Column *column, const char *text) {
    enum { MOST_SEARCHED = 512 };
    for (int i = 0; i < column->code.categories && i < MOST_SEARCHED; i++)
        if (strcasecmp_l(text, column->categories[i], c_locale()) == 0) return i;
    return UNSEEN;
}

static Status index_categories(Lookup *lookup, const Column *column, const Words *words) {
    TRY(NEW(lookup->numbers, column->code.categories));
    for (int32_t i = 0; words && i < words->count; i++) lookup->words[i + 1] = UNSEEN;
    for (int i = 0; i < column->code.categories; i++) {
        const char *name = column->categories[i];
        double number = 0;
        if (parse_number(name, '.', &number) || (column->match && parse_number(name, ',', &number)))
            lookup->numbers[lookup->number_count++] =
                (NumberedCategory){number, i, (int)strlen(name)};
        const int32_t word = words ? words_find(words, name) : -1;
        if (word >= 0 || (words && !*name)) lookup->words[word + 1] = i;
    }
    qsort(lookup->numbers, (size_t)lookup->number_count, sizeof *lookup->numbers, compare_numbered);
    for (int32_t i = 0; words && i < words->count; i++) {
        const char *text = words_text(words, i);
        double *value = &lookup->words[i + 1];
        if (*value == UNSEEN && column->match) *value = find_rewritten(lookup, column, text);
        /* NA must not pass for Na. */
        if (*value == UNSEEN && !spells_missing(text)) *value = find_in_any_case(column, text);
        if (*value == UNSEEN && spells_no_number(text)) *value = lookup->words[0];
    }
    return STATUS_OK;
}

static const char *wanted_kind(const Column *column) {
    if (column->type == COLUMN_DATE) return "date such as 2024-01-31";
    return column->type == COLUMN_TIME ? "time of day such as 18:30" : "finite number";
}

static Status refuse_stray(Place place, const Column *column, int32_t word) {
    const Words *words = &place.table->text[place.index].words;
    const char *text = words_text(words, word);
    double value = 0;
    const char *hint = "";
    if (column->type == COLUMN_DATE && spells_date(text)) hint = "check --date-order, ";
    if (column->type == COLUMN_NUMBER &&
        (parse_number(text, '.', &value) || parse_number(text, ',', &value)))
        hint = "check --decimal, ";
    return fail(STATUS_DATA,
                "%s:%ld: '%.60s' in column %s is not a %s; %scorrect the cell, list it under "
                "--missing, or train with the column under --category or --ignore",
                place.table->name, (long)words->word[word].line, text, column->name,
                wanted_kind(column), hint);
}

static Status read_dates(Lookup *lookup, const Column *column, const Dataset *dataset) {
    const ColumnText *cells = &lookup->place.table->text[lookup->place.index];
    const Words *words = &cells->words;
    const char *file = lookup->place.table->name;
    const DateOrder order = dataset->dates; /* the user's, if any */
    DateStyle style = column->dates;
    /* Version 1, which stored no first year, kept its own order away from dotted dates. */
    if (order && (style.first_year || order != style.order)) style.order = style.dotted = order;
    DateOrder *so_far = dataset->shown.column && lookup->place.table == &dataset->main
                            ? &dataset->shown.column[lookup->place.index]
                            : &(DateOrder){DATES_AUTO};
    if (!style.order) style.order = *so_far;
    for (int32_t i = 0; i < words->count; i++) {
        const char *text = words_text(words, i);
        Date date;
        bool known = word_date(cells, i, style, &date);
        if (!known && !style.order && !dataset->shown.read_only && spells_date(text)) {
            /* The training file needed no order, so this file has to show its own. */
            DateStyle shown = style;
            TRY(find_date_style(&shown, cells, file, column->name, NULL));
            style.order = *so_far = shown.order;
            known = parse_date(text, style, &date);
        }
        if (!known && !spells_no_number(text)) return refuse_stray(lookup->place, column, i);
        if (known && date.short_year && style.first_year == CENTURY_UNCLEAR)
            return fail(
                STATUS_DATA,
                "%s:%ld: '%s' in column %s may lie in either of two centuries, because the "
                "training dates span nearly a hundred years or more; write the years in full",
                file, (long)words->word[i].line, text, column->name);
        lookup->words[i + 1] = known ? date.days : NAN;
    }
    return STATUS_OK;
}

/* Among numbers, every word has to stand for a missing cell; among times, every other word. */
static Status read_words(Lookup *lookup, const Column *column, const Words *words) {
    for (int32_t i = 0; i < words->count; i++) {
        const char *text = words_text(words, i);
        if (column->type == COLUMN_TIME && parse_time_of_day(text, &lookup->words[i + 1])) continue;
        if (!spells_no_number(text)) return refuse_stray(lookup->place, column, i);
        lookup->words[i + 1] = NAN;
    }
    return STATUS_OK;
}

/* An array has to give its dates as numbers. In text they are refused, because a spreadsheet's
 * numbers count from another day than ours. */
static Status refuse_numbers(Place place, const Column *column) {
    if (place.table->text[place.index].non_numbers == place.table->rows) return STATUS_OK;
    for (int32_t row = 0; row < place.table->rows; row++) {
        const double cell = table_cell(place.table, row, place.index);
        if (!isnan(cell))
            return fail(STATUS_DATA, "%s: %s in column %s is not a %s", place.table->name,
                        number_text(cell).chars, column->name, wanted_kind(column));
    }
    return STATUS_OK;
}

Status lookup_open(Lookup *lookup, const Dataset *dataset, Place place, const Column *column) {
    *lookup = (Lookup){.place = place};
    if (column->type == COLUMN_CATEGORY && column->match &&
        needs_spelling(place.table, place.index)) {
        TRY(NEW(lookup->spelled, 1));
        TRY(spell_column(lookup->spelled, place.table, place.index,
                         column->match == MATCH_QUOTED ? MARKERS_QUOTED : MARKERS_ALL));
        place = lookup->place = (Place){lookup->spelled, 0};
    }
    const Words *words = place.table->text ? &place.table->text[place.index].words : NULL;
    if (words) {
        TRY(NEW(lookup->words, (size_t)words->count + 1));
        lookup->words[0] = NAN;
    }
    if (column->type == COLUMN_CATEGORY) return index_categories(lookup, column, words);
    if (!words) return STATUS_OK;
    if (column->type != COLUMN_NUMBER) TRY(refuse_numbers(place, column));
    return column->type == COLUMN_DATE ? read_dates(lookup, column, dataset)
                                       : read_words(lookup, column, words);
}

void lookup_free(Lookup *lookup) {
    if (lookup->spelled) table_free(lookup->spelled);
    free(lookup->spelled);
    free(lookup->words);
    free(lookup->numbers);
    *lookup = (Lookup){0};
}
