#include "data/read/foreign.h"

#include <string.h>

typedef struct {
    const char *name, *advice;
    size_t offset;
    const char *bytes;
    size_t length;
} Signature;

#define AT(offset, bytes) offset, bytes, sizeof(bytes) - 1
static const char UNPACK[] = "unpack it", CONVERT[] = "save it as CSV or NPY";

/* Each is long enough that no table's first line matches: a column may well be named PAR1. */
static const Signature SIGNATURES[] = {
    {"a zip archive, such as .npz or .xlsx", "unzip it, or save it as CSV", AT(0, "PK\3\4")},
    {"compressed with bzip2", UNPACK, AT(4, "1AY&SY")},
    {"compressed with xz", UNPACK, AT(0, "\3757zXZ\0")},
    {"compressed with zstd", UNPACK, AT(0, "\x28\xb5\x2f\xfd")},
    {"compressed with lz4", UNPACK, AT(0, "\x04\x22\x4d\x18")},
    {"gzipped twice", UNPACK, AT(0, "\x1f\x8b")},
    {"a 7z archive", UNPACK, AT(0, "7z\xbc\xaf\x27\x1c")},
    {"a tar archive", UNPACK, AT(257, "ustar\0")},
    {"a tar archive", UNPACK, AT(257, "ustar  \0")},
    {"a Parquet file", CONVERT, AT(0, "PAR1\x15")},
    {"an Arrow or Feather file", CONVERT, AT(0, "ARROW1\0")},
    {"an HDF5 file", CONVERT, AT(0, "\x89HDF")},
    {"a MATLAB file", CONVERT, AT(124, "\0\1IM")},
    {"an Office file, such as .xls", CONVERT, AT(0, "\xd0\xcf\x11\xe0")},
    {"an SQLite database", CONVERT, AT(0, "SQLite format 3\0")},
    {"a Python pickle", CONVERT, AT(0, "\x80\x04\x95")},
    {"a Python pickle", CONVERT, AT(0, "\x80\x05\x95")},
    {"JSON", CONVERT, AT(0, "{\"")},
    {"JSON", CONVERT, AT(0, "[{\"")},
    {"JSON", CONVERT, AT(0, "[\n  {\n")},
    {"a PDF file", CONVERT, AT(0, "%PDF-1.")},
};

static bool has_signature(const Text *start, const Signature *signature) {
    return start->length >= signature->offset + signature->length &&
           memcmp(start->chars + signature->offset, signature->bytes, signature->length) == 0;
}

/* Text in UTF-16 has NULs too, but it starts with a byte order mark or lacks the other controls. */
static bool looks_binary(const Text *start) {
    enum { EXAMINED = 1024 };
    if (strncmp(start->chars, "\xff\xfe", 2) == 0 || strncmp(start->chars, "\xfe\xff", 2) == 0)
        return false;
    bool control = false;
    for (size_t i = 0; i < start->length && i < EXAMINED; i++)
        control |= start->chars[i] > 0 && start->chars[i] < '\a';
    return control && memchr(start->chars, 0, start->length);
}

static Status refuse(const Input *input, const char *format, const char *advice) {
    return fail(STATUS_DATA,
                "%s: this is %s; %s. The formats that mlpc reads are CSV, TSV, LIBSVM, NPY and "
                "IDX, plain or gzipped",
                input->name, format, advice);
}

Status refuse_foreign_format(const Input *input, const char *charset) {
    for (size_t i = 0; i < sizeof SIGNATURES / sizeof *SIGNATURES; i++)
        if (has_signature(&input->window, &SIGNATURES[i]))
            return refuse(input, SIGNATURES[i].name, SIGNATURES[i].advice);
    if (charset || !looks_binary(&input->window)) return STATUS_OK;
    return refuse(input, "a binary file of an unknown format", CONVERT);
}
