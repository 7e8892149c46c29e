/* Text that a terminal shows, and does not obey. Names, cells and paths come from files, so each
 * control character in them, and each byte that is not UTF-8, is spelled out as \x1b is. */
#ifndef MLPC_BASE_PRINTABLE_H
#define MLPC_BASE_PRINTABLE_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ESCAPE_BYTES = sizeof "\\x1b" - 1 };

/* The bytes in the first character; or 0 if it is a control, C1 included, or is not UTF-8. */
static inline size_t printable_length(const unsigned char *text) {
    if (*text < 0x80) return *text >= ' ' && *text != 0x7f;
    if (*text < 0xc2 || *text > 0xf4) return 0;
    static const unsigned LEAST[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    const size_t length = *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
    unsigned code = *text & 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    const bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= LEAST[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

static inline void printable_write(char *to, size_t room, const char *text, bool keep_layout) {
    size_t used = 0;
    while (*text && used + ESCAPE_BYTES < room) {
        const bool layout = *text == '\t' || *text == '\n' || (*text == '\r' && text[1] == '\n');
        const size_t length =
            layout && keep_layout ? 1 : printable_length((const unsigned char *)text);
        if (length)
            memcpy(to + used, text, length);
        else
            (void)snprintf(to + used, room - used, "\\x%02x", (unsigned char)*text);
        used += length ? length : ESCAPE_BYTES;
        text += length ? length : 1;
    }
    to[used] = 0;
}

/* Line ends are spelled out too. Cuts the text short where `room` runs out. */
static inline void printable_line(char *line, size_t room, const char *text) {
    printable_write(line, room, text, false);
}

/* Keeps tabs and line ends. The caller frees the copy, which is NULL if memory ran out. */
static inline char *printable_copy(const char *text) {
    const size_t room = ESCAPE_BYTES * strlen(text) + 1;
    char *copy = malloc(room);
    if (copy) printable_write(copy, room, text, true);
    return copy;
}

#endif
