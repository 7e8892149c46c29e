/* Include after tests/unit.h. */
#ifndef MLPC_TESTS_GPU_H
#define MLPC_TESTS_GPU_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/backend.h"

/* Without a GPU this skips the test, or fails it under MLPC_REQUIRE_GPU=1. */
static inline void need_gpu(void) {
    if (cuda_device_count() > 0) return;
    printf("SKIP: %s\n", error_message());
    const char *required = getenv("MLPC_REQUIRE_GPU");
    assert_false(required && strcmp(required, "1") == 0);
    skip();
}

#endif
