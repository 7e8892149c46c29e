#include "data/read/arrow.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "data/read/calendar.h"

enum { NANOSECONDS = 1000000000 };

static bool number_type(CellType *type, const char *format) {
    static const char LETTERS[] = "CcSsIiLlefg"; /* in the order of CellType */
    const char *letter = format[0] && !format[1] ? strchr(LETTERS, format[0]) : NULL;
    if (letter) *type = (CellType)(letter - LETTERS);
    return letter;
}

/* "d:precision,scale", and then ",bits" unless they are 128. */
static bool decimal_type(ArrowType *type, const char *format) {
    char *end = strchr(format, ',');
    if (!end) return false;
    const long scale = strtol(end + 1, &end, 10),
               bits = *end == ',' ? strtol(end + 1, NULL, 10) : 128;
    *type = (ArrowType){ARROW_DECIMAL, .bytes = (int)(bits / 8), .scale = (int)scale};
    return (bits == 32 || bits == 64 || bits == 128) && scale > -100 && scale < 100;
}

/* "t", a letter for the kind and one for the unit. A timestamp's zone follows, and changes nothing:
 * its values are in UTC. */
static bool temporal_type(ArrowType *type, const char *format) {
    static const char UNITS[] = "smun";
    static const int64_t TICKS[] = {1, 1000, 1000000, NANOSECONDS};
    const char *unit = format[1] && format[2] ? strchr(UNITS, format[2]) : NULL;
    if (!unit) return false;
    *type = (ArrowType){.stored = CELL_I64, .ticks = TICKS[unit - UNITS]};
    type->kind = format[1] == 's'   ? ARROW_TIMESTAMP
                 : format[1] == 't' ? ARROW_TIME
                                    : ARROW_DURATION;
    if (type->kind == ARROW_TIME && type->ticks <= 1000) type->stored = CELL_I32;
    return strchr("stD", format[1]);
}

static bool value_type(ArrowType *type, const char *format) {
    static const struct {
        const char *format;
        ArrowType type;
    } FIXED[] = {
        {"n", {.kind = ARROW_NULL}},
        {"b", {.kind = ARROW_BOOLEAN}},
        {"u", {ARROW_STRING, .stored = CELL_I32}},
        {"U", {ARROW_STRING, .stored = CELL_I64}},
        {"vu", {.kind = ARROW_STRING_VIEW}},
        {"tdD", {ARROW_DATE, CELL_I32, .ticks = 1}},
        {"tdm", {ARROW_DATE, CELL_I64, .ticks = 1000L * SECONDS_A_DAY}},
    };
    for (size_t i = 0; i < sizeof FIXED / sizeof *FIXED; i++) {
        *type = FIXED[i].type;
        if (strcmp(format, FIXED[i].format) == 0) return true;
    }
    if (*format == 'd') return decimal_type(type, format);
    if (*format == 't') return temporal_type(type, format);
    *type = (ArrowType){.kind = ARROW_NUMBER};
    return number_type(&type->stored, format);
}

bool arrow_type(ArrowType *type, const ArrowSchema *schema) {
    const ArrowSchema *values = schema->dictionary;
    if (!values) return value_type(type, schema->format);
    if (values->dictionary || !value_type(type, values->format)) return false;
    type->encoded = true;
    return number_type(&type->index, schema->format) && type->index < CELL_F16;
}

static bool has_buffers(const ArrowArray *array, int64_t count) {
    return array->offset >= 0 && array->n_buffers >= count &&
           (count == 0 || array->length == 0 || array->buffers[1]);
}

bool arrow_fits(const ArrowType *type, const ArrowArray *array, int64_t end) {
    const bool strings = type->kind == ARROW_STRING || type->kind == ARROW_STRING_VIEW;
    const ArrowArray *values = type->encoded ? array->dictionary : array;
    return values && array->length >= end && (!type->encoded || has_buffers(array, 2)) &&
           has_buffers(values, type->kind == ARROW_NULL ? 0 : 2 + strings);
}

/* From here on, `at` includes the array's offset. */
static bool bit_at(const uint8_t *bits, int64_t at) { return bits[at / 8] >> at % 8 & 1; }

static bool is_null(const ArrowArray *array, int64_t at) {
    return array->null_count != 0 && array->buffers[0] && !bit_at(array->buffers[0], at);
}

static const char *value_at(const ArrowArray *array, size_t bytes, int64_t at) {
    return (const char *)array->buffers[1] + bytes * (size_t)at;
}

static int64_t integer_at(const ArrowArray *array, CellType type, int64_t at) {
    const void *value = value_at(array, cell_bytes(type), at);
    switch (type) {
    case CELL_U8: return *(const uint8_t *)value;
    case CELL_I8: return *(const int8_t *)value;
    case CELL_U16: return *(const uint16_t *)value;
    case CELL_I16: return *(const int16_t *)value;
    case CELL_U32: return *(const uint32_t *)value;
    case CELL_I32: return *(const int32_t *)value;
    default: return *(const int64_t *)value;
    }
}

void arrow_numbers(double *values, const ArrowType *type, const ArrowArray *array, int64_t first,
                   int count) {
    const size_t bytes = cell_bytes(type->stored);
    const char *stored = value_at(array, bytes, array->offset + first);
    /* The processor cannot follow as many streams as a table has columns. */
    for (int i = count; i < 2 * count && first + i < array->length; i += 8)
        __builtin_prefetch(stored + bytes * i, 0, 2);
    cells_widen(values, stored, type->stored, count);
    for (int i = 0; array->null_count != 0 && i < count; i++)
        if (is_null(array, array->offset + first + i)) values[i] = NAN;
}

