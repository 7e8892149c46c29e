/* What the GPU at hand can run. */
#ifndef MLPC_TESTS_CARDS_H
#define MLPC_TESTS_CARDS_H

#include <stdlib.h>
#include <string.h>

#include "tests/problem.h"

static inline bool gpu_takes(const Case *spec, const char *path, Precision precision) {
    Problem problem;
    problem_open(&problem, spec);
    problem.plan.path = path;
    problem.plan.precision = precision;
    Backend *backend = NULL;
    const bool takes = cuda_open(&backend, &problem.plan) != STATUS_USAGE;
    if (backend) backend->ops.close(backend);
    problem_close(&problem);
    return takes;
}

/* Whether the last refusal was for the card or the build, whatever the case. */
static inline bool card_lacks_path(void) {
    const char *why = error_message();
    return strstr(why, "needs an H100") || strstr(why, "sm_75 card") || strstr(why, "CARDS");
}

static inline bool gpu_is_hopper(void) {
    return gpu_takes(problem_cases, "cluster", PRECISION_BF16);
}

/* Whether a test may set MLPC_CARD, and unset it afterwards. */
static inline bool gpu_can_imitate(void) { return !getenv("MLPC_CARD") && gpu_is_hopper(); }

#endif
