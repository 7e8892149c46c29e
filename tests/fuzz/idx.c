#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (size == 0) return 0;
    Text file = {0};
    add_bytes(&file, (const uint8_t[]){0, 0, 8 + bytes[0] % 7}, 3);
    return fuzz_rest(&file, bytes + 1, size - 1);
}
