#include "data/read/spelling.h"

#include <endian.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { MAX_NUMBER_CHARS = 400 };

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static const double POWERS[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

/* Computes digits x 10^exponent where a single operation on exact values gives it, and so rounds
 * correctly. This is several times faster than strtod. `length` counts the digits. */
static bool scale_exactly(uint64_t digits, ptrdiff_t length, int exponent, double *value) {
    if (abs(exponent) >= (int)COUNT(POWERS)) return false;
    const double power = POWERS[abs(exponent)];
    if (length <= DBL_DIG) { /* a branch on the length is easier to predict than one on the value */
        *value = exponent < 0 ? (double)digits / power : (double)digits * power;
        return true;
    }
#if LDBL_MANT_DIG == 64
    const long double exact = (long double)(int64_t)(digits >> 1) * 2 + (int)(digits & 1);
    /* Rounding twice goes wrong only when the first lands halfway between two doubles. */
    const long double wide = exponent < 0 ? exact / power : exact * power;
    uint64_t mantissa = 0;
    memcpy(&mantissa, &wide, sizeof mantissa);
    *value = (double)wide;
    return (mantissa & 0x7ff) != 0x400;
#else
    return false;
#endif
}

static double scale_slowly(const char *text, size_t length, char decimal) {
    char copy[MAX_NUMBER_CHARS + 1];
    for (size_t i = 0; i < length; i++) copy[i] = (char)(text[i] == decimal ? '.' : text[i]);
    copy[length] = 0;
    return strtod_l(copy, NULL, c_locale());
}

/* Takes eight digits at once, joining neighbours into pairs, fours and then all eight. */
static const char *scan_eights(const char *at, const char *limit, uint64_t *digits) {
    const uint64_t ones = 0x0101010101010101U;
    for (uint64_t eight = 0; limit - at >= 8; at += 8) {
        memcpy(&eight, at, sizeof eight);
        eight = le64toh(eight) ^ '0' * ones;
        if ((eight | (eight + 6 * ones)) & 0xf0 * ones) break;
        eight = (eight * 10 + (eight >> 8)) & 0x00ff00ff00ff00ffU;
        eight = (eight * 100 + (eight >> 16)) & 0x0000ffff0000ffffU;
        *digits = *digits * 100000000 + (uint32_t)(eight * 10000 + (eight >> 32));
    }
    return at;
}

static const char *scan_digits(const char *at, uint64_t *digits) {
    for (; is_digit(*at); at++) *digits = *digits * 10 + (uint64_t)(*at - '0');
    return at;
}

static const char *scan_exponent(const char *at, int *exponent) {
    if (*at != 'e' && *at != 'E') return at;
    const char *digit = at + 1 + (at[1] == '-' || at[1] == '+');
    if (!is_digit(*digit)) return at;
    for (; is_digit(*digit); digit++)
        if (*exponent < 100000) *exponent = *exponent * 10 + (*digit - '0');
    if (at[1] == '-') *exponent = -*exponent;
    return digit;
}

static double with_sign(double size, const char *text) {
    return size * (1 - 2 * (*text == '-')) + 0.0; /* the sum turns -0 into 0 */
}

const char *scan_number_form(const char *text, const char *limit, char decimal, double *value,
                             CellForm *form) {
    const char *start = text + ((*text == '-') | (*text == '+'));
    uint64_t digits = 0;
    const char *point = scan_digits(start, &digits);
    const char *fraction = point + (*point == decimal);
    const char *end = scan_digits(scan_eights(fraction, limit, &digits), &digits);
    const ptrdiff_t whole = point - start;
    const ptrdiff_t places = end - fraction;
    ptrdiff_t significant = whole + places;
    if (significant == 0) return NULL;
    int exponent = 0;
    const char *last = scan_exponent(end, &exponent);
    if (significant <= DBL_DIG && last == end) { /* most numbers */
        /* Joined with | and &, because a branch on each would often be mispredicted. */
        const bool odd = (*text == '+') | (end[-1] == decimal) | ((whole > 2) & (*start == '0'));
        *value = with_sign((double)(int64_t)digits / POWERS[places], text);
        *form = odd ? FORM_KEPT : (CellForm)(whole << 4 | places);
        return end;
    }
    *form = fraction > point ? FORM_FLOAT : FORM_KEPT;
    if (significant > 19)
        for (const char *at = start; at < end && (*at == '0' || at == point); at++)
            significant -= *at == '0';
    if (last - start > MAX_NUMBER_CHARS) return NULL;
    double size = 0;
    if (significant > 19 || !scale_exactly(digits, significant, exponent - (int)places, &size))
        size = scale_slowly(start, (size_t)(last - start), decimal);
    *value = with_sign(size, text);
    return size <= MAX_MAGNITUDE ? last : NULL;
}

static bool skip_any(const char **at, const char *const *options, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (**at != options[i][0] || strncmp(*at, options[i], strlen(options[i])) != 0) continue;
        *at += strlen(options[i]);
        return true;
    }
    return false;
}

