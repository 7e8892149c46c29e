#include "data/encode/slips.h"

#include "base/grow.h"
#include "data/encode/typing.h"

/* Categories that differ only in case are nearly always a mistake, but only the user can tell. */
static void note_twins(const Column *column, Text *notes) {
    enum { MOST_COMPARED = 512 };
    for (int i = 1; i < column->code.categories && i < MOST_COMPARED; i++) {
        for (int k = 0; k < i; k++) {
            if (strcasecmp_l(column->categories[k], column->categories[i], c_locale())) continue;
            text_add(notes, "column %s has both '%.60s' and '%.60s', which are kept apart\n",
                     column->name, column->categories[k], column->categories[i]);
            return;
        }
    }
}

/* A spelling that occurs once among common ones is likely a typo, or hides an invisible character.
 */
static void note_loner(const Dataset *dataset, const Column *column, Text *notes) {
    enum { COMMON_USES = 10 };
    const Place place = dataset_place(dataset, column->position);
    if (!place.table->text || column->type != COLUMN_CATEGORY) return;
    const Words *words = &place.table->text[place.index].words;
    int32_t loner = -1;
    for (int32_t i = 0; i < words->count; i++) {
        if (words->word[i].uses >= COMMON_USES) continue;
        if (words->word[i].uses > 1 || loner >= 0) return;
        loner = i;
    }
    if (loner >= 0 && words->count > 2)
        text_add(notes, "%s:%ld: '%.60s' occurs only here in column %s; check its spelling\n",
                 place.table->name, (long)words->word[loner].line, words_text(words, loner),
                 column->name);
}

void note_spellings(const Dataset *dataset, const Encoding *encoding, Text *notes) {
    for (int i = 0; i <= encoding->features; i++) {
        const Column *column = i < encoding->features ? &encoding->feature[i] : encoding->target;
        note_twins(column, notes);
        note_loner(dataset, column, notes);
    }
}

/* Under any other name, it takes many different words to look like one. */
static Status count_ids(int32_t *ids, Place place, const char *name) {
    enum { FEWEST_NAMED = 10, FEWEST_WORDS = 100 };
    const bool named = is_id_name(name);
    const Words *words = &place.table->text[place.index].words;
    *ids = 0;
    if (!named &&
        (words->count < FEWEST_WORDS || spells_date(words_text(words, 0)) || holds_times(place)))
        return STATUS_OK;
    Distinct *distinct = NULL;
    int32_t count = 0;
    const Status status =
        find_distinct(&distinct, &count, place, (Subset){NULL, place.table->rows});
    free(distinct);
    const int32_t filled = place.table->rows - place.table->text[place.index].gaps;
    if (count >= FEWEST_NAMED && count <= 0.9 * filled) *ids = count;
    return status;
}

Status note_recurring_id(const Dataset *dataset, const Encoding *encoding, Text *notes) {
    const Table *table = &dataset->main;
    int32_t most = 0;
    const char *found = NULL;
    for (int i = 0; notes && table->text && i < table->names.count; i++) {
        const char *name = words_text(&table->names, i);
        int32_t ids = 0;
        if (i != encoding->target->position) TRY(count_ids(&ids, (Place){table, i}, name));
        const bool as_likely = !found || is_id_name(name) == is_id_name(found);
        if (!ids || (as_likely ? ids <= most : is_id_name(found))) continue;
        most = ids;
        found = name;
    }
    if (found)
        text_add(notes,
                 "column %s has %d values that recur on both sides of the split; to score the "
                 "model on new ones, give --group %s\n",
                 found, most, found);
    return STATUS_OK;
}
