/* Files in memory, and what data/ makes of them. */
#ifndef MLPC_TESTS_SAMPLE_H
#define MLPC_TESTS_SAMPLE_H

#include "data/encode/training.h"

typedef struct {
    int descriptor;
    char path[32];
} MemoryFile;

MemoryFile memory_file(const void *bytes, size_t size);

/* The start of a version 1 NPY file with this dict. */
void add_npy_header(Text *file, const char *dict);
void add_bytes(Text *file, const void *bytes, size_t size);

/* Set `source`, `kept` and `options` as wanted, then load. */
typedef struct {
    Source source;
    const Encoding *kept;
    DataOptions options;
    Dataset *dataset;
    Training training;
    Text notes;
} Sample;

/* Loads the bytes and prepares them for training. `labels` is text, or NULL. */
Status sample_prepare(Sample *sample, const void *bytes, size_t size, const char *labels);
Status sample_text(Sample *sample, const char *text);
void sample_free(Sample *sample);

/* One row by data/encode/formula.h alone, with no padding. */
void sample_encode_row(const Encoding *encoding, float *x, const double *values);

/* Streams the bytes through an encoding, and writes each row's inputs as a line of `rows`. */
Status sample_encode(Text *rows, const Encoding *encoding, const void *bytes, size_t size,
                     Want want, Text *notes);

/* What must hold of any bytes: each returns a broken rule, or NULL. The fuzzers and the property
 * tests share them. */
const char *check_any_file(const void *bytes, size_t size);
const char *check_any_encoding(const void *json, size_t size);

#endif
