/* What a hidden unit does to its input. Every back end, the option, the model file and exported C
 * follow the one list below. Exported C carries a copy of this file, so it is plain C99. */
#ifndef MLPC_MODEL_ACTIVATION_H
#define MLPC_MODEL_ACTIVATION_H

#include <math.h>

#include "base/portable.h"

/* X(constant, name for users, formula). A formula must give 0 at 0, since layers are padded with
 * units that have to stay silent. Shift one that does not: the next bias makes up for it. */
#define EACH_ACTIVATION(X)                                                                         \
    X(ACTIVATION_GELU, "gelu", gelu_erf)                                                           \
    X(ACTIVATION_GELU_TANH, "gelu-tanh", gelu_tanh)                                                \
    X(ACTIVATION_RELU, "relu", relu)                                                               \
    X(ACTIVATION_SILU, "silu", silu)                                                               \
    X(ACTIVATION_TANH, "tanh", plain_tanh)

typedef enum { EACH_ACTIVATION(LIST_CONSTANT) } Activation;
enum { ACTIVATIONS = EACH_ACTIVATION(LIST_COUNT) 0 };

/* f(x), and f'(x) for the backward pass. */
typedef struct {
    float value, slope;
} Activated;

/* x Phi(x), where Phi is the normal distribution's share below x. */
FORMULA Activated gelu_erf(float x) {
    const float below = 0.5F + 0.5F * erff(x * 0.7071067812F);
    const float density = 0.3989422804F * expf(-0.5F * x * x);
    const Activated unit = {x * below, below + x * density};
    return unit;
}

/* scale x (1 + t) and its slope, given t = tanh(u(x)) and du = u'(x). */
FORMULA Activated tanh_gate(float scale, float x, float t, float du) {
    const float gate = scale + scale * t;
    const float value = x * gate;
    const Activated unit = {value, gate + (value - value * t) * du};
    return unit;
}

/* GELU's tanh form is the gate with a scale of 1/2 and u = x (LINEAR + CUBIC x^2). */
#define GELU_TANH_LINEAR 0.7978845608F
#define GELU_TANH_CUBIC (GELU_TANH_LINEAR * 0.044715F)

FORMULA Activated gelu_tanh(float x) {
    const float square = x * x;
    return tanh_gate(0.5F, x, tanhf(x * (GELU_TANH_LINEAR + GELU_TANH_CUBIC * square)),
                     GELU_TANH_LINEAR + 3 * GELU_TANH_CUBIC * square);
}

/* Written so that a NaN passes through, as it does in PyTorch. */
FORMULA Activated relu(float x) {
    const Activated unit = {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F};
    return unit;
}

/* x sigmoid(x), which is the gate with a scale of 1/2 and u = x / 2. */
FORMULA Activated silu(float x) { return tanh_gate(0.5F, x, tanhf(0.5F * x), 0.5F); }

/* Given t = tanh(x). */
FORMULA Activated tanh_unit(float t) {
    const Activated unit = {t, 1 - t * t};
    return unit;
}

FORMULA Activated plain_tanh(float x) { return tanh_unit(tanhf(x)); }

FORMULA Activated activate(Activation activation, float x) {
    const Activated unlisted = {NAN, NAN};
    switch (activation) {
#define APPLY_FORMULA(constant, name, formula)                                                     \
    case constant: return formula(x);
        EACH_ACTIVATION(APPLY_FORMULA)
    }
    return unlisted;
}

static inline const char *activation_name(Activation activation) {
    static const char *const names[] = {EACH_ACTIVATION(LIST_NAME)};
    return names[activation];
}

#endif
