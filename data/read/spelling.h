/* How people spell numbers and missing values. Every text here ends in NUL. */
#ifndef MLPC_DATA_READ_SPELLING_H
#define MLPC_DATA_READ_SPELLING_H

#include <stdint.h>

#include "base/text.h"

/* Larger values count as not finite, so that no difference of two overflows. */
#define MAX_MAGNITUDE 1e300

/* How a cell was written, in one byte. For a plain number of up to 15 digits, such as -02.50, the
 * high four bits count the digits before the decimal mark and the low four those after it. With the
 * value, that gives the text back. */
typedef uint8_t CellForm;
enum {
    FORM_NONE = 0,      /* a word, an empty cell, or one that the user listed as missing */
    FORM_PLACES = 0x0f, /* the low bits */
    FORM_FLOAT = 0xfc,  /* a fraction with an exponent or over 15 digits; only its value is kept */
    /* The text of a cell with one of these forms has to be kept. */
    FORM_KEPT,          /* any other number, such as 042, +5, 5-, 12E3 or a long code */
    FORM_QUOTED_MARKER, /* such as "NA", which is a word among words */
    FORM_BARE_MARKER,
};

/* Reads a number like -12.5e3, correctly rounded. Returns its end, or NULL if there is none.
 * It is quicker for knowing that it may read ahead as far as `limit`. */
const char *scan_number_form(const char *text, const char *limit, char decimal, double *value,
                             CellForm *form);

static inline const char *scan_number_in(const char *text, const char *limit, char decimal,
                                         double *value) {
    return scan_number_form(text, limit, decimal, value, &(CellForm){0});
}

static inline const char *scan_number(const char *text, char decimal, double *value) {
    return scan_number_in(text, text, decimal, value);
}

/* The whole text as a number, which may also be written like 1,234.50, $12, 5% or (3). */
bool parse_number_form(const char *text, char decimal, double *value, CellForm *form);

static inline bool parse_number(const char *text, char decimal, double *value) {
    return parse_number_form(text, decimal, value, &(CellForm){0});
}

/* The text of a number whose form is below FORM_KEPT. */
NumberText spell_number(double value, CellForm form, char decimal);

/* An empty text, or a marker such as NA or ?, which stands for a missing cell in any column. */
bool spells_missing(const char *text);

/* Also such as "none" or "-", which are a category among words but missing among numbers. */
bool spells_no_number(const char *text);

#endif
