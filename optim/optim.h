/* The learning rate at each step, and the coefficients that optim/update.h applies. Both are
 * pure functions of the step's number, so a resumed run works out the same ones. */
#ifndef MLPC_OPTIM_OPTIM_H
#define MLPC_OPTIM_OPTIM_H

#include <stdint.h>

#include "optim/update.h"

typedef enum { SCHEDULE_CONSTANT, SCHEDULE_COSINE, SCHEDULE_LINEAR } Schedule;

typedef struct {
    Optimizer optimizer;
    Schedule schedule;
    int64_t warmup, steps;
    double lr, betas[2], momentum, weight_decay, clip;
    bool decay_biases;
} Optim;

Rule optim_rule(const Optim *optim);

/* Steps count from 1. The rate climbs to `lr` at step `warmup`, and then a cosine or linear
 * schedule takes it from `lr` to what would be 0 one step after the last. */
double optim_rate(const Optim *optim, int64_t step);
Coefs optim_coefs(const Optim *optim, int64_t step);

/* A GPU steps a small net in about the time that a cosine and two powers take. So those are kept,
 * in blocks of steps, for all the nets that share a schedule or a beta. It starts as zeros. */
enum { FACTOR_STEPS = 128, FACTOR_BLOCKS = 256 };
typedef struct {
    int64_t first, settings[3];
} FactorKey;
typedef struct {
    FactorKey key;
    double value[FACTOR_STEPS];
} FactorBlock;
typedef struct {
    FactorBlock block[3][FACTOR_BLOCKS];
} FactorCache;

/* What optim_coefs gives for the n steps from `step` on, to the bit. */
void optim_many_coefs(Coefs *coefs, const Optim *optim, int64_t step, int n, FactorCache *cache);

#endif
