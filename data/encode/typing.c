#include "data/encode/typing.h"

#include <float.h>

#include "base/grow.h"
#include "data/read/dates.h"
#include "data/read/spelled.h"

enum {
    DATE_SAMPLE = 200, /* words */
    FEW_VALUES = 20,   /* so many different numbers, beside words, still make a category */
    MIN_ID_ROWS = 10,  /* in fewer rows, all-different values are no evidence */
    MIN_SHUFFLED_ID_ROWS = 50,
};

Status profile_table(Profile **profiles, const Table *table) {
    TRY(NEW(*profiles, table->columns));
    Ranges ranges;
    TRY(find_ranges(&ranges, table, (Subset){NULL, table->rows}));
    for (int i = 0; i < table->columns; i++)
        (*profiles)[i] =
            (Profile){table->rows - table->text[i].non_numbers, ranges.low[i], ranges.high[i]};
    free(ranges.low);
    return STATUS_OK;
}

bool has_fractions(Place place) {
    for (int32_t row = 0; row < place.table->rows; row++) {
        const double cell = table_cell(place.table, row, place.index);
        if (cell > floor(cell)) return true;
    }
    return false;
}

bool is_id_name(const char *name) {
    static const char *const NAMES[] = {"index",   "rownames",  "userid", "customerid", "clientid",
                                        "orderid", "productid", "itemid", "patientid"};
    for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++)
        if (strcasecmp_l(name, NAMES[i], c_locale()) == 0) return true;
    for (const char *at = name; *at; at++) {
        if (strncasecmp_l(at, "id", 2, c_locale()) != 0 || !strchr("_ .-", at[2])) continue;
        if (at == name || strchr("_ .-", at[-1]) || (*at == 'I' && at[-1] >= 'a' && at[-1] <= 'z'))
            return true;
    }
    return strncmp(name, "Unnamed: ", 9) == 0;
}

/* pandas and R write their row labels in a first column with no name. The reader names that column
 * 1, or 1.1 if the header has a 1 of its own. */
static bool is_nameless_index(Place place, const char *name) {
    const Words *names = &place.table->names;
    if (names->count < 2 || place.index > 0 || place.table->rows < MIN_ID_ROWS) return false;
    return strcmp(name, "1.1") == 0 ||
           (strcmp(name, "1") == 0 && strcmp(words_text(names, 1), "2") != 0);
}

/* Finds row numbers and IDs. Whole numbers that nearly fill their range and never repeat are no
 * measurement, unless they are years. */
static Status judge_numbers(ColumnGuess *guess, Place place, const char *name,
                            const Profile *profile) {
    const int32_t rows = profile->numbers;
    const double span = profile->high - profile->low + 1;
    const bool years = profile->low >= 1500 && profile->high <= 2200;
    const bool counts =
        !years && ((span == rows && profile->low <= 1 && rows >= MIN_ID_ROWS) ||
                   (span >= rows && span <= 2.0 * rows && rows >= MIN_SHUFFLED_ID_ROWS));
    const bool named = is_nameless_index(place, name) || is_id_name(name);
    if (!(counts || named) || has_fractions(place)) return STATUS_OK;
    Distinct *distinct = NULL;
    int32_t count = 0;
    const Status status =
        find_distinct(&distinct, &count, place, (Subset){NULL, place.table->rows});
    free(distinct);
    if (named && count > rows / 2 + 1) guess->unusable = "an ID";
    if (counts && count >= rows) guess->unusable = "a row number";
    return status;
}

/* A number format pads to one width, so a column with both 042 and 0042 holds codes. So does one
 * that pads more digits than a double can tell apart. */
static Status find_padded_codes(bool *found, const Text *kept) {
    enum { MOST_COMPARED = 1 << 16 };
    Words values = {0}; /* without the zeros; a word's `line` is its width with them */
    Status status = STATUS_OK;
    for (size_t at = 0; at < kept->length && values.count < MOST_COMPARED && !*found && !status;) {
        const char *text = kept->chars + at;
        const size_t width = strlen(text);
        const size_t zeros = strspn(text, "0");
        at += width + 1;
        if (zeros == 0 || strspn(text, "0123456789") < width) continue;
        int32_t word = 0;
        status = words_add(&values, text + zeros, width - zeros, (int64_t)width, &word);
        *found = !status && (values.word[word].line != (int64_t)width || width - zeros > DBL_DIG);
    }
    words_free(&values);
    return status;
}

typedef struct {
    int32_t cells, kinds; /* without the spellings of a missing number */
    int32_t first;
    bool dates, numeric; /* most of the kinds are dates, or start like numbers */
} WordCount;

static WordCount count_words(const Words *words) {
    WordCount count = {.first = -1};
    int dates = 0;
    int numeric = 0;
    for (int32_t i = 0; i < words->count; i++) {
        const char *text = words_text(words, i);
        if (spells_no_number(text)) continue;
        count.cells += words->word[i].uses;
        if (count.kinds++ == 0) count.first = i;
        if (count.kinds > DATE_SAMPLE) continue;
        dates += spells_date(text);
        numeric += scan_number(text, '.', &(double){0}) != NULL;
    }
    const int sampled = count.kinds < DATE_SAMPLE ? count.kinds : DATE_SAMPLE;
    count.dates = dates > 0 && 2 * dates >= sampled;
    count.numeric = 2 * numeric > sampled;
    return count;
}

