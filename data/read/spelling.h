/* How people spell numbers, dates and missing values. Every text here ends in NUL. */
#ifndef MLPC_DATA_READ_SPELLING_H
#define MLPC_DATA_READ_SPELLING_H

#include <stddef.h>

#include "data/options.h"

/* Larger values count as not finite, so that no difference of two overflows. */
#define MAX_MAGNITUDE 1e300

/* Reads a number like -12.5e3, correctly rounded. Returns its end, or NULL if there is none.
 * It is quicker for knowing that it may read ahead as far as `limit`. */
const char *scan_number_in(const char *text, const char *limit, char decimal, double *value);

static inline const char *scan_number(const char *text, char decimal, double *value) {
    return scan_number_in(text, text, decimal, value);
}

/* The whole text as a number, which may also be written like 1,234.50, $12, 5% or (3). */
bool parse_number(const char *text, char decimal, double *value);

/* In days since 1970, UTC. With DATES_AUTO it takes only the forms that have one reading. */
bool parse_date(const char *text, DateOrder order, double *days);

/* Such as NA or ?, which are missing in any column. */
bool spells_missing(const char *text);

/* Also such as "none" or "-", which are a category among words but missing among numbers. */
bool spells_no_number(const char *text);

#endif
