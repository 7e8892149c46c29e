#include "tests/sample.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/grow.h"
#include "data/encode/match.h"

enum { MOST_CHECKED_INPUTS = 1 << 12 };

MemoryFile memory_file(const void *bytes, size_t size) {
    MemoryFile file = {memfd_create("sample", 0), ""};
    if (file.descriptor < 0 || write(file.descriptor, bytes, size) != (ssize_t)size) abort();
    snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.descriptor);
    return file;
}

void add_bytes(Text *file, const void *bytes, size_t size) {
    if (GROW(file->chars, file->capacity, file->length + size + 1)) abort();
    memcpy(file->chars + file->length, bytes, size);
    file->length += size;
}

void add_npy_header(Text *file, const char *dict) {
    add_bytes(file, "\x93NUMPY\1\0\x76\0", 10);
    text_add(file, "%-117s\n", dict);
}

Status sample_prepare(Sample *sample, const void *bytes, size_t size, const char *labels) {
    const MemoryFile file = memory_file(bytes, size);
    const MemoryFile label_file = memory_file(labels ? labels : "", labels ? strlen(labels) : 0);
    Source source = sample->source;
    source.path = file.path;
    source.labels = labels ? label_file.path : NULL;
    text_add(&sample->notes, "%s", "");
    const Status status = dataset_load_for(&sample->dataset, &source, sample->kept, &sample->notes);
    close(file.descriptor);
    close(label_file.descriptor);
    TRY(status);
    TRY(training_prepare(&sample->training, sample->dataset, NULL, sample->kept, &sample->options,
                         &sample->notes));
    encoding_describe(sample->training.encoding, false, &sample->notes);
    return STATUS_OK;
}

Status sample_text(Sample *sample, const char *text) {
    return sample_prepare(sample, text, strlen(text), NULL);
}

void sample_free(Sample *sample) {
    training_free(&sample->training);
    dataset_free(sample->dataset);
    text_free(&sample->notes);
    sample->dataset = NULL;
}

typedef struct {
    Text *rows;
    const Encoding *encoding;
} Printer;

static Status print_rows(const Examples *piece, void *context) {
    const Printer *printer = context;
    const Rows rows = examples_rows(piece);
    float *x = NULL;
    TRY(NEW(x, printer->encoding->inputs + PAD));
    for (int32_t row = 0; row < rows.count; row++) {
        rows.fill(rows.source, &row, 1, x, NULL);
        for (int i = 0; i < printer->encoding->inputs; i++)
            text_add(printer->rows, "%s%.9g", i ? " " : "", x[i]);
        text_add(printer->rows, "\n");
    }
    free(x);
    return STATUS_OK;
}

void sample_encode_row(const Encoding *encoding, float *x, const double *values) {
    for (int i = 0; i < encoding->features; i++) {
        code_apply(x, values[i], &encoding->feature[i].code);
        x += code_width(&encoding->feature[i].code);
    }
}

Status sample_encode(Text *rows, const Encoding *encoding, const void *bytes, size_t size,
                     Want want, Text *notes) {
    const MemoryFile file = memory_file(bytes, size);
    const Source source = {.path = file.path};
    Printer printer = {rows, encoding};
    const Status status = examples_stream(&source, encoding, want, print_rows, &printer, notes);
    close(file.descriptor);
    return status;
}

static const char *check_examples(const Examples *examples, const Encoding *encoding) {
    static float x[MOST_CHECKED_INPUTS + PAD];
    static union {
        int32_t label;
        float targets[MOST_CHECKED_INPUTS + PAD];
    } y;
    const Rows rows = examples_rows(examples);
    if (rows.count < 1) return "there are no training rows";
    for (int32_t row = 0; row < rows.count; row++) {
        rows.fill(rows.source, &row, 1, x, &y);
        for (int i = 0; i < encoding->inputs; i++)
            if (!(fabsf(x[i]) <= 100)) return "a training row has a huge or non-finite input";
        if (encoding->task == TASK_CLASSIFY && (y.label < 0 || y.label >= encoding->outputs))
            return "a label is out of range";
        for (int i = 0; encoding->task == TASK_REGRESS && i < encoding->outputs; i++)
            if (!isfinite(y.targets[i])) return "a target is not finite";
    }
    return NULL;
}

static const char *check_round_trip(const Encoding *encoding) {
    json_t *json = encoding_to_json(encoding);
    Encoding *direct = NULL;
    json_t *copied = encoding_copy(&direct, encoding) ? NULL : encoding_to_json(direct);
    char *text = json_dumps(copied, 0);
    json_decref(copied);
    encoding_free(direct);
    json_t *parsed = text ? json_loads(text, 0, NULL) : NULL;
    Encoding *copy = NULL;
    json_t *again = encoding_from_json(&copy, parsed) ? NULL : encoding_to_json(copy);
    const bool same = again && json_equal(json, again) && copy->inputs == encoding->inputs;
    json_decref(json);
    json_decref(parsed);
    json_decref(again);
    free(text);
    encoding_free(copy);
    return same ? NULL : "an encoding does not survive a copy and JSON";
}

const char *check_any_file(const void *bytes, size_t size) {
    Sample sample = {.options.val_split = -1};
    error_set("%s", "");
    const Status status = sample_prepare(&sample, bytes, size, NULL);
    const Encoding *encoding = sample.training.encoding;
    const char *broken = status && !*error_message() ? "a refusal has no message" : NULL;
    if (!status && encoding->inputs <= MOST_CHECKED_INPUTS) {
        broken = check_examples(sample.training.train, encoding);
        if (!broken) broken = check_round_trip(encoding);
        (void)dataset_fingerprint(sample.dataset);
        (void)sample_encode(NULL, encoding, bytes, size, WANT_TARGETS, &sample.notes);
    }
    sample_free(&sample);
    return broken;
}

const char *check_any_encoding(const void *json, size_t size) {
    static const char *const FILES[] = {"a,b,y\n1,red,0\n,blue,1\n", "1,2\n", "1,2,3\n", "1 1:2\n"};
    json_t *parsed = json_loadb(json, size, 0, NULL);
    Encoding *encoding = NULL;
    const char *broken = NULL;
    if (encoding_from_json(&encoding, parsed) == STATUS_OK) {
        broken = check_round_trip(encoding);
        Text notes = {0};
        encoding_describe(encoding, true, &notes);
        for (size_t i = 0; i < 2 * sizeof FILES / sizeof *FILES; i++)
            (void)sample_encode(NULL, encoding, FILES[i / 2], strlen(FILES[i / 2]),
                                i % 2 ? WANT_TARGETS : WANT_INPUTS, &notes);
        text_free(&notes);
    }
    encoding_free(encoding);
    json_decref(parsed);
    return broken;
}
