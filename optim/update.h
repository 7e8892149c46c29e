/* What one step does to one parameter, by PyTorch's rules. optim/ works out the coefficients. */
#ifndef MLPC_OPTIM_UPDATE_H
#define MLPC_OPTIM_UPDATE_H

#include <float.h>
#include <math.h>
#include <stdbool.h>

#include "base/portable.h"

typedef enum { OPTIMIZER_ADAMW, OPTIMIZER_SGD } Optimizer;

/* The part of the update that stays the same through a run. */
typedef struct {
    Optimizer optimizer;
    float momentum;               /* SGD */
    float mean_rate, square_rate; /* AdamW: 1 - beta1 and 1 - beta2, subtracted in double */
    float clip;                   /* 0 is off */
    bool decay_biases;
} Rule;

/* The part that changes with each step t. */
typedef struct {
    float step_size; /* AdamW: lr / (1 - beta1^t).       SGD: lr */
    float decay;     /* AdamW: lr x weight decay.        SGD: weight decay */
    float unbias;    /* AdamW: 1 / sqrt(1 - beta2^t) */
} Coefs;

typedef struct {
    float value, mean, square; /* SGD keeps its momentum in `mean` */
} Param;

#define ADAM_EPSILON 1e-8F

/* Squares are summed in double, where no fp32 gradient overflows or underflows. So the norm is
 * finite exactly when every gradient is, and a step whose norm is not changes nothing. */
FORMULA bool norm_is_finite(double norm) { return norm <= DBL_MAX; }

FORMULA float clip_factor(float clip, double norm) {
    return clip > 0 && norm + 1e-6 > clip ? (float)(clip / (norm + 1e-6)) : 1.0F;
}

FORMULA float decay_of(Rule rule, Coefs coefs, bool is_bias) {
    return is_bias && !rule.decay_biases ? 0 : coefs.decay;
}

/* mean / (sqrt(square) x unbias + epsilon). The GPU's exact root and quotient are subroutines
 * that would dominate a small step; its approximate ones are within 2 units in the last place. */
FORMULA float adam_direction(float mean, float square, float unbias) {
#ifdef __CUDA_ARCH__
    float root, inverse;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(square));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(root * unbias + ADAM_EPSILON));
    return mean * inverse;
#else
    return mean / (sqrtf(square) * unbias + ADAM_EPSILON);
#endif
}

/* `gradient` is already clipped; `decay` comes from decay_of. */
FORMULA Param update_param(Param param, float gradient, Rule rule, Coefs coefs, float decay) {
    if (rule.optimizer == OPTIMIZER_SGD) {
        param.mean = rule.momentum * param.mean + (gradient + decay * param.value);
        param.value -= coefs.step_size * param.mean;
        return param;
    }
    param.mean += rule.mean_rate * (gradient - param.mean);
    param.square += rule.square_rate * (gradient * gradient - param.square);
    param.value -= decay * param.value;
    param.value -= coefs.step_size * adam_direction(param.mean, param.square, coefs.unbias);
    return param;
}

#endif
