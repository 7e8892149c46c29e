#include "data/encode/tally.h"

#include "base/grow.h"

enum { MAX_FEATURE_NOTES = 20 };

static Status add_misfits(Misfits *misfits, double value, int64_t cells, const char *text) {
    if (isnan(value)) misfits->missing += cells;
    if (!text || value != UNSEEN) return STATUS_OK;
    misfits->unseen += cells;
    return misfits->example ? STATUS_OK : copy_string(&misfits->example, text);
}

static Status count_misfits(Misfits *misfits, const Lookup *lookup) {
    const Table *table = lookup->place.table;
    const ColumnText *text = table->text ? &table->text[lookup->place.index] : NULL;
    if (text) TRY(add_misfits(misfits, lookup->words[0], text->gaps, NULL));
    for (int32_t i = 0; text && i < text->words.count; i++)
        TRY(add_misfits(misfits, lookup->words[i + 1], text->words.word[i].uses,
                        lookup->numbers ? words_text(&text->words, i) : NULL));
    if (!lookup->numbers || (text && text->non_numbers == table->rows)) return STATUS_OK;
    for (int32_t row = 0; row < table->rows; row++) {
        const double cell = table_cell(table, row, lookup->place.index);
        if (!isnan(cell) && lookup_category(lookup, cell) == UNSEEN)
            TRY(add_misfits(misfits, UNSEEN, 1, misfits->example ? "" : number_text(cell).chars));
    }
    return STATUS_OK;
}

Status tally_inputs(Tally *tally, const Encoding *encoding, const Table *table,
                    const Lookup *lookups) {
    if (!tally->file) TRY(copy_string(&tally->file, table->name));
    if (!tally->feature) TRY(NEW(tally->feature, encoding->features));
    tally->by_position = encoding->named && table->text && table->names.count == 0;
    for (int i = 0; i < encoding->features; i++)
        TRY(count_misfits(&tally->feature[i], &lookups[i]));
    return extent_count_far(&tally->far, encoding, table, lookups);
}

void tally_merge(Tally *tally, Tally *later, const Encoding *encoding) {
    if (!tally->feature) {
        *tally = *later;
        *later = (Tally){0};
        return;
    }
    if (tally->far.rows)
        tally->far.rows += later->far.rows;
    else
        tally->far = later->far;
    for (int i = 0; i < encoding->features; i++) {
        Misfits *sum = &tally->feature[i], *more = &later->feature[i];
        sum->missing += more->missing;
        sum->unseen += more->unseen;
        if (sum->example) continue;
        sum->example = more->example;
        more->example = NULL;
    }
}

static const char *plural(int64_t count) { return count == 1 ? "" : "s"; }

static void report_far(const Tally *tally, const Column *column, Text *notes) {
    text_add(notes, "%s: %ld row%s far outside the training range, as in column %s", tally->file,
             (long)tally->far.rows, tally->far.rows == 1 ? " lies" : "s lie", column->name);
    if (column->type == COLUMN_NUMBER)
        text_add(notes, ", which has %.6g and ran from %.6g to %.6g", tally->far.value,
                 column->extent.low, column->extent.high);
    text_add(notes, "\n");
}

static void tally_report(const Tally *tally, const Encoding *encoding, Text *notes) {
    if (tally->by_position)
        text_add(notes, "%s has no header, so its columns were matched by position\n", tally->file);
    if (tally->no_weights)
        text_add(notes, "%s has no column %s, so its rows count alike\n", tally->file,
                 encoding->weight->name);
    if (tally->no_target)
        text_add(notes, "%s: left out %ld row%s with a missing target\n", tally->file,
                 (long)tally->no_target, plural(tally->no_target));
    if (tally->unknown_indices)
        text_add(notes, "%s: ignored %ld value%s at indices that the model does not have\n",
                 tally->file, (long)tally->unknown_indices, plural(tally->unknown_indices));
    if (tally->far.rows) report_far(tally, &encoding->feature[tally->far.feature], notes);
    int64_t missing = 0;
    for (int i = 0, lines = 0; i < encoding->features; i++) {
        const int64_t unseen = tally->feature[i].unseen;
        missing += tally->feature[i].missing;
        if (unseen && lines++ < MAX_FEATURE_NOTES)
            text_add(notes,
                     "%s: column %s has %ld cell%s of an unseen or rare category, such as "
                     "'%.60s'\n",
                     tally->file, encoding->feature[i].name, (long)unseen, plural(unseen),
                     tally->feature[i].example);
    }
    if (missing)
        text_add(notes, "%s: filled %ld missing cell%s\n", tally->file, (long)missing,
                 plural(missing));
}

Status tally_finish(Tally *tally, const Encoding *encoding, Status status, Text *notes) {
    if (!status && notes && tally->feature) tally_report(tally, encoding, notes);
    for (int i = 0; tally->feature && i < encoding->features; i++) free(tally->feature[i].example);
    free(tally->feature);
    free(tally->file);
    return status;
}
