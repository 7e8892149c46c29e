/* What a net is trained to do: the losses, and the layout of the targets that they read. Every
 * back end, the option, the scores and the model file follow the lists below. */
#ifndef MLPC_MODEL_OBJECTIVE_H
#define MLPC_MODEL_OBJECTIVE_H

#include <math.h>
#include <stdbool.h>

#include "base/integers.h"
#include "model/link.h"
#include "model/net.h"

/* How a target is brought to about 1 before training. The first two also shift it. */
typedef enum {
    SCALING_STANDARD, /* by its mean and standard deviation */
    SCALING_ROBUST,   /* by its median and the typical distance from it, which outliers spare */
    SCALING_BY_MEAN,
    SCALING_NONE,
} TargetScaling;

/* X(constant, name for users, term, link, scaling). A term is an expression in `output`, `target`
 * and the output's `quantile`. If the scaling shifts, it may depend only on output - target.
 * These are the losses that --loss offers. */
#define EACH_REGRESSION_LOSS(X)                                                                    \
    X(LOSS_MSE, "mse", squared_error(output - target), LINK_IDENTITY, SCALING_STANDARD)            \
    X(LOSS_MAE, "mae", absolute_error(output - target), LINK_IDENTITY, SCALING_ROBUST)             \
    X(LOSS_HUBER, "huber", huber(output - target), LINK_IDENTITY, SCALING_ROBUST)                  \
    X(LOSS_POISSON, "poisson", poisson(output, target), LINK_LOG, SCALING_BY_MEAN)

/* With those that --quantiles and --task multilabel choose. Each is a mean of one term for every
 * output. */
#define EACH_ELEMENTWISE_LOSS(X)                                                                   \
    EACH_REGRESSION_LOSS(X)                                                                        \
    X(LOSS_PINBALL, "pinball", pinball(output - target, quantile), LINK_IDENTITY, SCALING_ROBUST)  \
    X(LOSS_BINARY, "binary-cross-entropy", logistic(output, target), LINK_LOGIT, SCALING_NONE)

/* Softmax ties a row's outputs together, so each back end has a routine of its own for it. */
#define EACH_LOSS(X)                                                                               \
    EACH_ELEMENTWISE_LOSS(X)                                                                       \
    X(LOSS_CROSS_ENTROPY, "cross-entropy", , LINK_SOFTMAX, SCALING_NONE)

typedef enum { EACH_LOSS(LIST_CONSTANT) } Loss;
enum { LOSSES = EACH_LOSS(LIST_COUNT) 0 };

/* ---- The terms, each as in PyTorch. All let a NaN through to the slope. ---- */

/* One output's share of its row's loss, and the slope of that by the output. */
typedef struct {
    float loss, slope;
} LossTerm;

FORMULA LossTerm squared_error(float error) {
    const LossTerm term = {error * error, 2 * error};
    return term;
}

/* A V with these two slopes. */
FORMULA LossTerm kinked(float error, float left, float right) {
    const float slope = error > 0 ? right : error < 0 ? left : error;
    const LossTerm term = {slope * error, slope};
    return term;
}

FORMULA LossTerm absolute_error(float error) { return kinked(error, -1, 1); }

/* It is least where that share of the targets lies below the output. */
FORMULA LossTerm pinball(float error, float quantile) {
    return kinked(error, -quantile, 1 - quantile);
}

/* Half the square up to an error of 1, and a straight line from there. */
FORMULA LossTerm huber(float error) {
    const float floored = error < -1 ? -1 : error;
    const float slope = floored > 1 ? 1 : floored;
    const LossTerm term = {slope * (error - 0.5F * slope), slope};
    return term;
}

/* The negative log-likelihood without its constant, so it can fall below zero. */
FORMULA LossTerm poisson(float log_mean, float target) {
    const float mean = expf(log_mean);
    const LossTerm term = {mean - target * log_mean, mean - target};
    return term;
}

/* -t log p - (1 - t) log(1 - p) for p = sigmoid(logit), arranged so that nothing overflows. */
FORMULA LossTerm logistic(float logit, float target) {
    const float size = fabsf(logit), sum = 1 + expf(-size);
#ifdef __CUDA_ARCH__ /* between 1 and 2, the hardware's forms are within 4e-7 */
    const float log_sum = __logf(sum), likelier = __fdividef(1, sum);
#else
    const float log_sum = logf(sum), likelier = 1 / sum;
#endif
    const LossTerm term = {log_sum + 0.5F * (size + logit) - logit * target,
                           0.5F + copysignf(likelier - 0.5F, logit) - target};
    return term;
}

