#include "data/read/input.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/grow.h"

enum { BLOCK = 1 << 16, SAMPLE_LINES = 32, MOST_AT_ONCE = 1 << 30 };

static Status read_stream(Input *input, void *to, size_t wanted, size_t *got) {
    const int count = gzread(input->stream, to, (unsigned)wanted);
    int error = Z_OK;
    (void)gzerror(input->stream, &error);
    if (error == Z_ERRNO) return fail(STATUS_IO, "cannot read %s: %m", input->name);
    if (error == Z_MEM_ERROR) return out_of_memory(BLOCK, 1);
    if (error != Z_OK || count < 0)
        return fail(STATUS_DATA, "%s: the gzip data is %s", input->name,
                    error == Z_BUF_ERROR ? "truncated" : "damaged");
    *got = (size_t)count;
    input->ended = *got < wanted;
    return STATUS_OK;
}

static void drop_front(Text *text, size_t bytes) {
    if (bytes == 0) return;
    text->length -= bytes;
    memmove(text->chars, text->chars + bytes, text->length + 1);
}

/* A character cut by the block's end waits for the next block. */
static Status convert(Input *input) {
    Text *window = &input->window;
    char *from = input->unconverted.chars;
    size_t left = input->unconverted.length;
    size_t room = 16 * left;
    TRY(GROW(window->chars, window->capacity, window->length + room + 1));
    char *to = window->chars + window->length;
    const bool stuck = iconv(input->converter, &from, &left, &to, &room) == (size_t)-1;
    *to = 0;
    window->length = (size_t)(to - window->chars);
    if (stuck && (errno != EINVAL || input->ended))
        return fail(STATUS_DATA, "%s: the text is not in the encoding that --encoding names",
                    input->name);
    drop_front(&input->unconverted, input->unconverted.length - left);
    return STATUS_OK;
}

static Status widen(Input *input) {
    drop_front(&input->window, input->used);
    input->used = 0;
    Text *text = input->converts ? &input->unconverted : &input->window;
    TRY(GROW(text->chars, text->capacity, text->length + BLOCK + 1));
    size_t got = 0;
    TRY(read_stream(input, text->chars + text->length, BLOCK, &got));
    text->length += got;
    text->chars[text->length] = 0;
    return input->converts ? convert(input) : STATUS_OK;
}

Status input_open(Input *input, const char *path) {
    const bool piped = strcmp(path, "-") == 0;
    *input = (Input){.name = piped ? "standard input" : path, .piped = piped};
    input->descriptor =
        piped ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    if (input->descriptor < 0) return fail(STATUS_IO, "cannot open %s: %m", input->name);
    input->stream = gzdopen(input->descriptor, "rb");
    if (!input->stream) {
        close(input->descriptor);
        return out_of_memory(BLOCK, 1);
    }
    (void)gzbuffer(input->stream, BLOCK / 2);
    return widen(input);
}

void input_close(Input *input) {
    if (input->stream) (void)gzclose(input->stream);
    if (input->converts) iconv_close(input->converter);
    text_free(&input->window);
    text_free(&input->unconverted);
    *input = (Input){0};
}

Status input_bytes(Input *input, void *to, size_t wanted, size_t *got) {
    const size_t held = input->window.length - input->used;
    *got = held < wanted ? held : wanted;
    memcpy(to, input->window.chars + input->used, *got);
    input->used += *got;
    while (*got < wanted && !input->ended) {
        const size_t left = wanted - *got;
        size_t more = 0;
        TRY(read_stream(input, (char *)to + *got, left < MOST_AT_ONCE ? left : MOST_AT_ONCE,
                        &more));
        *got += more;
    }
    return STATUS_OK;
}

static Status start_converting(Input *input, const char *charset) {
    input->converter = iconv_open("UTF-8", charset);
    if ((intptr_t)input->converter == -1)
        return fail(STATUS_USAGE, "--encoding %s is unknown; `iconv -l` lists the names", charset);
    input->converts = true;
    input->unconverted = input->window;
    input->window = (Text){0};
    return convert(input);
}

Status input_start_text(Input *input, const char *charset) {
    if (charset) TRY(start_converting(input, charset));
    const Text *window = &input->window;
    size_t lines = 0;
    for (size_t at = 0;;) {
        for (; at < window->length; at++)
            lines += window->chars[at] == '\n' || window->chars[at] == '\r';
        if (input->ended || lines >= SAMPLE_LINES || at > MAX_LINE_BYTES) break;
        TRY(widen(input));
    }
    input->newline = memchr(window->chars, '\n', window->length) ? '\n' : '\r';
    if (strncmp(window->chars, "\xEF\xBB\xBF", 3) == 0) input->used = 3;
    return STATUS_OK;
}

Status input_hold(Input *input, size_t bytes) {
    if (input->window.length - input->used >= bytes / 2) return STATUS_OK;
    while (!input->ended && input->window.length - input->used < bytes) TRY(widen(input));
    return STATUS_OK;
}

size_t input_lines_end(const Input *input) {
    const char *last = memrchr(input->window.chars, input->newline, input->window.length);
    return last ? (size_t)(last + 1 - input->window.chars) : 0;
}

Status input_line(Input *input, const char **line, size_t *length) {
    input->line++;
    for (size_t searched = 0;;) {
        const size_t held = input->window.length - input->used;
        *line = input->window.chars + input->used;
        const char *end = memchr(*line + searched, input->newline, held - searched);
        if (end || input->ended) {
            *length = end ? (size_t)(end + 1 - *line) : held;
            input->used += *length;
            return STATUS_OK;
        }
        if (held > MAX_LINE_BYTES)
            return fail(STATUS_DATA, "%s:%ld: the line is longer than %d MiB", input->name,
                        (long)input->line, MAX_LINE_BYTES >> 20);
        searched = held;
        TRY(widen(input));
    }
}
