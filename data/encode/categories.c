/* Finds a column's different values, and names its categories after them. */
#include "base/grow.h"
#include "data/encode/learn.h"
#include "data/read/spelled.h"

static Status list_distinct(Distinct **distinct, int32_t *count, double *numbers, int32_t *uses,
                            int32_t words, Place place, Subset subset) {
    size_t held = 0;
    for (int32_t i = 0; i < subset.count; i++) {
        const double cell = table_cell(place.table, subset_row(subset, i), place.index);
        if (isnan(cell))
            uses[word_of_cell(cell) + 1]++;
        else
            numbers[held++] = cell + 0.0; /* which turns -0 into 0 */
    }
    qsort(numbers, held, sizeof *numbers, compare_doubles);
    size_t room = 0;
    for (size_t i = 0; i < held; i++) {
        if (i == 0 || numbers[i] != numbers[i - 1]) {
            TRY(GROW(*distinct, room, *count + 1));
            (*distinct)[(*count)++] = (Distinct){numbers[i], 0};
        }
        (*distinct)[*count - 1].uses++;
    }
    for (int32_t word = -1; word < words; word++) {
        if (uses[word + 1] == 0) continue;
        TRY(GROW(*distinct, room, *count + 1));
        (*distinct)[(*count)++] = (Distinct){cell_of_word(word), uses[word + 1]};
    }
    return STATUS_OK;
}

Status find_distinct(Distinct **distinct, int32_t *count, Place place, Subset subset) {
    const int32_t words = place.table->text ? place.table->text[place.index].words.count : 0;
    double *numbers = NULL;
    int32_t *uses = NULL;
    *distinct = NULL;
    *count = 0;
    Status status = NEW(numbers, subset.count);
    if (!status) status = NEW(uses, (size_t)words + 1);
    if (!status) status = list_distinct(distinct, count, numbers, uses, words, place, subset);
    free(numbers);
    free(uses);
    return status;
}

/* Among nothing but whole numbers, 9.0 beside 9 is the work of a program that prints floats, and no
 * label of its own. This turns such cells of a spelled column into the shorter word. */
static Status join_whole_numbers(Table *spelled) {
    const Words *words = &spelled->text->words;
    int32_t *shorter = NULL;
    TRY(NEW(shorter, words->count));
    bool all_whole = true;
    bool any_joined = false;
    for (int32_t i = 0; i < words->count && all_whole; i++) {
        const char *text = words_text(words, i);
        double value = 0;
        all_whole = spells_no_number(text) ||
                    (parse_number(text, spelled->decimal, &value) && value == floor(value));
        shorter[i] = spells_whole_number(text, spelled->decimal, &value)
                         ? words_find(words, number_text(value).chars)
                         : -1;
        any_joined |= shorter[i] >= 0 && shorter[i] != i;
    }
    double *cells = spelled->owned;
    for (int32_t row = 0; all_whole && any_joined && row < spelled->rows; row++) {
        const int32_t word = word_of_cell(cells[row]);
        if (word >= 0 && shorter[word] >= 0) cells[row] = cell_of_word(shorter[word]);
    }
    free(shorter);
    return STATUS_OK;
}

Status find_categories(Candidates *found, Column *column, Place place, Subset subset) {
    *found = (Candidates){.place = place};
    const Table *table = place.table;
    bool clash = false;
    if (needs_spelling(table, place.index)) {
        /* Among numbers alone, even a quoted NA is a missing cell. */
        const ColumnText *text = &table->text[place.index];
        const bool numbers = text->words.count == 0 && text->non_numbers < table->rows;
        TRY(spell_column(&found->spelled, table, place.index,
                         numbers ? MARKERS_NONE : MARKERS_QUOTED));
        TRY(join_whole_numbers(&found->spelled));
        TRY(find_marker_clash(&clash, table, place.index));
        found->place = (Place){&found->spelled, 0};
    }
    if (table->text) column->match = clash ? MATCH_QUOTED : MATCH_TEXT;
    return find_distinct(&found->distinct, &found->count, found->place, subset);
}

void candidates_free(Candidates *found) {
    table_free(&found->spelled);
    free(found->distinct);
}

typedef struct {
    double number; /* 0 in every entry unless all the names are numbers */
    char *name;
} SortedName;

static int compare_names(const void *left, const void *right) {
    const int by_number = compare_doubles(left, right);
    return by_number ? by_number
                     : strcmp(((const SortedName *)left)->name, ((const SortedName *)right)->name);
}

static Status sort_names(char **names, int32_t count, char decimal) {
    SortedName *sorted = NULL;
    TRY(NEW(sorted, count));
    bool numbers = true;
    for (int32_t i = 0; i < count; i++) {
        sorted[i].name = names[i];
        numbers = numbers && parse_number(names[i], decimal, &sorted[i].number);
    }
    for (int32_t i = 0; i < count && !numbers; i++) sorted[i].number = 0;
    qsort(sorted, (size_t)count, sizeof *sorted, compare_names);
    for (int32_t i = 0; i < count; i++) names[i] = sorted[i].name;
    free(sorted);
    return STATUS_OK;
}

Status name_categories(Column *column, const Candidates *found) {
    TRY(NEW(column->categories, found->count));
    column->code.categories = found->count;
    for (int32_t i = 0; i < found->count; i++) {
        NumberText buffer;
        TRY(copy_string(&column->categories[i],
                        place_cell_text(found->place, found->distinct[i].cell, &buffer)));
    }
    /* An array's numbers are in order already. */
    const Table *table = found->place.table;
    return table->text ? sort_names(column->categories, found->count, table->decimal) : STATUS_OK;
}
