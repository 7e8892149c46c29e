#include "data/read/dates.h"

#include <string.h>
#include <time.h>

#include "base/text.h"
#include "data/read/calendar.h"
#include "data/read/spelling.h"

enum { TM_YEAR_ZERO = 1900 };

static const char DIGITS[] = "0123456789";

/* A field of exactly `digits`, from `least` to `most`. NULL if the text is anything else. */
static inline const char *scan_field(const char *text, int digits, int least, int most,
                                     int *value) {
    *value = 0;
    for (; digits > 0; digits--, text++) {
        if (*text < '0' || *text > '9') return NULL;
        *value = *value * 10 + (*text - '0');
    }
    return *value >= least && *value <= most ? text : NULL;
}

/* As strptime, and several times as fast where each field is a number with all its digits. */
static const char *scan_format(const char *text, const char *format, struct tm *parts) {
    struct tm read = *parts;
    read.tm_year += TM_YEAR_ZERO;
    read.tm_mon++;
    const char *at = text;
    for (const char *field = format; at && *field; field++) {
        if (*field != '%') {
            at = *at == *field ? at + 1 : NULL;
            continue;
        }
        switch (*++field) {
        case 'Y': at = scan_field(at, 4, 0, LAST_YEAR, &read.tm_year); break;
        case 'm': at = scan_field(at, 2, 1, 12, &read.tm_mon); break;
        case 'd': at = scan_field(at, 2, 1, 31, &read.tm_mday); break;
        case 'H': at = scan_field(at, 2, 0, 23, &read.tm_hour); break;
        case 'M': at = scan_field(at, 2, 0, 59, &read.tm_min); break;
        case 'S': at = scan_field(at, 2, 0, 59, &read.tm_sec); break;
        default: at = NULL;
        }
    }
    if (!at) return strptime_l(text, format, parts, c_locale());
    *parts = read;
    parts->tm_year -= TM_YEAR_ZERO;
    parts->tm_mon--;
    return at;
}

/* A time with an optional zone, in seconds after midnight UTC. */
static bool parse_clock(const char *text, double *seconds) {
    static const char *const FORMATS[] = {"%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H%M%S"};
    for (size_t i = 0; i < sizeof FORMATS / sizeof *FORMATS; i++) {
        struct tm time = {0};
        const char *rest = scan_format(text, FORMATS[i], &time);
        double fraction = 0;
        if (rest && *rest == '.') rest = scan_number(rest, '.', &fraction);
        if (rest && strcmp(rest, " UTC") == 0) rest = "";
        if (rest && *rest) rest = strptime_l(rest, "%z", &time, c_locale());
        if (!rest || *rest || fraction >= 1) continue;
        *seconds = time.tm_hour * 3600 + time.tm_min * 60 + time.tm_sec + fraction -
                   (double)time.tm_gmtoff;
        return true;
    }
    return false;
}

bool parse_time_of_day(const char *text, double *days) {
    /* strptime would also take a score such as 2:1, and a span such as 09:00-17:00 for a zone. */
    const size_t hours = strspn(text, DIGITS);
    if (text[hours] != ':' || strspn(text + hours + 1, DIGITS) != 2 || strpbrk(text, "+-"))
        return false;
    double seconds = SECONDS_A_DAY;
    if (strcmp(text, "24:00") != 0 && strcmp(text, "24:00:00") != 0 && !parse_clock(text, &seconds))
        return false;
    *days = seconds / SECONDS_A_DAY;
    return true;
}

/* What follows a date: nothing, or a time. */
static bool parse_tail(const char *text, double *seconds) {
    *seconds = 0;
    if (*text == 0) return true;
    text += *text == ',';
    return (*text == 'T' || *text == ' ') && parse_clock(text + 1, seconds);
}

static const struct {
    const char *format;
    DateOrder order;
    size_t length; /* set where a looser spelling, such as 1.2.3, is more likely something else */
} DATE_FORMATS[] = {
    {"%Y-%m-%d", DATES_AUTO, 0},        {"%Y/%m/%d", DATES_AUTO, 0},
    {"%Y.%m.%d", DATES_AUTO, 0},        {"%d/%m/%Y", DATES_DAY_FIRST, 0},
    {"%m/%d/%Y", DATES_MONTH_FIRST, 0}, {"%d-%m-%Y", DATES_DAY_FIRST, 0},
    {"%m-%d-%Y", DATES_MONTH_FIRST, 0}, {"%d/%m/%y", DATES_DAY_FIRST, 0},
    {"%m/%d/%y", DATES_MONTH_FIRST, 0}, {"%d.%m.%Y", DATES_DAY_FIRST, 0},
    {"%m.%d.%Y", DATES_MONTH_FIRST, 0}, {"%d.%m.%y", DATES_DAY_FIRST, 8},
    {"%m.%d.%y", DATES_MONTH_FIRST, 8}, {"%d %b %Y", DATES_AUTO, 0},
    {"%d-%b-%Y", DATES_AUTO, 0},        {"%d-%b-%y", DATES_AUTO, 0},
    {"%b %d, %Y", DATES_AUTO, 0},       {"%b %d %Y", DATES_AUTO, 0},
    {"%Y-%m", DATES_AUTO, 7},           {"%Y%m%d", DATES_AUTO, 8},
};

bool parse_date(const char *text, DateStyle style, Date *date) {
    if (!style.dotted) style.dotted = DATES_DAY_FIRST;
    for (size_t i = 0; i < sizeof DATE_FORMATS / sizeof *DATE_FORMATS; i++) {
        const char *format = DATE_FORMATS[i].format;
        const DateOrder order = DATE_FORMATS[i].order;
        date->dotted = format[2] == '.';
        if (order && order != (date->dotted ? style.dotted : style.order)) continue;
        if (DATE_FORMATS[i].length && strcspn(text, " T,") != DATE_FORMATS[i].length) continue;
        struct tm parts = {.tm_mday = 1};
        const char *rest = scan_format(text, format, &parts);
        double seconds = 0;
        date->year = parts.tm_year + TM_YEAR_ZERO;
        /* %Y would also read the 24 of 01/02/24, as the year 24. */
        if (!rest || date->year < 1000 || !parse_tail(rest, &seconds)) continue;
        date->short_year = strchr(format, 'y');
        if (date->short_year && style.first_year > 0)
            date->year = style.first_year + (date->year % 100 + 100 - style.first_year % 100) % 100;
        const int day = days_before(date->year, parts.tm_mon + 1) + parts.tm_mday - 1;
        date->days = ((double)day * SECONDS_A_DAY + seconds) / SECONDS_A_DAY;
        if (day < days_before(date->year, parts.tm_mon + 2)) return true; /* not 30 February */
    }
    return false;
}

bool spells_date(const char *text) {
    Date date;
    return parse_date_in_order(text, DATES_DAY_FIRST, &date) ||
           parse_date_in_order(text, DATES_MONTH_FIRST, &date);
}
