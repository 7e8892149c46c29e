/* Comparisons that describe a failure and carry on, so that one run shows all that is wrong. */
#ifndef MLPC_TESTS_VERDICT_H
#define MLPC_TESTS_VERDICT_H

#include <stdio.h>

#include "tests/problem.h"

/* What fp32 arithmetic alone may be off by: 2^-24 times the root of 40000 terms, and a margin. */
#define FP32_BOUND 2e-5

typedef struct {
    FILE *log;
    char subject[128]; /* starts each failure's line */
    int failures;
    double closest;         /* the largest error so far, as a share of its bound */
    char closest_name[128]; /* what had it */
} Verdict;

void verdict_fail(Verdict *verdict, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* `bound` is relative to `want`. */
void verdict_number(Verdict *verdict, const char *name, int step, double got, double want,
                    double bound);

/* Holds a tensor to `bound`, as a whole and in its worst element, and its padding to zero. If
 * `from` is not NULL, errors are relative to the change since `from`. */
void verdict_tensor(Verdict *verdict, const char *name, TensorShape shape, const float *got,
                    const double *want, const float *from, double bound);

/* The same for each tensor of a flat array. */
void verdict_tensors(Verdict *verdict, const char *name, const Net *net, const float *got,
                     const double *want, const float *from, double bound);

void verdict_same_bits(Verdict *verdict, const char *name, const Net *net, const float *got,
                       const float *want);

#endif