/* So few cells of another kind are mistakes. The column keeps its type, and lookup_open refuses the
 * first of them with its line. */
static bool are_strays(int64_t cells, int64_t filled) {
    return cells < filled && (cells <= 1 || 20 * cells <= filled);
}

bool holds_times(Place place) {
    const ColumnText *text = &place.table->text[place.index];
    int64_t filled = place.table->rows - text->gaps;
    int64_t others = place.table->rows - text->non_numbers;
    for (int32_t i = 0; i < text->words.count && are_strays(others, filled); i++) {
        const char *word = words_text(&text->words, i);
        if (parse_time_of_day(word, &(double){0})) continue;
        if (spells_no_number(word))
            filled -= text->words.word[i].uses;
        else
            others += text->words.word[i].uses;
    }
    return are_strays(others, filled);
}

Status judge_column(ColumnGuess *guess, Place place, const char *name, const Profile *profile) {
    *guess = (ColumnGuess){COLUMN_NUMBER, .odd_word = -1};
    const Words *all = &place.table->text[place.index].words;
    const WordCount words = count_words(all);
    const int64_t filled = (int64_t)words.cells + profile->numbers;
    if (filled == 0 && all->count == 0) guess->unusable = "empty";
    if (filled == 0 && all->count > 0) guess->type = COLUMN_CATEGORY;
    if (filled == 0) return STATUS_OK;
    if (words.cells == 0) {
        guess->codes = spells_twin_labels(place.table, place.index);
        TRY(find_padded_codes(&guess->codes, &place.table->text[place.index].kept));
        if (guess->codes) guess->type = COLUMN_CATEGORY;
        return judge_numbers(guess, place, name, profile);
    }
    if (words.dates && words.cells > profile->numbers) {
        guess->type = COLUMN_DATE;
        return STATUS_OK;
    }
    if (are_strays(words.cells, filled)) return STATUS_OK;
    if (holds_times(place)) {
        guess->type = COLUMN_TIME;
        return STATUS_OK;
    }
    Distinct *distinct = NULL;
    int32_t kinds = all->count;
    Status status = STATUS_OK;
    if (profile->numbers > 0)
        status = find_distinct(&distinct, &kinds, place, (Subset){NULL, place.table->rows});
    free(distinct);
    if (kinds - all->count > FEW_VALUES && words.kinds <= 3) return status;
    guess->type = COLUMN_CATEGORY;
    if (kinds >= MIN_ID_ROWS && 2 * (int64_t)kinds > filled + 2)
        guess->unusable = "an ID or free text";
    if (profile->numbers > 0 || words.numeric) guess->odd_word = words.first;
    return status;
}

/* Whether the last cell is the sum of the others. Unless the row is `labelled` as totals, that
 * could be chance, so it counts only for several values of which none is negative. */
static bool ends_in_its_sum(const Table *table, int column, bool labelled) {
    enum { LEAST_TERMS = 5 };
    const double last = table_cell(table, table->rows - 1, column);
    double sum = 0;
    int32_t terms = 0;
    for (int32_t row = 0; row < table->rows - 1 && (labelled || sum < 2 * last); row++) {
        const double cell = table_cell(table, row, column);
        if (!labelled && cell < 0) return false;
        if (!isnan(cell)) sum += cell;
        terms += cell > 0;
    }
    return fabs(sum - last) < 1e-3 * fabs(last) && (labelled || terms >= LEAST_TERMS);
}

/* The line of a word such as "Total" that only the last row has, or 0. */
static int64_t total_label_line(const Table *table) {
    for (int column = 0; column < table->columns; column++) {
        const double cell = table_cell(table, table->rows - 1, column);
        const int32_t word = isnan(cell) ? word_of_cell(cell) : -1;
        const Words *words = &table->text[column].words;
        if (word < 0 || words->word[word].uses > 1) continue;
        const char *text = words_text(words, word);
        if (strcasestr(text, "total") || strcasestr(text, "gesamt") ||
            strcasecmp_l(text, "sum", c_locale()) == 0 ||
            strcasecmp_l(text, "summe", c_locale()) == 0)
            return words->word[word].line;
    }
    return 0;
}

Status refuse_totals(const Table *table) {
    if (!table->text || table->rows < 3) return STATUS_OK;
    const int64_t line = total_label_line(table);
    int sums = 0;
    for (int column = 0; column < table->columns; column++)
        sums += ends_in_its_sum(table, column, line > 0);
    if (line && sums)
        return fail(STATUS_DATA, "%s:%ld: this row holds totals, not data; remove it", table->name,
                    (long)line);
    if (sums < 2 || 4 * sums < table->columns) return STATUS_OK;
    return fail(STATUS_DATA, "%s: the last row holds totals, not data; remove it", table->name);
}
