/* A window that slides over a file or standard input, gzipped or not. */
#ifndef MLPC_DATA_READ_INPUT_H
#define MLPC_DATA_READ_INPUT_H

#include <iconv.h>
#include <sys/stat.h>
#include <zlib.h>

#include "base/error.h"
#include "base/text.h"

enum { MAX_LINE_BYTES = 1 << 26 };

typedef struct {
    const char *name; /* for messages */
    bool piped;
    int descriptor;
    struct stat opened; /* the file as it was then */
    bool gzipped, in_member;
    z_stream stream;       /* its `next_in` and `avail_in` are what is left of `packed` */
    unsigned char *packed; /* a block of the gzipped file */
    Text window;           /* ends in NUL, and may hold others */
    size_t used;           /* the part of the window that readers are done with */
    bool ended;            /* nothing is left beyond the window */
    bool converts;
    iconv_t converter;
    Text unconverted;
    int64_t line; /* of the last input_line */
    char newline;
} Input;

/* Fills the window with the file's start. Close the input after a failure too. */
Status input_open(Input *input, const char *path);
void input_close(Input *input);

/* Fails if a regular file's size or time is no longer what it was when it was `opened`. */
Status check_file_unchanged(int descriptor, const struct stat *opened, const char *name);
#define file_changed(name, how)                                                                    \
    fail(STATUS_DATA, "%s changed while it was in use: it was %s", name, how)

/* Up to `wanted` bytes, from the window first; fewer only at the end. */
Status input_bytes(Input *input, void *to, size_t wanted, size_t *got);

/* Takes the input as text in `charset`, and widens the window to a few whole lines. */
Status input_start_text(Input *input, const char *charset);

/* Widens the window to `bytes` that are not used yet, unless it still has half as many. */
Status input_hold(Input *input, size_t bytes);

/* The value of `used` up to which input_line finds whole lines without sliding the window. */
size_t input_lines_end(const Input *input);

/* The next line with its line end, valid until the window slides. `length` is 0 at the end. */
Status input_line(Input *input, const char **line, size_t *length);

#endif
