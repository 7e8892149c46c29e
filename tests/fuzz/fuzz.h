/* Each libFuzzer target steers its input to one parser, and all share the property tests' rules. */
#ifndef MLPC_TESTS_FUZZ_FUZZ_H
#define MLPC_TESTS_FUZZ_FUZZ_H

#include <stdlib.h>

#include "tests/sample.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static inline int require(const char *broken_rule) {
    if (!broken_rule) return 0;
    fprintf(stderr, "broken rule: %s\n", broken_rule);
    abort();
}

/* Takes a file's start, and frees it. */
static inline int fuzz_rest(Text *file, const uint8_t *bytes, size_t size) {
    add_bytes(file, bytes, size);
    require(check_any_file(file->chars, file->length));
    text_free(file);
    return 0;
}

#endif
