#include "data/read/decimal.h"

#include <stdio.h>
#include <string.h>

#include "data/read/spelling.h"

enum { EITHER_MARK = 1 };

/* The only decimal mark under which the text is a number, EITHER_MARK, or 0 if it says nothing. */
static int mark_shown(const char *text) {
    if (!strpbrk(text, ".,")) return 0;
    const bool by_point = parse_number(text, '.', &(double){0});
    const bool by_comma = parse_number(text, ',', &(double){0});
    if (by_point) return by_comma ? EITHER_MARK : '.';
    /* 1.234.567 is as likely to be a code as a number. */
    return by_comma && strchr(text, ',') ? ',' : 0;
}

DecimalGuess decimal_guess(const Preview *preview, int first, const bool *used, int columns,
                           char model_mark) {
    int points = 0;
    int commas = 0;
    for (int column = 0; column < columns; column++) {
        for (int record = first; used[column] && record < preview->records; record++) {
            const int mark = mark_shown(cell_text(preview, record, column));
            points += mark == '.';
            commas += mark == ',';
        }
    }
    if (points || commas)
        return (DecimalGuess){.mark = commas > points ? ',' : '.', .settled = true};
    /* By custom, commas separate numbers with decimal points, and semicolons those with decimal
     * commas. A mark between thousands is believed only where the delimiter agrees. */
    const char delimiter = preview->delimiter;
    if (model_mark == ',') return (DecimalGuess){.mark = ',', .doubts_point = delimiter != ';'};
    return (DecimalGuess){.mark = '.',
                          .doubts_point = !model_mark && delimiter == ';',
                          .doubts_comma = delimiter != ','};
}

Status decimal_observe(DecimalGuess *guess, const char *text, bool used, const char *file,
                       int64_t line) {
    const int mark = mark_shown(text);
    /* A column that will not be read may confirm the guess, but cannot overturn it. */
    if (!mark || (!used && mark != guess->mark)) return STATUS_OK;
    if (mark == EITHER_MARK) {
        guess->relied_on = true;
        if (guess->unclear_line || !(strchr(text, ',') ? guess->doubts_comma : guess->doubts_point))
            return STATUS_OK;
        (void)snprintf(guess->unclear, sizeof guess->unclear, "%s", text);
        guess->unclear_line = line;
        return STATUS_OK;
    }
    if (mark != guess->mark) TRY(decimal_check(guess, file));
    if (!guess->relied_on) guess->mark = (char)mark;
    guess->settled = true;
    return STATUS_OK;
}

Status decimal_check(const DecimalGuess *guess, const char *file) {
    if (guess->settled || !guess->unclear_line) return STATUS_OK;
    return fail(STATUS_DATA,
                "%s:%ld: the %s in '%s' may mark decimals or thousands; say which is the decimal "
                "mark with --decimal , or --decimal .",
                file, (long)guess->unclear_line, strchr(guess->unclear, ',') ? "comma" : "point",
                guess->unclear);
}
