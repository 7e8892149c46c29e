/* Prints numbers as printf's %.*g does, in a fraction of its time. */
#ifndef MLPC_BASE_DIGITS_H
#define MLPC_BASE_DIGITS_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum { QUICK_DIGITS = 12 }; /* up to here, scaling in double errs by under 1e-3 of the last digit */

/* Rounds `size` to a whole number of `digits`, of which the first counts 10^exponent. Returns false
 * if it lies too near to halfway to tell which way. */
static inline bool round_to_digits(double size, int digits, int64_t *whole, int *exponent) {
    const double limit = exp10(digits);
    *exponent = (int)floor(ilogb(size) * (M_LN2 / M_LN10)); /* right, or one too low */
    double scaled = size * exp10(digits - 1 - *exponent);
    if (scaled > limit - 0.499) { /* this includes what rounds up to the limit */
        scaled /= 10;
        ++*exponent;
    }
    *whole = (int64_t)(scaled + 0.5);
    return fabs(scaled - (double)*whole) < 0.498; /* stricter, so that the limit never passes */
}

/* It takes no lock on the stream. */
static inline void print_digits(FILE *out, double value, int digits) {
    int64_t whole = 0;
    int exponent = 0;
    if (digits > QUICK_DIGITS || !(fabs(value) > 1e-99 && fabs(value) < 1e99) ||
        !round_to_digits(fabs(value), digits, &whole, &exponent)) {
        fprintf(out, "%.*g", digits, value);
        return;
    }
    /* The text is written from its end. */
    char text[QUICK_DIGITS + sizeof "-0.0000"], *const end = text + sizeof text, *at = end;
    int places = digits - 1 - exponent;
    if (exponent < -4 || exponent >= digits) {
        const int size = exponent < 0 ? -exponent : exponent;
        *--at = (char)('0' + size % 10);
        *--at = (char)('0' + size / 10);
        *--at = exponent < 0 ? '-' : '+';
        *--at = 'e';
        places = digits - 1;
    }
    for (; places > 0 && whole % 10 == 0; places--) whole /= 10;
    for (; whole > 0 || places >= 0; whole /= 10) {
        *--at = (char)('0' + whole % 10);
        if (--places == 0) *--at = '.';
    }
    if (value < 0) *--at = '-';
    fwrite_unlocked(at, 1, (size_t)(end - at), out);
}

#endif
