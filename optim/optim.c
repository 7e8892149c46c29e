#include "optim/optim.h"

#include <string.h>

Rule optim_rule(const Optim *optim) {
    return (Rule){.optimizer = optim->optimizer,
                  .momentum = (float)optim->momentum,
                  .mean_rate = (float)(1 - optim->betas[0]),
                  .square_rate = (float)(1 - optim->betas[1]),
                  .clip = (float)optim->clip,
                  .decay_biases = optim->decay_biases};
}

/* ---- The three factors that cost a cosine or a power ---- */

typedef enum { FACTOR_SCHEDULE, FACTOR_MEAN, FACTOR_SQUARE } Factor;

/* What is left of the peak rate after the warm-up. */
static double schedule_share(const Optim *optim, int64_t step) {
    if (optim->schedule == SCHEDULE_CONSTANT || step <= optim->warmup) return 1;
    if (step > optim->steps) return 0;
    const double done = (double)(step - 1 - optim->warmup) / (double)(optim->steps - optim->warmup);
    return optim->schedule == SCHEDULE_LINEAR ? 1 - done : (1 + cos(M_PI * done)) / 2;
}

/* 1 - beta^step. The power is below e^-(step x (1 - beta)), and 1 - e^-38 rounds to 1. */
static double bias_correction(double beta, int64_t step) {
    return (double)step * (1 - beta) > 38 ? 1 : 1 - pow(beta, (double)step);
}

static double factor_at(const Optim *optim, Factor factor, int64_t step) {
    if (factor == FACTOR_SCHEDULE) return schedule_share(optim, step);
    if (factor == FACTOR_MEAN) return bias_correction(optim->betas[0], step);
    return 1 / sqrt(bias_correction(optim->betas[1], step));
}

/* ---- Rates and coefficients ---- */

static double rate_from(const Optim *optim, int64_t step, double share) {
    return step <= optim->warmup ? optim->lr * (double)step / (double)optim->warmup
                                 : optim->lr * share;
}

static Coefs coefs_from(const Optim *optim, double rate, double mean, double square) {
    if (optim->optimizer == OPTIMIZER_SGD)
        return (Coefs){.step_size = (float)rate, .decay = (float)optim->weight_decay};
    return (Coefs){.step_size = (float)(rate / mean),
                   .decay = (float)(rate * optim->weight_decay),
                   .unbias = (float)square};
}

double optim_rate(const Optim *optim, int64_t step) {
    return rate_from(optim, step, schedule_share(optim, step));
}

Coefs optim_coefs(const Optim *optim, int64_t step) {
    return coefs_from(optim, optim_rate(optim, step), factor_at(optim, FACTOR_MEAN, step),
                      factor_at(optim, FACTOR_SQUARE, step));
}

/* The factor at the FACTOR_STEPS steps from `first` on. */
static const double *cached(FactorCache *cache, const Optim *optim, Factor factor, int64_t first) {
    FactorKey key = {first, {optim->schedule, optim->warmup, optim->steps}};
    if (factor != FACTOR_SCHEDULE) {
        key = (FactorKey){.first = first};
        memcpy(key.settings, &optim->betas[factor == FACTOR_SQUARE], sizeof(double));
    }
    uint64_t hash = 0;
    for (int i = 0; i < 3; i++) hash = (hash + (uint64_t)key.settings[i]) * 0x9e3779b97f4a7c15U;
    FactorBlock *block =
        &cache->block[factor][((hash >> 56) + first / FACTOR_STEPS) % FACTOR_BLOCKS];
    if (memcmp(&block->key, &key, sizeof key) != 0) {
        block->key = key;
        for (int i = 0; i < FACTOR_STEPS; i++)
            block->value[i] = factor_at(optim, factor, first + i);
    }
    return block->value;
}

void optim_many_coefs(Coefs *coefs, const Optim *optim, int64_t step, int n, FactorCache *cache) {
    for (const int64_t end = step + n; step < end;) {
        const int64_t first = step - (step - 1) % FACTOR_STEPS;
        const double *share = cached(cache, optim, FACTOR_SCHEDULE, first),
                     *mean = cached(cache, optim, FACTOR_MEAN, first),
                     *square = cached(cache, optim, FACTOR_SQUARE, first);
        for (int64_t i = step - first; i < FACTOR_STEPS && step < end; i++, step++)
            *coefs++ = coefs_from(optim, rate_from(optim, step, share[i]), mean[i], square[i]);
    }
}
