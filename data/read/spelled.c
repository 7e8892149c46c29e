#include "data/read/spelled.h"

#include "base/grow.h"
#include "data/read/spelling.h"

bool needs_spelling(const Table *table, int column) {
    if (!table->text) return false;
    const ColumnText *text = &table->text[column];
    return text->non_numbers < table->rows || text->kept.length > 0;
}

static CellForm form_at(const Table *table, int32_t row, int column) {
    return table->forms[(size_t)row * table->columns + column];
}

/* Returns the cell's kept text, or NULL if it has none. Call it for each row in turn. */
static const char *next_kept(const char **cursor, CellForm form) {
    if (form < FORM_KEPT) return NULL;
    const char *text = *cursor;
    *cursor += strlen(text) + 1;
    return text;
}

/* The words keep their numbers, so their cells can be copied. */
static Status start_column(Table *spelled, const Table *table, int column) {
    *spelled = (Table){.rows = table->rows, .columns = 1, .type = CELL_F64};
    spelled->decimal = table->decimal;
    TRY(copy_string(&spelled->name, table->name));
    TRY(NEW(spelled->text, 1));
    spelled->text->non_numbers = table->rows;
    const Words *words = &table->text[column].words;
    for (int32_t i = 0; i < words->count; i++) {
        const char *text = words_text(words, i);
        TRY(words_add(&spelled->text->words, text, strlen(text), words->word[i].line, NULL));
        spelled->text->words.word[i].uses = words->word[i].uses;
    }
    return STATUS_OK;
}

Status spell_column(Table *spelled, const Table *table, int column, Markers markers) {
    TRY(start_column(spelled, table, column));
    double *cells = NULL;
    TRY(NEW(cells, table->rows));
    table_take_cells(spelled, cells);
    /* The last number met under each hash. Labels recur, so few have to be spelled and looked up.
     */
    enum { SLOTS = 1021 };
    struct {
        double number;
        int32_t word;
        CellForm form;
    } recent[SLOTS] = {0};
    Words *words = &spelled->text->words;
    const char *cursor = table->text[column].kept.chars;
    for (int32_t row = 0; row < table->rows; row++) {
        const double cell = table_cell(table, row, column);
        const CellForm form = form_at(table, row, column);
        const char *text = next_kept(&cursor, form);
        if ((form == FORM_BARE_MARKER && markers != MARKERS_ALL) ||
            (form == FORM_QUOTED_MARKER && markers == MARKERS_NONE))
            text = NULL;
        int32_t word = isnan(cell) ? word_of_cell(cell) : -1;
        if (text) {
            TRY(words_add(words, text, strlen(text), 0, &word));
        } else if (!isnan(cell)) {
            uint64_t bits = 0;
            memcpy(&bits, &cell, sizeof bits);
            const size_t slot = (bits + form) % SLOTS;
            if (recent[slot].form == form && recent[slot].number == cell) {
                words->word[recent[slot].word].uses++;
            } else {
                const NumberText number = spell_number(cell, form, table->decimal);
                TRY(words_add(words, number.chars, strlen(number.chars), 0, &recent[slot].word));
                recent[slot].number = cell;
                recent[slot].form = form;
            }
            word = recent[slot].word;
        }
        spelled->text->gaps += word < 0;
        cells[row] = cell_of_word(word);
    }
    return STATUS_OK;
}

Status find_marker_clash(bool *clash, const Table *table, int column) {
    Words seen[2] = {0}; /* quoted, then bare */
    Status status = STATUS_OK;
    const char *cursor = table->text[column].kept.chars;
    *clash = false;
    for (int32_t row = 0; cursor && row < table->rows && !status && !*clash; row++) {
        const CellForm form = form_at(table, row, column);
        const char *text = next_kept(&cursor, form);
        if (!text || form == FORM_KEPT) continue;
        const bool bare = form == FORM_BARE_MARKER;
        *clash = words_find(&seen[!bare], text) >= 0;
        status = words_add(&seen[bare], text, strlen(text), 0, NULL);
    }
    words_free(&seen[0]);
    words_free(&seen[1]);
    return status;
}

/* One way in which a column writes one number. */
typedef struct {
    double value;
    const char *text; /* only for FORM_KEPT */
    int uses;
    CellForm form;
} Spelling;

enum { MOST_SPELLINGS = 40 };

/* Counts the spellings of plain numbers and strings of digits, in blocks of rows from all over the
 * column. Returns how many there are, or 0 if they are too many for labels. */
static int tally_spellings(Spelling *spellings, const Table *table, int column) {
    enum { BLOCK_ROWS = 32, BLOCKS = 64 };
    const int64_t period = BLOCK_ROWS * (int64_t)(table->rows / (BLOCK_ROWS * BLOCKS) + 1);
    const char *cursor = table->text[column].kept.chars;
    int count = 0;
    for (int64_t row = 0; row < table->rows; row++) {
        /* Kept texts can only be reached by passing every row. */
        if (!cursor && row % period == BLOCK_ROWS) row += period - BLOCK_ROWS;
        if (row >= table->rows) break;
        const CellForm form = form_at(table, (int32_t)row, column);
        const char *text = cursor ? next_kept(&cursor, form) : NULL;
        if (form == FORM_NONE || row % period >= BLOCK_ROWS ||
            (text && text[strspn(text, "0123456789")]))
            continue;
        const double value = table_cell(table, (int32_t)row, column);
        Spelling *at = spellings;
        while (at < spellings + count &&
               (at->value != value || at->form != form || (text && strcmp(at->text, text) != 0)))
            at++;
        if (at == spellings + MOST_SPELLINGS || form == FORM_FLOAT) return 0;
        if (at == spellings + count) spellings[count++] = (Spelling){value, text, 0, form};
        at->uses++;
    }
    return count;
}

/* Whether the first spelling is the plainer of two for one value, and neither is a slip. A whole
 * number's fraction, as in 9 and 9.0, is no spelling of its own. */
static bool are_twins(const Spelling *plain, const Spelling *other) {
    enum { SLIP = 10 };
    const bool whole = !(plain->form & FORM_PLACES);
    return plain != other && plain->value == other->value && plain->form <= other->form &&
           (!whole || other->text || !(other->form & FORM_PLACES)) && plain->uses > 1 &&
           other->uses > 1 && plain->uses < SLIP * other->uses && other->uses < SLIP * plain->uses;
}

static bool has_one_spelling(const Spelling *spellings, int count, double value) {
    int found = 0;
    for (int i = 0; i < count; i++) found += spellings[i].value == value;
    return found == 1;
}

bool spells_twin_labels(const Table *table, int column) {
    if (table->text[column].categorical) return true;
    Spelling spellings[MOST_SPELLINGS];
    const int count = tally_spellings(spellings, table, column);
    for (const Spelling *plain = spellings; plain < spellings + count; plain++) {
        bool twinned = false;
        for (int i = 0; i < count; i++) twinned |= are_twins(plain, &spellings[i]);
        if (twinned && (count == 2 || plain->text)) return true;
        /* Rows joined from two number formats would spell every such number in both ways. */
        for (int i = 0; twinned && i < count; i++)
            if (spellings[i].form <= plain->form && spellings[i].uses > 1 &&
                has_one_spelling(spellings, count, spellings[i].value))
                return true;
    }
    return false;
}
