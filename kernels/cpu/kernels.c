#include "kernels/cpu/kernels.h"

#include <stdlib.h>
#include <string.h>

static bool limited_to(const char *kind) {
    const char *limit = getenv("MLPC_VECTORS");
    return limit && strcmp(limit, kind) == 0;
}

#ifdef __x86_64__
#include <pmmintrin.h>

static const Kernels *widest_kernels(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return &portable_kernels;
    if (limited_to("avx2") || !__builtin_cpu_supports("avx512f") ||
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
static const Kernels *widest_kernels(void) {
#ifdef __aarch64__
    return &neon_kernels;
#else
    return &portable_kernels;
#endif
}

unsigned denormals_off(void) { return 0; }
void denormals_restore(unsigned mode) { (void)mode; }
#endif

const Kernels *choose_kernels(void) {
    return limited_to("portable") ? &portable_kernels : widest_kernels();
}
