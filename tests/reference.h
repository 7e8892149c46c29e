/* The step of examples/plain_step.c, run on a Plan, for tests to hold the back ends against. It
 * takes the row order and the dropout masks from the library, and no other formula. */
#ifndef MLPC_TESTS_REFERENCE_H
#define MLPC_TESTS_REFERENCE_H

#include "kernels/backend.h"

/* What reference_pass should write besides the loss. Each may be NULL. */
typedef struct {
    double *gradient;       /* [net.size] */
    double *outputs;        /* [step.rows, out_pad] */
    double *input_gradient; /* [step.rows, in_pad]; needs `gradient` */
    /* Rounds inputs, weights and hidden values as the plan's path does in bf16. The two then agree
     * on which side of a kink each unit lies, and differ only by rounding on the way back. */
    bool bf16;
} ReferenceWants;

/* Returns the mean loss of a step's rows. */
double reference_pass(const Plan *plan, const double *params, const Rows *rows, Split split,
                      const Step *step, ReferenceWants wants);

/* Returns the value. */
double reference_activation(Activation activation, double x, double *slope);

double reference_norm(const double *values, size_t n);

/* Clips the gradient and applies the plan's optimizer. */
void reference_update(const Plan *plan, double *const state[STATES], const double *gradient,
                      Coefs coefs);

/* Zeros, from calloc. It ends the test program if memory has run out. */
void *reference_zeros(size_t count, size_t item_bytes);

#endif
