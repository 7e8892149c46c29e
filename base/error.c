#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/printable.h"

static _Thread_local char message[MESSAGE_BYTES];

void error_set(const char *format, ...) {
    char text[MESSAGE_BYTES] = "";
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    printable_line(message, sizeof message, text);
}

const char *error_message(void) { return message; }
