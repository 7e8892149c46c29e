/* Text that grows as it is written, the same in every locale. */
#ifndef MLPC_BASE_TEXT_H
#define MLPC_BASE_TEXT_H

#include <locale.h>
#include <stdbool.h>
#include <stddef.h>

/* Starts as {0}. `chars` is NULL until the first addition, and ends in NUL from then on. */
typedef struct {
    char *chars;
    size_t length, capacity;
    bool failed; /* memory ran out, and something is missing */
} Text;

/* Does nothing when `text` is NULL, so a caller that wants no notes passes none. */
void text_add(Text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
void text_free(Text *text);

typedef struct {
    char chars[32];
} NumberText;

/* Reads back as the same double, with 15 digits or fewer where those suffice. */
NumberText number_text(double value);

locale_t c_locale(void);

#endif
