/* The checks that one path of one back end must pass on one problem. */
#ifndef MLPC_TESTS_TRIAL_H
#define MLPC_TESTS_TRIAL_H

#include "tests/verdict.h"

typedef Status (*OpenBackend)(Backend **backend, const Plan *plan);

typedef struct {
    const Problem *problem; /* solved */
    OpenBackend open;
    Plan plan; /* the problem's, with a path and a precision */
    Verdict *verdict;
} Trial;

typedef struct {
    const char *name;
    void (*run)(const Trial *trial);
} TrialCheck;

/* How far off a gradient may be, as a share of its size. */
double gradient_bound(const Plan *plan);

/* Starts with the gradient's, and ends in one with no name. */
C_API const TrialCheck trial_checks[];

#endif
