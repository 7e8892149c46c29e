#include "tests/fuzz/fuzz.h"

/* The input follows a whole member, which holds "a,b\n1,2\n" in a stored block. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const char MEMBER[] = "\x1f\x8b\x08\0\0\0\0\0\0\3\1\x08\0\xf7\xff"
                                 "a,b\n1,2\n"
                                 "\x7b\x07\x97\x0a\x08\0\0\0";
    Text file = {0};
    add_bytes(&file, MEMBER, sizeof MEMBER - 1);
    return fuzz_rest(&file, bytes, size);
}
