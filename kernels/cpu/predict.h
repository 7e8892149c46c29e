/* A trained net on the CPU, in fp32. A row gives the same bits alone and among others. */
#ifndef MLPC_KERNELS_CPU_PREDICT_H
#define MLPC_KERNELS_CPU_PREDICT_H

#include "kernels/backend.h"

/* A net, and a copy of its parameters in the order that the kernels read them. Any number of
 * threads may use it at once. */
typedef struct Predictor Predictor;

/* Borrows the parameters. */
Status predictor_open(Predictor **predictor, const Net *net, const float *params /* [net.size] */);
/* Before any use. Starts threads that share the large layers of a call on a few rows, for one
 * caller at a time; the others work alone. */
Status predictor_add_threads(Predictor *predictor, int threads);
void predictor_close(Predictor *predictor /* or NULL */);

/* These two otherwise run on the calling thread, with scratch that does not grow with n. To use
 * more cores, give each thread a hundred rows at a time. The inputs' padding must be zeros. */

/* The outputs before any softmax. */
Status predictor_forward(const Predictor *predictor, float *y /* [n, out_pad] */,
                         const float *x /* [n, in_pad] */, size_t n);

/* For each row, the gradient of dot(dy, outputs) by the inputs. */
Status predictor_input_gradient(const Predictor *predictor, float *dx /* [n, in_pad] */,
                                const float *x /* [n, in_pad] */,
                                const float *dy /* [n, out_pad] */, size_t n);

#endif
