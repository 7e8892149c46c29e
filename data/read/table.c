#include "data/read/table.h"

#include <ctype.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/floats.h"
#include "base/grow.h"
#include "base/suggest.h"
#include "data/read/mapping.h"
#include "data/read/spelling.h"

#define WIDEN(Type, value_of)                                                                      \
    _Pragma("omp simd") for (int i = 0; i < count; i++) to[i] = value_of(((const Type *)from)[i])

WIDE static void widen(double *to, const void *from, CellType type, int count) {
    switch (type) {
    // NOLINTNEXTLINE(bugprone-branch-clone): the check does not look inside a pragma's loop
    case CELL_U8: WIDEN(uint8_t, (double)); break;
    case CELL_I8: WIDEN(int8_t, (double)); break;
    case CELL_U16: WIDEN(uint16_t, (double)); break;
    case CELL_I16: WIDEN(int16_t, (double)); break;
    case CELL_U32: WIDEN(uint32_t, (double)); break;
    case CELL_I32: WIDEN(int32_t, (double)); break;
    case CELL_U64: WIDEN(uint64_t, (double)); break;
    case CELL_I64: WIDEN(int64_t, (double)); break;
    case CELL_F16: WIDEN(uint16_t, half_value); break;
    case CELL_F32: WIDEN(float, (double)); break;
    case CELL_F64: memcpy(to, from, (size_t)count * sizeof *to); break;
    }
}

void cells_widen(double *to, const void *from, CellType type, int count) {
    widen(to, from, type, count);
}

static void read_sparse(const Table *table, int32_t row, int first, int count, double *cells) {
    memset(cells, 0, (size_t)count * sizeof *cells);
    const size_t end = table->row_ends[row];
    size_t at = table_row_start(table, row);
    for (size_t above = end; at < above;) {
        const size_t middle = at + (above - at) / 2;
        if (table->indices[middle] < first)
            at = middle + 1;
        else
            above = middle;
    }
    for (; at < end && table->indices[at] < first + count; at++)
        cells[table->indices[at] - first] = ((const double *)table->cells)[at];
}

void table_read(const Table *table, int32_t row, int first, int count, double *cells) {
    if (table->row_ends) {
        read_sparse(table, row, first, count, cells);
        return;
    }
    const size_t offset = ((size_t)row * table->columns + first) * cell_bytes(table->type);
    widen(cells, (const char *)table->cells + offset, table->type, count);
}

static int64_t line_from(const LineMark *mark, int32_t row) { return mark->line + row - mark->row; }

Status table_count_row(Table *table, int64_t line) {
    const size_t count = table->mark_count;
    if (!count || line_from(&table->marks[count - 1], table->rows) != line) {
        TRY(GROW(table->marks, table->mark_room, count + 1));
        table->marks[table->mark_count++] = (LineMark){table->rows, line};
    }
    table->rows++;
    return STATUS_OK;
}

NumberText table_where(const Table *table, int32_t row) {
    size_t after = table->mark_count;
    while (after && table->marks[after - 1].row > row) after--;
    NumberText where;
    (void)snprintf(
        where.chars, sizeof where.chars, after ? ":%ld" : ": row %ld",
        (long)(after ? line_from(&table->marks[after - 1], row) : table->rows_before + row + 1));
    return where;
}

/* Long names are cut short, so a match of folded names has to be confirmed. */
typedef struct {
    char chars[1024];
    size_t length;
} Folded;

static void fold(Folded *folded, const char *name) {
    const locale_t locale = c_locale();
    folded->length = strnlen(name, sizeof folded->chars - 1);
    for (size_t i = 0; i < folded->length; i++)
        folded->chars[i] = (char)tolower_l((unsigned char)name[i], locale);
    folded->chars[folded->length] = 0;
}

Status table_fold_names(Table *table) {
    for (int i = 0; i < table->names.count; i++) {
        Folded name;
        fold(&name, words_text(&table->names, i));
        TRY(words_add(&table->folded, name.chars, name.length, i, NULL));
    }
    return STATUS_OK;
}

/* The year is 0 unless the text is a date that no style bears on. */
static Date plain_date(const char *text) {
    Date date;
    const bool plain = parse_date(text, (DateStyle){0}, &date) && !date.short_year && !date.dotted;
    return plain ? date : (Date){0};
}

Status table_keep_dates(Table *table, int threads) {
    enum { MANY_WORDS = 1 << 14 };
    for (int i = 0; table->text && i < table->columns; i++) {
        ColumnText *column = &table->text[i];
        const Words *words = &column->words;
        if (words->count < MANY_WORDS || !plain_date(words_text(words, 0)).year) continue;
        TRY(NEW(column->dates, words->count));
#pragma omp parallel for num_threads(useful_threads(threads, words->count, MANY_WORDS))
        for (int32_t word = 0; word < words->count; word++)
            column->dates[word] = plain_date(words_text(words, word));
    }
    return STATUS_OK;
}

