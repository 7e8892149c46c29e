/* How the net's outputs become predictions, in the sense of a generalised linear model: an output
 * is the link of the prediction. Exported C carries a copy of this file, so it is plain C99. */
#ifndef MLPC_MODEL_LINK_H
#define MLPC_MODEL_LINK_H

#include <float.h>
#include <math.h>

typedef enum {
    LINK_IDENTITY,
    LINK_LOG,     /* predictions are positive */
    LINK_LOGIT,   /* each prediction is a probability */
    LINK_SOFTMAX, /* a row's predictions are probabilities that add up to 1 */
} LinkFunction;

/* An output that gives this prediction. One at the very end of its range gives a finite output. */
static inline double link_apply(LinkFunction link, double prediction) {
    const double above_zero = prediction < DBL_MIN ? DBL_MIN : prediction;
    const double below_one = prediction < 1 ? 1 - prediction : DBL_EPSILON / 2;
    switch (link) {
    case LINK_IDENTITY: break;
    case LINK_LOG:
    case LINK_SOFTMAX: return log(above_zero);
    case LINK_LOGIT: return log(above_zero / below_one);
    }
    return prediction;
}

/* Turns one row's outputs into predictions, in place. Returns the first likeliest class under
 * softmax, and otherwise -1. */
static inline int link_invert(LinkFunction link, double *outputs, int count) {
    int best = 0;
    double sum = 0;
    switch (link) {
    case LINK_IDENTITY: break;
    case LINK_LOG:
        for (int i = 0; i < count; i++) outputs[i] = exp(outputs[i]);
        break;
    case LINK_LOGIT:
        for (int i = 0; i < count; i++) outputs[i] = 1 / (1 + exp(-outputs[i]));
        break;
    case LINK_SOFTMAX: {
        for (int i = 1; i < count; i++)
            if (outputs[i] > outputs[best]) best = i;
        const double largest = outputs[best];
        for (int i = 0; i < count; i++) sum += outputs[i] = exp(outputs[i] - largest);
        for (int i = 0; i < count; i++) outputs[i] /= sum;
        return best;
    }
    }
    return -1;
}

/* Turns a gradient by the predictions into the gradient by the outputs, in place. */
static inline void link_backward(LinkFunction link, double *gradient, const double *predictions,
                                 int count) {
    double mean = 0;
    for (int i = 0; i < count; i++) mean += predictions[i] * gradient[i];
    for (int i = 0; i < count; i++) switch (link) {
        case LINK_IDENTITY: break;
        case LINK_LOG: gradient[i] *= predictions[i]; break;
        case LINK_LOGIT: gradient[i] *= predictions[i] * (1 - predictions[i]); break;
        case LINK_SOFTMAX: gradient[i] = predictions[i] * (gradient[i] - mean); break;
        }
}

#endif
