#include "kernels/cpu/kernels.h"

#ifdef __x86_64__
#include <pmmintrin.h>
#include <stdlib.h>
#include <string.h>

const Kernels *choose_kernels(void) {
    const char *limit = getenv("MLPC_VECTORS");
    if (!limit) limit = "";
    if (strcmp(limit, "portable") == 0 || !__builtin_cpu_supports("avx2") ||
        !__builtin_cpu_supports("fma"))
        return &portable_kernels;
    if (strcmp(limit, "avx2") == 0 || !__builtin_cpu_supports("avx512f") ||
        !__builtin_cpu_supports("avx512dq"))
        return &avx2_kernels;
    return &avx512_kernels;
}

unsigned denormals_off(void) {
    const unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
    return mode;
}

void denormals_restore(unsigned mode) { _mm_setcsr(mode); }

#else
const Kernels *choose_kernels(void) { return &portable_kernels; }
unsigned denormals_off(void) { return 0; }
void denormals_restore(unsigned mode) { (void)mode; }
#endif
