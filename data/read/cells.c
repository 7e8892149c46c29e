#include "data/read/cells.h"

#include "base/grow.h"

Status cell_reader_open(CellReader *reader, const Dialect *dialect, const Schema *model) {
    if (model) TRY(words_add_list(&reader->missing, model->missing));
    TRY(words_add_list(&reader->missing, dialect->missing));
    TRY(words_add_list(&reader->not_missing, dialect->not_missing));
    TRY(NEW(reader->codes, reader->missing.count + 1));
    for (int32_t i = 0; i < reader->missing.count; i++)
        reader->code_count +=
            parse_number(words_text(&reader->missing, i), '.', &reader->codes[reader->code_count]);
    return STATUS_OK;
}

void cell_reader_free(CellReader *reader) {
    words_free(&reader->missing);
    words_free(&reader->not_missing);
    free(reader->codes);
}

Status keep_text(Text *kept, const char *text, size_t length) {
    TRY(GROW(kept->chars, kept->capacity, kept->length + length + 1));
    memcpy(kept->chars + kept->length, text, length);
    kept->length += length;
    kept->chars[kept->length++] = 0;
    return STATUS_OK;
}

static bool is_listed_missing(const CellReader *reader, const char *text) {
    double value = 0;
    return words_find(&reader->missing, text) >= 0 ||
           (reader->code_count && parse_number(text, reader->decimal->mark, &value) &&
            is_missing_code(reader, value));
}

/* A cell that is not among its column's words yet. Sets `word` if it becomes one. */
static Status read_new_text(double *value, CellForm *form, int32_t *word, const CellReader *reader,
                            Table *table, int index, SplitCell cell, int64_t line) {
    ColumnText *column = &table->text[index];
    DecimalGuess *guess = reader->decimal;
    if (!guess->settled)
        TRY(decimal_observe(guess, cell.text, reader->used[index], table->name, line));
    if (is_listed_missing(reader, cell.text)) return STATUS_OK;
    if (strlen(cell.text) < cell.length) return check_text(cell, table->name, line);
    if (parse_number_form(cell.text, guess->mark, value, form))
        return *form == FORM_KEPT ? keep_text(&column->kept, cell.text, cell.length) : STATUS_OK;
    *value = NAN;
    *form = FORM_NONE;
    if (spells_missing(cell.text)) {
        const bool meant = cell.quoted || words_find(&reader->not_missing, cell.text) >= 0;
        *form = meant ? FORM_QUOTED_MARKER : FORM_BARE_MARKER;
        return keep_text(&column->kept, cell.text, cell.length);
    }
    TRY(check_text(cell, table->name, line));
    return words_add(&column->words, cell.text, cell.length, line, word);
}

Status cell_read(double *value, CellForm *form, const CellReader *reader, Table *table, int column,
                 SplitCell cell, int64_t line) {
    ColumnText *text = &table->text[column];
    if (cell_read_known(value, form, text, cell.text, cell.length)) return STATUS_OK;
    *value = NAN;
    *form = FORM_NONE;
    int32_t word = -1;
    if (cell.length > 0) TRY(read_new_text(value, form, &word, reader, table, column, cell, line));
    if (!isnan(*value)) return STATUS_OK;
    *value = cell_of_word(word);
    text->gaps += word < 0;
    text->non_numbers++;
    return STATUS_OK;
}
