#include "data/read/input.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/grow.h"

enum { BLOCK = 1 << 16, SAMPLE_LINES = 32, MOST_AT_ONCE = 1 << 30 };
static const unsigned char GZIP_MAGIC[] = {0x1f, 0x8b};

/* Gives fewer bytes than `wanted` only at the end of the file. */
static Status read_file(const Input *input, void *to, size_t wanted, size_t *got) {
    for (*got = 0; *got < wanted;) {
        const ssize_t count = read(input->descriptor, (char *)to + *got, wanted - *got);
        if (count == 0) break;
        if (count < 0 && errno != EINTR) return file_fail("read", input->name);
        if (count > 0) *got += (size_t)count;
    }
    return STATUS_OK;
}

/* A gzip file is a series of members, which tapes and archives pad with zeros. zlib's own gzread
 * would stop in silence at padding, or at anything else that is not a member. */
static Status inflate_some(Input *input) {
    z_stream *stream = &input->stream;
    for (; !input->in_member && *stream->next_in == 0; stream->next_in++)
        if (--stream->avail_in == 0) return STATUS_OK;
    if (!input->in_member && *stream->next_in != GZIP_MAGIC[0])
        return fail(STATUS_DATA, "%s: something that is not gzip follows the gzip data",
                    input->name);
    const int result = inflate(stream, Z_NO_FLUSH);
    if (result == Z_MEM_ERROR) return out_of_memory(BLOCK, 1);
    if (result != Z_OK && result != Z_STREAM_END)
        return fail(STATUS_DATA, "%s: the gzip data is damaged", input->name);
    input->in_member = result == Z_OK;
    if (!input->in_member) (void)inflateReset(stream);
    return STATUS_OK;
}

static Status read_gzip(Input *input, void *to, size_t wanted, size_t *got) {
    z_stream *stream = &input->stream;
    stream->next_out = to;
    stream->avail_out = (uInt)wanted;
    while (stream->avail_out > 0) {
        if (stream->avail_in == 0) {
            size_t count = 0;
            TRY(read_file(input, input->packed, BLOCK, &count));
            if (count == 0 && input->in_member)
                return fail(STATUS_DATA, "%s: the gzip data is truncated", input->name);
            if (count == 0) break;
            stream->next_in = input->packed;
            stream->avail_in = (uInt)count;
        }
        TRY(inflate_some(input));
    }
    *got = wanted - stream->avail_out;
    return STATUS_OK;
}

static Status read_stream(Input *input, void *to, size_t wanted, size_t *got) {
    TRY(input->gzipped ? read_gzip(input, to, wanted, got) : read_file(input, to, wanted, got));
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

/* Drops what readers are done with, and adds the next block. */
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

/* The first block, which is in the window, turns out to be gzip. */
static Status start_inflating(Input *input) {
    enum { GZIP_WRAPPER = 16 };
    input->packed = (unsigned char *)input->window.chars;
    input->stream = (z_stream){.next_in = input->packed, .avail_in = (uInt)input->window.length};
    input->window = (Text){0};
    if (inflateInit2(&input->stream, MAX_WBITS + GZIP_WRAPPER) != Z_OK)
        return out_of_memory(BLOCK, 1);
    input->gzipped = true;
    return widen(input);
}

Status input_open(Input *input, const char *path) {
    const bool piped = strcmp(path, "-") == 0;
    *input = (Input){.name = piped ? "standard input" : path, .piped = piped};
    input->descriptor =
        piped ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    if (input->descriptor < 0 || fstat(input->descriptor, &input->opened) != 0)
        return file_fail("open", input->name);
    TRY(widen(input));
    const bool gzipped = input->window.length >= sizeof GZIP_MAGIC &&
                         memcmp(input->window.chars, GZIP_MAGIC, sizeof GZIP_MAGIC) == 0;
    return gzipped ? start_inflating(input) : STATUS_OK;
}

/* The descriptor keeps the old file when a new one is renamed over it, so that does no harm. */
Status check_file_unchanged(int descriptor, const struct stat *opened, const char *name) {
    if (!S_ISREG(opened->st_mode)) return STATUS_OK;
    struct stat now;
    if (fstat(descriptor, &now) != 0) return file_fail("read", name);
    if (now.st_size < opened->st_size) return file_changed(name, "cut short");
    const bool same = now.st_size == opened->st_size &&
                      now.st_mtim.tv_sec == opened->st_mtim.tv_sec &&
                      now.st_mtim.tv_nsec == opened->st_mtim.tv_nsec;
    return same ? STATUS_OK : file_changed(name, "written to");
}

void input_close(Input *input) {
    if (input->name && input->descriptor >= 0) close(input->descriptor);
    if (input->gzipped) (void)inflateEnd(&input->stream);
    free(input->packed);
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