int table_find(const Table *table, const char *name, int likely) {
    const int exact = words_find(&table->names, name);
    if (exact >= 0) return exact;
    Folded folded;
    fold(&folded, name);
    const int32_t found = words_find(&table->folded, folded.chars);
    if (found < 0) return -1;
    const Word *word = &table->folded.word[found];
    const int column = word->uses == 1 ? (int)word->line : likely;
    const bool same = column < table->names.count &&
                      strcasecmp_l(words_text(&table->names, column), name, c_locale()) == 0;
    return same ? column : -1;
}

int table_find_given(const Table *table, const char *text, bool any_index) {
    const int named = table_find(table, text, 0);
    if (named >= 0 || text[strspn(text, "0123456789")] != 0) return named;
    const long index = strtol(text, NULL, 10) - !table->row_ends;
    if (any_index && table->row_ends) return index < MAX_COLUMNS ? (int)index : -1;
    return index >= table->first_column && index < table->columns ? (int)index : -1;
}

Status table_refuse_column(const Table *table, const char *flag, const char *text) {
    enum { MOST = 30 };
    Suggestion meant = {.typed = text};
    const bool number = !text[strspn(text, "0123456789")];
    for (int32_t i = 0; !number && i < table->names.count; i++)
        suggest(&meant, words_text(&table->names, i));
    if (meant.nearest)
        return fail(STATUS_USAGE, "%s: %s has no column '%s': did you mean %s?", flag, table->name,
                    text, meant.nearest);
    Text names = {0};
    if (table->names.count == 0) text_add(&names, "%s", table->text ? ", and no header" : "");
    for (int32_t i = 0; i < table->names.count && i <= MOST; i++)
        text_add(&names, "%s%.40s", i ? ", " : ": ",
                 i < MOST ? words_text(&table->names, i) : "...");
    error_set("%s: %s has no column '%s'; it has %d%s", flag, table->name, text,
              table->columns - table->first_column, names.failed ? "" : names.chars);
    text_free(&names);
    return STATUS_USAGE;
}

int useful_threads(int threads, size_t work, size_t least) {
    if (work < least) return 1;
    return threads < 1 ? omp_get_max_threads() : threads;
}

enum { CHECKED_RUN = 512 };

/* `first` counts the cells row after row. */
WIDE static bool all_in_range(const Table *table, size_t first, int count) {
    const char *from = (const char *)table->cells + first * cell_bytes(table->type);
    if (table->type == CELL_F32) return all_finite((const float *)from, (size_t)count);
    double cells[CHECKED_RUN];
    widen(cells, from, table->type, count);
    int64_t bad = 0;
#pragma omp simd reduction(| : bad)
    for (int i = 0; i < count; i++) bad |= fabs(cells[i]) <= MAX_MAGNITUDE ? 0 : -1;
    return !bad;
}

Status table_check_finite(const Table *table, int64_t rows_before, int threads) {
    if (table->type < CELL_F16) return STATUS_OK;
    const size_t columns = (size_t)table->columns;
    const size_t total = (size_t)table->rows * columns;
    size_t bad = total;
#pragma omp parallel for reduction(min                                                             \
                                   : bad)                                                          \
    num_threads(useful_threads(threads, total, THREAD_CELLS))
    for (size_t at = 0; at < total; at += CHECKED_RUN) {
        const int count = total - at < CHECKED_RUN ? (int)(total - at) : CHECKED_RUN;
        if (at < bad && !all_in_range(table, at, count)) bad = at;
    }
    if (bad == total) return STATUS_OK;
    while (all_in_range(table, bad, 1)) bad++;
    const bool nan = isnan(table_cell(table, (int32_t)(bad / columns), (int)(bad % columns)));
    return fail(STATUS_DATA, "%s: row %zu, column %zu is %s; an array's values must be finite",
                table->name, (size_t)rows_before + bad / columns + 1, bad % columns + 1,
                nan ? "NaN" : "infinite or beyond 1e300");
}

void table_take_cells(Table *table, void *cells) {
    mapping_close(table->mapping);
    table->mapping = NULL;
    free(table->owned);
    table->cells = table->owned = cells;
}

void table_free(Table *table) {
    table_take_cells(table, NULL);
    for (int i = 0; table->text && i < table->columns; i++) {
        words_free(&table->text[i].words);
        text_free(&table->text[i].kept);
        free(table->text[i].dates);
    }
    free(table->text);
    free(table->forms);
    free(table->marks);
    words_free(&table->names);
    words_free(&table->folded);
    free(table->row_ends);
    free(table->indices);
    free(table->name);
    *table = (Table){0};
}
