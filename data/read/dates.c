#include "data/read/dates.h"

#include <string.h>
#include <time.h>

#include "base/text.h"
#include "data/read/spelling.h"

enum { SECONDS_A_DAY = 86400, TM_YEAR_ZERO = 1900 };

static const char DIGITS[] = "0123456789";

/* A time with an optional zone, in seconds after midnight UTC. */
static bool parse_clock(const char *text, double *seconds) {
    static const char *const FORMATS[] = {"%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H%M%S"};
    for (size_t i = 0; i < sizeof FORMATS / sizeof *FORMATS; i++) {
        struct tm time = {0};
        const char *rest = strptime_l(text, FORMATS[i], &time, c_locale());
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
        const char *rest = strptime_l(text, format, &parts, c_locale());
        double seconds = 0;
        date->year = parts.tm_year + TM_YEAR_ZERO;
        /* %Y would also read the 24 of 01/02/24, as the year 24. */
        if (!rest || date->year < 1000 || !parse_tail(rest, &seconds)) continue;
        date->short_year = strchr(format, 'y');
        if (date->short_year && style.first_year > 0)
            date->year = style.first_year + (date->year % 100 + 100 - style.first_year % 100) % 100;
        parts.tm_year = date->year - TM_YEAR_ZERO;
        const int day = parts.tm_mday;
        date->days = ((double)timegm(&parts) + seconds) / SECONDS_A_DAY;
        if (parts.tm_mday == day) return true; /* timegm moves 30 February into March */
    }
    return false;
}

bool spells_date(const char *text) {
    Date date;
    return parse_date_in_order(text, DATES_DAY_FIRST, &date) ||
           parse_date_in_order(text, DATES_MONTH_FIRST, &date);
}
