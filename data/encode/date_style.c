#include "data/encode/date_style.h"

#include <limits.h>

#include "base/integers.h"

enum {
    CENTURY = 100,
    LEAST_GAP = 10,    /* of unused years, that shows where a span of two-digit years starts */
    LATEST_END = 2049, /* of such a span, unless a year in full places it */
};

typedef struct {
    bool seen[CENTURY]; /* by their last two digits */
    bool any_short;
    int low, high; /* of those written in full; `high` is 0 if there are none */
} Years;

static void add_year(Years *years, const Date *date) {
    years->seen[date->year % CENTURY] = true;
    years->any_short |= date->short_year;
    if (date->short_year) return;
    years->low = min_int(years->low, date->year);
    years->high = max_int(years->high, date->year);
}

/* Two-digit years form a circle, and the longest run of unused ones is taken to lie outside the
 * column's span. Returns false if that gives no clear span. */
static bool find_span(const Years *years, int *first, int *last) {
    int gap = 0;
    int start = 0;
    for (int year = 0, unused = 0; year < 2 * CENTURY; year++) {
        if (years->seen[year % CENTURY] && unused > gap) {
            gap = unused;
            start = year % CENTURY;
        }
        unused = years->seen[year % CENTURY] ? 0 : unused + 1;
    }
    const int length = CENTURY - gap;
    const int latest_start = years->high ? years->low : LATEST_END + 1 - length;
    *first = latest_start - (latest_start - start) % CENTURY;
    *last = *first + length - 1;
    return gap >= LEAST_GAP && years->high <= *last;
}

Status find_date_style(DateStyle *style, const ColumnText *cells, const char *file,
                       const char *column, Text *notes) {
    const Words *words = &cells->words;
    Years years = {.low = INT_MAX};
    int32_t unclear = -1;
    for (int32_t i = 0; i < words->count; i++) {
        Date date;
        if (!word_date(cells, i, *style, &date)) {
            const char *text = words_text(words, i);
            Date by_month;
            const bool day_first = parse_date_in_order(text, DATES_DAY_FIRST, &date);
            const bool month_first = parse_date_in_order(text, DATES_MONTH_FIRST, &by_month);
            if (!day_first && !month_first) continue;
            if (month_first) date = by_month;
            DateOrder *order = date.dotted ? &style->dotted : &style->order;
            if (day_first != month_first && !*order)
                *order = day_first ? DATES_DAY_FIRST : DATES_MONTH_FIRST;
            if (day_first == month_first && unclear < 0) unclear = i;
        }
        add_year(&years, &date);
    }
    if (unclear >= 0 && !style->order)
        return fail(STATUS_DATA,
                    "%s:%ld: '%s' in column %s may start with the day or the month; say which with "
                    "--date-order dmy or --date-order mdy",
                    file, (long)words->word[unclear].line, words_text(words, unclear), column);
    int first = 0;
    int last = 0;
    const bool clear = find_span(&years, &first, &last);
    /* Later files may reach past the span at either end. */
    style->first_year = clear ? (first + last + 1 - CENTURY) / 2 : CENTURY_UNCLEAR;
    if (clear && years.any_short)
        text_add(notes, "column %s has two-digit years, which were read as %d to %d\n", column,
                 first, last);
    return STATUS_OK;
}
