#include "tests/fuzz/fuzz.h"

/* Half of the inputs are a raw header. The others get a sound one, so as to reach the values. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (size < 3) return 0;
    Text file = {0};
    if (bytes[0] & 1) {
        add_bytes(&file, "\x93NUMPY", 6);
        return fuzz_rest(&file, bytes + 1, size - 1);
    }
    const size_t cell = 1U << (bytes[1] & 3);
    const size_t columns = 1 + bytes[2] % 48;
    const size_t rows = (size - 3) / cell / columns;
    char dict[100];
    snprintf(dict, sizeof dict, "{'descr': '%c%c%zu', 'fortran_order': %s, 'shape': (%zu, %zu)}",
             bytes[0] & 2 ? '<' : '>', "fiub"[bytes[1] >> 6], cell, bytes[0] & 4 ? "True" : "False",
             rows, columns);
    add_npy_header(&file, dict);
    return fuzz_rest(&file, bytes + 3, rows * columns * cell);
}