static void skip_currency(const char **at) {
    static const char *const SIGNS[] = {"$", "€", "£", "¥", "₹", " ", "\xC2\xA0"};
    while (skip_any(at, SIGNS, COUNT(SIGNS))) continue;
}

/* Copies the digits before the decimal mark, without the marks between thousands. */
static size_t copy_grouped(char *to, size_t room, const char **at, char decimal) {
    const char *const marks[] = {
        decimal == ',' ? "." : ",", " ", "'", "\xC2\xA0", "\xE2\x80\xAF", "’"};
    size_t length = 0;
    while (is_digit(**at) && length < room) to[length++] = *(*at)++;
    if (length == 0 || length > 3 || to[0] == '0') return length;
    for (const char *group = *at; length + 3 <= room && skip_any(&group, marks, COUNT(marks));) {
        if (strspn(group, "0123456789") != 3) break;
        memcpy(to + length, group, 3);
        length += 3;
        *at = group += 3;
    }
    return length;
}

/* A number as a report prints it: with a currency, marks between thousands, a percent sign, or
 * brackets or a trailing sign for a minus. */
static bool parse_dressed_number(const char *at, char decimal, double *value) {
    static const char *const MINUS[] = {"-", "\xE2\x88\x92"};
    enum { ROOM = 40 };
    char plain[2 * ROOM];
    skip_currency(&at);
    const bool bracket = *at == '(';
    at += bracket;
    bool minus = !bracket && skip_any(&at, MINUS, COUNT(MINUS));
    at += !minus && *at == '+';
    skip_currency(&at);
    size_t length = copy_grouped(plain, ROOM, &at, decimal);
    if (*at == decimal) plain[length++] = *at++;
    while (is_digit(*at) && length < sizeof plain - 1) plain[length++] = *at++;
    plain[length] = 0;
    if (!scan_number(plain, decimal, value)) return false;
    skip_currency(&at);
    minus = minus || (!bracket && skip_any(&at, MINUS, COUNT(MINUS)));
    if (*at == '%') *value /= 100;
    at += *at == '%';
    if (minus || bracket) *value = 0 - *value;
    return strcmp(at, bracket ? ")" : "") == 0;
}

bool parse_number_form(const char *text, char decimal, double *value, CellForm *form) {
    const char *end = scan_number_form(text, text, decimal, value, form);
    if (end && *end == 0) return true;
    *form = FORM_KEPT;
    return parse_dressed_number(text, decimal, value);
}

NumberText spell_number(double value, CellForm form, char decimal) {
    NumberText text = {"-"};
    if (form == FORM_FLOAT) {
        text = number_text(value);
        char *point = strchr(text.chars, '.');
        if (point) *point = decimal;
        return text;
    }
    const int places = form & FORM_PLACES;
    char *start = text.chars + (value < 0);
    char *mark = start + (form >> 4);
    long long digits = llround(fabs(value) * POWERS[places]);
    for (char *at = mark + places + (places > 0); at-- > start;) {
        *at = (char)(at == mark ? decimal : '0' + digits % 10);
        if (at != mark) digits /= 10;
    }
    return text;
}

static bool is_among(const char *text, const char *const *options, size_t count) {
    for (size_t i = 0; i < count; i++)
        if ((*text | ' ') == (*options[i] | ' ') && strcasecmp_l(text, options[i], c_locale()) == 0)
            return true;
    return false;
}

bool spells_missing(const char *text) {
    static const char *const WORDS[] = {"?", "n/a", "nan", "null", "#n/a", "<na>", "\\N"};
    return *text == 0 || strcmp(text, "NA") == 0 || is_among(text, WORDS, COUNT(WORDS));
}

bool spells_no_number(const char *text) {
    static const char *const WORDS[] = {"na",  "none", "nil",     "missing", "unknown", "n.a.",
                                        "-",   "--",   "–",       "—",       ".",       "..",
                                        "nat", "-nan", "#div/0!", "#value!", "#num!",   "#ref!"};
    return spells_missing(text) || is_among(text, WORDS, COUNT(WORDS));
}
