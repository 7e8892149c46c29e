/* The Gregorian calendar, for the years 0 to 9999. libc's timegm and gmtime_r take a lock that all
 * threads share, and most of the time of reading a date. */
#ifndef MLPC_DATA_READ_CALENDAR_H
#define MLPC_DATA_READ_CALENDAR_H

#include "base/integers.h"

enum { SECONDS_A_DAY = 86400, LAST_YEAR = 9999 };

typedef struct {
    int year, month, day; /* the last two from 1 */
} CalendarDay;

/* The days from 1970 to the start of a month. Month 13 is the next year's first. */
static inline int days_before(int year, int month) {
    /* Years that start in March have their leap day last, and five months in 153 days. The calendar
     * repeats after 400 years, which keeps these positive. */
    enum { FROM_MARCH_OF_YEAR_MINUS_400 = 865565 };
    const int years = year + 400 - (month < 3), months = (month + 9) % 12;
    return 365 * years + years / 4 - years / 100 + years / 400 + (153 * months + 2) / 5 -
           FROM_MARCH_OF_YEAR_MINUS_400;
}

/* Each guess is never too early, and is then counted down. */
static inline CalendarDay calendar_day(int days_since_1970) {
    int year = (int)((days_since_1970 + 2) / 365.2425 + 1970);
    while (days_before(year, 1) > days_since_1970) year--;
    int month = min_int(12, (days_since_1970 - days_before(year, 1) + 1) / 30 + 1);
    while (days_before(year, month) > days_since_1970) month--;
    return (CalendarDay){year, month, days_since_1970 - days_before(year, month) + 1};
}

#endif
