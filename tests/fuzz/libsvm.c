#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Text file = {0};
    text_add(&file, "0 1:1\n");
    return fuzz_rest(&file, bytes, size);
}
