#include <float.h>

#include "base/grow.h"
#include "data/encode/learn.h"
#include "data/read/spelling.h"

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

static int compare_names(const void *left, const void *right) {
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static bool is_long_code(const char *text) {
    return *text != '0' && strspn(text, "0123456789") > DBL_DIG;
}

/* Numbers keep the file's spelling where theirs would differ, as for 007. */
static Status respell(Column *column, const Words *spellings, const Distinct *numbers,
                      int32_t count) {
    for (int32_t i = spellings->count - 1; i >= 0; i--) {
        double number = 0;
        if (!parse_number(words_text(spellings, i), '.', &number)) continue;
        const Distinct *found =
            bsearch(&number, numbers, (size_t)count, sizeof *numbers, compare_doubles);
        if (!found) continue;
        const char *earlier = column->categories[found - numbers];
        if (is_long_code(earlier) && is_long_code(words_text(spellings, i)) &&
            strcmp(earlier, words_text(spellings, i)) != 0 &&
            strcmp(earlier, number_text(number).chars) != 0)
            return fail(STATUS_DATA,
                        "%s and %s in column %s are too long to tell apart as numbers; put a "
                        "letter before each code",
                        words_text(spellings, i), earlier, column->name);
        free(column->categories[found - numbers]);
        TRY(copy_string(&column->categories[found - numbers], words_text(spellings, i)));
    }
    return STATUS_OK;
}

Status name_categories(Column *column, Place place, const Distinct *distinct, int32_t count) {
    const ColumnText *text = place.table->text ? &place.table->text[place.index] : NULL;
    TRY(NEW(column->categories, count));
    column->code.categories = count;
    int32_t numbers = 0;
    for (int32_t i = 0; i < count; i++) {
        const double cell = distinct[i].cell;
        if (!isnan(cell) || !text) {
            TRY(copy_string(&column->categories[numbers++], number_text(cell).chars));
            continue;
        }
        const int32_t word = word_of_cell(cell);
        TRY(copy_string(&column->categories[i], word < 0 ? "" : words_text(&text->words, word)));
    }
    if (text) TRY(respell(column, &text->spellings, distinct, numbers));
    if (numbers < count)
        qsort((void *)column->categories, (size_t)count, sizeof *column->categories, compare_names);
    return STATUS_OK;
}
