#include "data/encode/lookup.h"

#include "base/grow.h"
#include "data/read/spelling.h"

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

const char *place_text(Place place, int32_t row, NumberText *buffer) {
    const double cell = table_cell(place.table, row, place.index);
    if (!isnan(cell)) {
        *buffer = number_text(cell);
        return buffer->chars;
    }
    const int32_t word = word_of_cell(cell);
    return word < 0 ? "" : words_text(&place.table->text[place.index].words, word);
}

double lookup_category(const Lookup *lookup, double number) {
    const NumberedCategory *found = bsearch(&number, lookup->numbers, (size_t)lookup->number_count,
                                            sizeof *lookup->numbers, compare_doubles);
    return found ? found->category : UNSEEN;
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
        if (parse_number(name, '.', &number))
            lookup->numbers[lookup->number_count++] = (NumberedCategory){number, i};
        const int32_t word = words ? words_find(words, name) : -1;
        if (word >= 0 || (words && !*name)) lookup->words[word + 1] = i;
    }
    qsort(lookup->numbers, (size_t)lookup->number_count, sizeof *lookup->numbers, compare_doubles);
    for (int32_t i = 0; words && i < words->count; i++) {
        double *value = &lookup->words[i + 1];
        if (*value == UNSEEN) *value = find_in_any_case(column, words_text(words, i));
        if (*value == UNSEEN && spells_no_number(words_text(words, i))) *value = lookup->words[0];
    }
    return STATUS_OK;
}

Status find_date_order(Place place, const char *name, DateOrder *order) {
    const Words *words = &place.table->text[place.index].words;
    int32_t unclear = -1;
    *order = DATES_AUTO;
    for (int32_t i = 0; i < words->count; i++) {
        double by_day = 0;
        double by_month = 0;
        if (parse_date(words_text(words, i), DATES_AUTO, &by_day)) continue;
        const bool day_first = parse_date(words_text(words, i), DATES_DAY_FIRST, &by_day);
        const bool month_first = parse_date(words_text(words, i), DATES_MONTH_FIRST, &by_month);
        if (day_first != month_first) {
            *order = day_first ? DATES_DAY_FIRST : DATES_MONTH_FIRST;
            return STATUS_OK;
        }
        if (day_first && unclear < 0) unclear = i;
    }
    if (unclear < 0) return STATUS_OK;
    return fail(STATUS_DATA,
                "%s:%ld: '%s' in column %s may start with the day or the month; say which with "
                "--date-order dmy or --date-order mdy",
                place.table->name, (long)words->word[unclear].line, words_text(words, unclear),
                name);
}

static Status refuse_stray(Place place, const Column *column, int32_t word) {
    const Words *words = &place.table->text[place.index].words;
    const char *text = words_text(words, word);
    const bool date = column->type == COLUMN_DATE;
    double value = 0;
    const char *hint = "";
    if (date &&
        (parse_date(text, DATES_DAY_FIRST, &value) || parse_date(text, DATES_MONTH_FIRST, &value)))
        hint = "check --date-order, ";
    if (!date && (parse_number(text, '.', &value) || parse_number(text, ',', &value)))
        hint = "check --decimal, ";
    return fail(STATUS_DATA,
                "%s:%ld: '%.60s' in column %s is not a %s; %scorrect the cell, list it under "
                "--missing, or train with the column under --category or --ignore",
                place.table->name, (long)words->word[word].line, text, column->name,
                date ? "date" : "finite number", hint);
}

static Status read_words(Lookup *lookup, const Column *column, const Words *words,
                         DateOrder order) {
    const bool date = column->type == COLUMN_DATE;
    if (!order) order = column->dates;
    if (date && !order) TRY(find_date_order(lookup->place, column->name, &order));
    for (int32_t i = 0; i < words->count; i++) {
        const char *text = words_text(words, i);
        if (date && parse_date(text, order, &lookup->words[i + 1])) continue;
        if (!spells_no_number(text)) return refuse_stray(lookup->place, column, i);
        lookup->words[i + 1] = NAN;
    }
    return STATUS_OK;
}

/* An array has no other way to give a date, but in text a number may count from any day. */
static Status refuse_numbers(Place place, const char *name) {
    for (int32_t row = 0; row < place.table->rows; row++) {
        const double cell = table_cell(place.table, row, place.index);
        if (!isnan(cell))
            return fail(STATUS_DATA, "%s: %s in column %s is not a date such as 2024-01-31",
                        place.table->name, number_text(cell).chars, name);
    }
    return STATUS_OK;
}

Status lookup_open(Lookup *lookup, const Dataset *dataset, Place place, const Column *column) {
    *lookup = (Lookup){.place = place};
    const Words *words = place.table->text ? &place.table->text[place.index].words : NULL;
    if (words) {
        TRY(NEW(lookup->words, (size_t)words->count + 1));
        lookup->words[0] = NAN;
    }
    if (column->type == COLUMN_CATEGORY) return index_categories(lookup, column, words);
    if (!words) return STATUS_OK;
    if (column->type == COLUMN_DATE) TRY(refuse_numbers(place, column->name));
    return read_words(lookup, column, words, dataset->dates);
}

void lookup_free(Lookup *lookup) {
    free(lookup->words);
    free(lookup->numbers);
    *lookup = (Lookup){0};
}