/* The probability wanted of every class, and what the label gets on top. */
typedef struct {
    float each, label;
} Smoothing;

FORMULA Smoothing smoothing_of(float share, int classes) {
    const Smoothing smoothing = {share / (float)classes, 1 - share};
    return smoothing;
}

/* `log_p` is the output's log-softmax: (logit - largest) - log(sum of exp(logit - largest)). */
FORMULA LossTerm cross_entropy(float log_p, bool is_label, Smoothing smoothing) {
    const float wanted = smoothing.each + (is_label ? smoothing.label : 0);
    const LossTerm term = {-wanted * log_p, expf(log_p) - wanted};
    return term;
}

/* ---- The lists' columns ---- */

static inline const char *loss_name(Loss loss) {
    static const char *const names[] = {EACH_LOSS(LIST_NAME)};
    return names[loss];
}

#define LOSS_LINK(constant, name, term, link, scaling) loss == (constant) ? (link):
FORMULA LinkFunction loss_link(Loss loss) { return EACH_LOSS(LOSS_LINK) LINK_IDENTITY; }

#define LOSS_SCALING(constant, name, term, link, scaling) loss == (constant) ? (scaling):
FORMULA TargetScaling loss_scaling(Loss loss) { return EACH_LOSS(LOSS_SCALING) SCALING_NONE; }

/* Whether only output - target matters. A kernel may then subtract the target early. */
FORMULA bool loss_is_of_error(Loss loss) { return loss_scaling(loss) <= SCALING_ROBUST; }

/* Whether a target lies where no prediction can. */
FORMULA bool loss_refuses(Loss loss, double target) {
    const LinkFunction link = loss_link(loss);
    return (link == LINK_LOG && target < 0) || (link == LINK_LOGIT && (target < 0 || target > 1));
}

/* For an element-wise loss. It subtracts as those kernels do, so that a term which breaks the rule
 * above fails the tests on any machine. */
FORMULA LossTerm loss_term(Loss loss, float output, float target, float quantile) {
    if (loss_is_of_error(loss)) output -= target, target = 0;
#define APPLY_TERM(constant, name, term, link, scaling)                                            \
    if (loss == (constant)) return term;
    EACH_ELEMENTWISE_LOSS(APPLY_TERM)
    const LossTerm unlisted = {NAN, NAN};
    return unlisted;
}

/* ---- A run's objective, and its targets ---- */

typedef struct {
    Loss loss;
    int outputs;
    bool weighted;          /* each row's loss is multiplied by a weight of its own */
    Smoothing smoothing;    /* for cross-entropy */
    const float *quantiles; /* for pinball: each output's, padded like the outputs */
} Objective;

/* Validation judges the labels as they are. */
FORMULA Objective without_smoothing(Objective objective) {
    objective.smoothing = smoothing_of(0, objective.outputs);
    return objective;
}

/* What a row's terms are multiplied by. `batch_rows` counts the global batch, so that the shares
 * of all micro-batches and ranks add up to PyTorch's mean. */
FORMULA float loss_scale(const Objective *objective, int batch_rows) {
    const int terms = objective->loss == LOSS_CROSS_ENTROPY ? 1 : objective->outputs;
    return 1.0F / ((float)batch_rows * (float)terms);
}

/* A row's target is a record of four-byte words, in one of two layouts:
 *
 *     | class, int32 | weight |                                        for cross-entropy
 *     | a float for each output | weight | zeros to a multiple of PAD |    for the others
 *
 * The weight is a float, and is there only if the objective is weighted. */
FORMULA bool target_is_label(const Objective *objective) {
    return objective->loss == LOSS_CROSS_ENTROPY;
}

FORMULA int target_weight_at(const Objective *objective) {
    return target_is_label(objective) ? 1 : objective->outputs;
}

FORMULA bool target_word_is_wrong(const Objective *objective, int word, float value) {
    return word < target_weight_at(objective) ? loss_refuses(objective->loss, value) : value < 0;
}

/* Without the zeros. */
FORMULA int target_words(const Objective *objective) {
    return target_weight_at(objective) + objective->weighted;
}

FORMULA int target_stride(const Objective *objective) {
    const int words = target_words(objective);
    return target_is_label(objective) ? words : round_up(words, PAD);
}

#endif
