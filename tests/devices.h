/* Shell tests that run once on the CPU, and again on a GPU if there is one. Each starts with t.csv,
 * and with its device in $DEVICE. */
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

static inline void need_device(void) {
    const char *device = getenv("DEVICE");
    if (device && !strcmp(device, "cuda")) need_gpu();
}

#define cpu_test(test) cmocka_unit_test_setup_teardown(test, on_cpu, shell_leave)
#define gpu_test(test)                                                                             \
    { "gpu_" #test, test, on_gpu, shell_leave, NULL }
#define device_tests(test) cpu_test(test), gpu_test(test)

#endif