#define SPELL(cell, ...)                                                                           \
    ((cell)->text = (cell)->spelling,                                                              \
     (cell)->length += (size_t)snprintf((cell)->spelling + (cell)->length,                         \
                                        sizeof(cell)->spelling - (cell)->length, __VA_ARGS__))

static void read_number(ArrowCell *cell, CellType type, const ArrowArray *array, int64_t at) {
    cells_widen(&cell->number, value_at(array, cell_bytes(type), at), type, 1);
    if (type >= CELL_F16 || fabs(cell->number) < ARROW_LONG_INTEGER) return;
    SPELL(cell, type == CELL_U64 ? "%" PRIu64 : "%" PRId64, integer_at(array, type, at));
}

/* Through its text, so that it is rounded once, as in a file. */
static void read_decimal(ArrowCell *cell, const ArrowType *type, const char *value) {
    const uint64_t half = 10000000000000000000U; /* 19 of the at most 38 digits */
    const bool negative = (int8_t)value[type->bytes - 1] < 0;
    unsigned __int128 size = negative ? ~(unsigned __int128)0 : 0;
    memcpy(&size, value, (size_t)type->bytes);
    if (negative) size = -size;
    SPELL(cell, "%s%" PRIu64 "%019" PRIu64 "e%d", negative ? "-" : "", (uint64_t)(size / half),
          (uint64_t)(size % half), -type->scale);
    scan_number(cell->spelling, '.', &cell->number);
    cell->text = NULL;
}

/* | length, i32 | up to 12 bytes of text | or | length | 4 bytes of it | buffer, i32 | offset, i32
 * |
 */
static void read_view(ArrowCell *cell, const ArrowArray *array, int64_t at) {
    int32_t view[4];
    const char *bytes = value_at(array, sizeof view, at);
    memcpy(view, bytes, sizeof view);
    cell->length = (size_t)view[0];
    cell->text = view[0] <= 12 ? bytes + 4 : (const char *)array->buffers[2 + view[2]] + view[3];
}

static int64_t floor_divide(int64_t value, int64_t by) { return value / by - (value % by < 0); }

/* snprintf would take most of the time of reading a date. */
static inline void spell_digits(ArrowCell *cell, char before, int64_t value, int digits) {
    char *start = cell->spelling + cell->length;
    if (before) *start++ = before;
    for (uint32_t rest = (uint32_t)value, i = (uint32_t)digits; i-- > 0; rest /= 10)
        start[i] = (char)('0' + rest % 10);
    cell->length = (size_t)(start + digits - cell->spelling);
    cell->text = cell->spelling;
}

static void spell_moment(ArrowCell *cell, const ArrowType *type, int64_t value) {
    const int64_t whole = floor_divide(value, type->ticks);
    const int64_t fraction = (value % type->ticks + type->ticks) % type->ticks;
    const int64_t seconds = type->kind == ARROW_DATE ? whole * SECONDS_A_DAY : whole;
    const int64_t days = floor_divide(seconds, SECONDS_A_DAY);
    if (days < days_before(0, 1) || days >= days_before(LAST_YEAR, 13)) {
        SPELL(cell, "%" PRId64 " seconds", seconds); /* refused later, as no date */
        return;
    }
    if (type->kind != ARROW_TIME) {
        const CalendarDay date = calendar_day((int)days);
        spell_digits(cell, 0, date.year, 4);
        spell_digits(cell, '-', date.month, 2);
        spell_digits(cell, '-', date.day, 2);
    }
    if (type->kind == ARROW_DATE) return;
    const int64_t clock = seconds - days * SECONDS_A_DAY;
    spell_digits(cell, type->kind == ARROW_TIME ? 0 : ' ', clock / 3600, 2);
    spell_digits(cell, ':', clock / 60 % 60, 2);
    spell_digits(cell, ':', clock % 60, 2);
    if (fraction) spell_digits(cell, '.', fraction * (NANOSECONDS / type->ticks), 9);
}

static void read_value(ArrowCell *cell, const ArrowType *type, const ArrowArray *array,
                       int64_t at) {
    if (type->kind == ARROW_NULL || is_null(array, at)) return;
    switch (type->kind) {
    case ARROW_BOOLEAN:
        cell->text = bit_at(array->buffers[1], at) ? "True" : "False";
        cell->length = strlen(cell->text);
        break;
    case ARROW_NUMBER: read_number(cell, type->stored, array, at); break;
    case ARROW_DECIMAL: read_decimal(cell, type, value_at(array, (size_t)type->bytes, at)); break;
    case ARROW_STRING: {
        const int64_t start = integer_at(array, type->stored, at);
        cell->length = (size_t)(integer_at(array, type->stored, at + 1) - start);
        cell->text = cell->length ? (const char *)array->buffers[2] + start : "";
        break;
    }
    case ARROW_STRING_VIEW: read_view(cell, array, at); break;
    case ARROW_DURATION:
        cell->number = (double)integer_at(array, type->stored, at) / (double)type->ticks;
        break;
    default: spell_moment(cell, type, integer_at(array, type->stored, at));
    }
}

bool arrow_cell(ArrowCell *cell, const ArrowType *type, const ArrowArray *array, int64_t row) {
    cell->number = NAN;
    cell->text = NULL;
    cell->length = 0;
    if (type->encoded) {
        if (is_null(array, array->offset + row)) return true;
        row = integer_at(array, type->index, array->offset + row);
        array = array->dictionary;
        if (row < 0 || row >= array->length) return false;
    }
    read_value(cell, type, array, array->offset + row);
    return true;
}
