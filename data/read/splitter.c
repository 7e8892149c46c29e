#include "data/read/splitter.h"

#include <jansson.h>
#include <string.h>

#include "base/grow.h"

/* libcsv trims neither the spaces inside quotes nor no-break spaces. */
static SplitCell trim(char *text, size_t length, bool quoted) {
    static const char NO_BREAK[] = "\xC2\xA0";
    char *end = text + length;
    while (*text == ' ' || strncmp(text, NO_BREAK, 2) == 0) text += *text == ' ' ? 1 : 2;
    while (end > text && (end[-1] == ' ' || (end - text > 1 && memcmp(end - 2, NO_BREAK, 2) == 0)))
        *(end -= end[-1] == ' ' ? 1 : 2) = 0;
    return (SplitCell){text, (size_t)(end - text), quoted};
}

static void pass_cell(void *text, size_t length, void *context) {
    Splitter *splitter = context;
    if (length > 0 || splitter->quoted || splitter->delimiter != ' ')
        splitter->on_cell(splitter->context, trim(text, length, splitter->quoted));
    splitter->quoted = false;
}

static void pass_record(int terminator, void *context) {
    (void)terminator;
    const Splitter *splitter = context;
    splitter->on_record(splitter->context);
}

void splitter_start(Splitter *splitter, char delimiter) {
    splitter->delimiter = delimiter;
    (void)csv_init(&splitter->parser, CSV_APPEND_NULL);
    csv_set_delim(&splitter->parser, (unsigned char)delimiter);
    csv_set_blk_size(&splitter->parser, 1 << 16);
}

void splitter_free(Splitter *splitter) {
    csv_free(&splitter->parser);
    text_free(&splitter->copy);
}

static Status parse(Splitter *splitter, const char *text, size_t length) {
    if (csv_parse(&splitter->parser, text, length, pass_cell, pass_record, splitter) == length)
        return STATUS_OK;
    return out_of_memory(length, 1);
}

/* libcsv does not say which cells were quoted, and knows only one delimiter. So a line with quotes,
 * or with tabs among its spaces, goes in one cell at a time. */
Status splitter_feed(Splitter *splitter, const char *line, size_t length) {
    const char delimiter = splitter->delimiter;
    const char other = delimiter == ' ' ? '\t' : delimiter;
    if (!memchr(line, '"', length) && (other == delimiter || !memchr(line, other, length)))
        return parse(splitter, line, length);
    for (const char *end = line + length; line < end;) {
        const char *at = line;
        for (; at < end && *at != delimiter && *at != other; at++) splitter->quoted |= *at == '"';
        const bool delimited = at < end && *at == delimiter;
        TRY(parse(splitter, line, (size_t)(at - line) + delimited));
        if (at < end && !delimited) TRY(parse(splitter, &delimiter, 1));
        line = at + (at < end);
    }
    return STATUS_OK;
}

bool splitter_finish(Splitter *splitter, bool strict) {
    /* Strict only now, because a quote inside a cell, as in 5" disk, is common and harmless. */
    if (strict)
        (void)csv_set_opts(&splitter->parser, CSV_APPEND_NULL | CSV_STRICT | CSV_STRICT_FINI);
    return csv_fini(&splitter->parser, pass_cell, pass_record, splitter) == 0;
}

Status copy_cell(SplitCell *cell, Text *copy, const char *text, size_t length, bool quoted) {
    TRY(GROW(copy->chars, copy->capacity, length + 1));
    memcpy(copy->chars, text, length);
    copy->chars[length] = 0;
    *cell = trim(copy->chars, length, quoted);
    return STATUS_OK;
}

static bool is_blank(char c) { return c == ' ' || c == '\t'; }

Status splitter_simple_cell(Splitter *splitter, const char *text, size_t length, SplitCell *cell) {
    const char *end = text + length;
    while (text < end && is_blank(*text)) text++;
    while (text < end && is_blank(end[-1])) end--;
    const bool quoted = text < end && *text == '"';
    return copy_cell(cell, &splitter->copy, text + quoted, (size_t)(end - text) - (quoted ? 2 : 0),
                     quoted);
}

Status check_text(SplitCell cell, const char *file, int64_t line) {
    json_t *string = strlen(cell.text) == cell.length ? json_stringn(cell.text, cell.length) : NULL;
    if (!string)
        return fail(STATUS_DATA,
                    "%s:%ld: this is not UTF-8 text, nor an IDX or NPY file; if it is text, name "
                    "its encoding, as in --encoding windows-1252 or --encoding utf-16",
                    file, (long)line);
    json_decref(string);
    return STATUS_OK;
}
