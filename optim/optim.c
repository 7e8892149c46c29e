#include "optim/optim.h"

Rule optim_rule(const Optim *optim) {
    return (Rule){.optimizer = optim->optimizer,
                  .momentum = (float)optim->momentum,
                  .mean_rate = (float)(1 - optim->betas[0]),
                  .square_rate = (float)(1 - optim->betas[1]),
                  .clip = (float)optim->clip,
                  .decay_biases = optim->decay_biases};
}

double optim_rate(const Optim *optim, int64_t step) {
    if (step <= optim->warmup) return optim->lr * (double)step / (double)optim->warmup;
    if (optim->schedule == SCHEDULE_CONSTANT) return optim->lr;
    if (step > optim->steps) return 0;
    const double done = (double)(step - 1 - optim->warmup) / (double)(optim->steps - optim->warmup);
    return optim->lr * (optim->schedule == SCHEDULE_LINEAR ? 1 - done : (1 + cos(M_PI * done)) / 2);
}

Coefs optim_coefs(const Optim *optim, int64_t step) {
    const double rate = optim_rate(optim, step);
    if (optim->optimizer == OPTIMIZER_SGD)
        return (Coefs){.step_size = (float)rate, .decay = (float)optim->weight_decay};
    return (Coefs){.step_size = (float)(rate / (1 - pow(optim->betas[0], (double)step))),
                   .decay = (float)(rate * optim->weight_decay),
                   .unbias = (float)(1 / sqrt(1 - pow(optim->betas[1], (double)step)))};
}
