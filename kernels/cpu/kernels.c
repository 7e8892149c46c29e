#include "kernels/cpu/kernels.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/bf16.h"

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

#ifdef WITH_X86_BF16
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Linux grants the tile registers to a whole process and its forks, on request. It refuses before
 * version 5.16, and if a thread has an alternate signal stack too small to hold them. */
static bool may_use_amx(void) {
    enum { AMX_BF16_AND_TILE = 1 << 22 | 1 << 24, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) &&
           (edx & AMX_BF16_AND_TILE) == AMX_BF16_AND_TILE &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

static const Bf16Kernels *fastest_bf16_kernels(void) {
    if (choose_kernels() != &avx512_kernels || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512bf16"))
        return NULL;
    return !limited_to("avx512") && may_use_amx() ? &amx_kernels : &avx512_bf16_kernels;
}

/* AVX512-BF16 peaks at twice the rate of fp32 on AMD's cores, and at half of it on Intel's. */
bool bf16_beats_fp32(void) {
    const Bf16Kernels *bf16 = choose_bf16_kernels();
    return bf16 == &avx512_bf16_kernels ? __builtin_cpu_is("amd") : bf16 != NULL;
}

#else
static const Bf16Kernels *fastest_bf16_kernels(void) { return NULL; }
bool bf16_beats_fp32(void) { return choose_bf16_kernels() != NULL; }
#endif

const Bf16Kernels *choose_bf16_kernels(void) {
    return limited_to("emulated") ? &emulated_bf16_kernels : fastest_bf16_kernels();
}
