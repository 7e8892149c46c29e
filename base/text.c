#include "base/text.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/grow.h"

static locale_t the_c_locale;

static void make_c_locale(void) { the_c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0); }

locale_t c_locale(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_c_locale);
    return the_c_locale;
}

void text_add(Text *text, const char *format, ...) {
    if (!text || text->failed) return;
    const locale_t host = uselocale(c_locale());
    va_list arguments;
    const size_t room = text->capacity - text->length;
    va_start(arguments, format);
    const int length = vsnprintf(room ? text->chars + text->length : NULL, room, format, arguments);
    va_end(arguments);
    text->failed =
        length < 0 || GROW(text->chars, text->capacity, text->length + (size_t)length + 1);
    if (!text->failed && (size_t)length >= room) {
        va_start(arguments, format);
        (void)vsnprintf(text->chars + text->length, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    if (!text->failed) text->length += (size_t)length;
    uselocale(host);
}

void text_free(Text *text) {
    free(text->chars);
    *text = (Text){0};
}

NumberText number_text(double value) {
    NumberText text;
    const locale_t host = uselocale(c_locale());
    for (int digits = 15; digits <= 17; digits++) {
        (void)snprintf(text.chars, sizeof text.chars, "%.*g", digits, value);
        if (strtod(text.chars, NULL) == value) break;
    }
    uselocale(host);
    return text;
}
