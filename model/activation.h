/* What a hidden unit does to its input: its value, and the slope of that value. */
#ifndef MLPC_MODEL_ACTIVATION_H
#define MLPC_MODEL_ACTIVATION_H

#include <math.h>

#include "base/portable.h"

typedef enum { ACTIVATION_GELU, ACTIVATION_GELU_TANH, ACTIVATION_RELU } Activation;

typedef struct {
    float value, slope;
} Activated;

/* GELU's tanh form is x (1 + tanh(x (LINEAR + CUBIC x^2))) / 2. */
#define GELU_TANH_LINEAR 0.7978845608F
#define GELU_TANH_CUBIC (GELU_TANH_LINEAR * 0.044715F)

FORMULA Activated gelu_erf(float x) {
    const float below = 0.5F + 0.5F * erff(x * 0.7071067812F);
    const float density = 0.3989422804F * expf(-0.5F * x * x);
    const Activated unit = {x * below, below + x * density};
    return unit;
}

/* x (1 + t) / 2 and its slope, given t = tanh(u(x)) and du = u'(x). */
FORMULA Activated tanh_gate(float x, float t, float du) {
    const float gate = 0.5F + 0.5F * t;
    const float value = x * gate;
    const Activated unit = {value, gate + (value - value * t) * du};
    return unit;
}

FORMULA Activated gelu_tanh(float x) {
    const float square = x * x;
    return tanh_gate(x, tanhf(x * (GELU_TANH_LINEAR + GELU_TANH_CUBIC * square)),
                     GELU_TANH_LINEAR + 3 * GELU_TANH_CUBIC * square);
}

/* Written so that a NaN passes through, as it does in PyTorch. */
FORMULA Activated relu(float x) {
    const Activated unit = {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F};
    return unit;
}

FORMULA Activated activate(Activation activation, float x) {
    if (activation == ACTIVATION_GELU) return gelu_erf(x);
    return activation == ACTIVATION_GELU_TANH ? gelu_tanh(x) : relu(x);
}

#endif
