/* How people spell dates and times of day. Every text here ends in NUL. */
#ifndef MLPC_DATA_READ_DATES_H
#define MLPC_DATA_READ_DATES_H

#include "data/options.h"

enum { CENTURY_UNCLEAR = -1 }; /* a first year under which a two-digit year must be refused */

/* What a date's own text leaves open. */
typedef struct {
    DateOrder order;  /* of 01/02/2024 and 01-02-2024, which are no dates under DATES_AUTO */
    DateOrder dotted; /* of 01.02.2024, which starts with the day under DATES_AUTO */
    int first_year;   /* of the hundred that two digits can stand for; 0 is POSIX's 1969 */
} DateStyle;

typedef struct {
    double days; /* since 1970, UTC */
    int year;
    bool short_year, dotted; /* how it was written */
} Date;

bool parse_date(const char *text, DateStyle style, Date *date);

/* Reads the text with both kinds of date in this order. */
static inline bool parse_date_in_order(const char *text, DateOrder order, Date *date) {
    return parse_date(text, (DateStyle){.order = order, .dotted = order}, date);
}

/* In either order. */
bool spells_date(const char *text);

/* Such as 18:00, 18:00:00.5 or 6:00 PM, as the share of the day that has passed. */
bool parse_time_of_day(const char *text, double *days);

#endif
