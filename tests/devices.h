/* Shell tests that run once on the CPU, and again on a GPU if there is one. Each starts with t.csv,
 * and with its device in $DEVICE. A bf16_test runs on the CPU, with that flag in $PRECISION. */
#ifndef MLPC_TESTS_DEVICES_H
#define MLPC_TESTS_DEVICES_H

#include <stdlib.h>
#include <string.h>

#include "tests/shell.h"

#include "tests/gpu.h"

static inline int enter(void **state, const char *device) {
    const int failed = shell_enter(state);
    if (!failed) write_table("t.csv", 400);
    setenv("DEVICE", device, 1);
    return failed;
}
static inline int on_cpu(void **state) { return enter(state, "cpu"); }
static inline int on_gpu(void **state) { return enter(state, "cuda"); }

static inline int in_bf16(void **state) {
    const int failed = on_cpu(state);
    setenv("PRECISION", "--precision bf16", 1);
    if (!cpu_has_bf16()) setenv("MLPC_VECTORS", "emulated", 1);
    return failed;
}

static inline int leave_bf16(void **state) {
    unsetenv("PRECISION");
    unsetenv("MLPC_VECTORS");
    return shell_leave(state);
}

static inline void need_device(void) {
    const char *device = getenv("DEVICE");
    if (device && !strcmp(device, "cuda")) need_gpu();
}

#define cpu_test(test) cmocka_unit_test_setup_teardown(test, on_cpu, shell_leave)
#define gpu_test(test)                                                                             \
    { "gpu_" #test, test, on_gpu, shell_leave, NULL }
#define bf16_test(test)                                                                            \
    { "bf16_" #test, test, in_bf16, leave_bf16, NULL }
#define device_tests(test) cpu_test(test), gpu_test(test)

#endif
