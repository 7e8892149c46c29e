#include "tests/reference.h"

#define WITHOUT_MAIN
#include "examples/plain_step.c" /* NOLINT(bugprone-suspicious-include): it has no header */

enum { CHUNK = 128 };

/* Up to CHUNK rows of a step. The plain net gets the padded widths, and so our flat layout. */
typedef struct {
    const Plan *plan;
    const Step *step;
    const double *params;
    bool training, bf16;
    int first, rows;
    Mlp mlp;
} Chunk;

void *reference_zeros(size_t count, size_t item_bytes) {
    void *zeros = calloc(count ? count : 1, item_bytes);
    if (!zeros) abort();
    return zeros;
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

/* x sigmoid(u), given u and its slope. */
static double gated(double x, double u, double du, double *slope) {
    *slope = sigmoid(u) * (1 + x * sigmoid(-u) * du);
    return x * sigmoid(u);
}

double reference_activation(Activation activation, double x, double *slope) {
    const double k = sqrt(8 / M_PI);
    switch (activation) {
    case ACTIVATION_GELU: return gelu(x, slope);
    case ACTIVATION_GELU_TANH:
        return gated(x, k * (x + 0.044715 * x * x * x), k * (1 + 0.134145 * x * x), slope);
    case ACTIVATION_RELU: return *slope = x > 0, fmax(x, 0);
    case ACTIVATION_SILU: return gated(x, x, 1, slope);
    case ACTIVATION_TANH: return *slope = pow(cosh(x), -2), tanh(x);
    }
    abort();
}

/* An element-wise loss of output z and target t. */
static double reference_term(Loss loss, double z, double t, double quantile, double *slope) {
    const double miss = z - t, sign = (miss > 0) - (miss < 0);
    switch (loss) {
    case LOSS_MSE: return *slope = 2 * miss, miss * miss;
    case LOSS_MAE: return *slope = sign, fabs(miss);
    case LOSS_HUBER:
        *slope = fabs(miss) < 1 ? miss : sign;
        return fabs(miss) < 1 ? miss * miss / 2 : fabs(miss) - 0.5;
    case LOSS_POISSON: return *slope = exp(z) - t, exp(z) - t * z;
    case LOSS_PINBALL:
        *slope = fabs(sign) * ((miss > 0) - quantile);
        return fmax(-quantile * miss, (1 - quantile) * miss);
    case LOSS_BINARY:
        return *slope = sigmoid(z) - t, -t * log(sigmoid(z)) - (1 - t) * log(sigmoid(-z));
    case LOSS_CROSS_ENTROPY: break;
    }
    abort();
}

/* To the nearest number with 8 significant bits, ties to even. */
static double to_bf16(double x) {
    int exponent = 0;
    const double fraction = frexp(x, &exponent);
    return ldexp(nearbyint(fraction * 256), exponent - 8);
}

/* The general path's library stores a hidden layer's product as bf16 before the bias is added. */
static double as_stored(const Chunk *chunk, int l, int unit, double z) {
    if (!chunk->bf16 || strcmp(chunk->plan->path, "general") != 0) return z;
    const double bias = chunk->params[chunk->mlp.bias[l - 1] + unit];
    return to_bf16(z - bias) + bias;
}

static void activate_layer(const Mlp *mlp, int l, size_t rows, const void *context) {
    const Chunk *chunk = context;
    const Plan *plan = chunk->plan;
#pragma omp parallel for
    for (size_t r = 0; r < rows; r++) {
        const uint32_t key = dropout_row_key(chunk->step->dropout_key, l - 1, chunk->first + r);
        double *value = mlp->a[l] + r * mlp->width[l], *slope = mlp->slope[l] + r * mlp->width[l];
        for (int unit = 0; unit < plan->net.layer[l].in; unit++) {
            const double kept = chunk->training ? dropout_factor(plan->dropout, key, unit) : 1;
            const double z = as_stored(chunk, l, unit, value[unit]);
            value[unit] = kept * reference_activation(plan->net.activation, z, &slope[unit]);
            if (chunk->bf16) value[unit] = to_bf16(value[unit]);
            slope[unit] *= kept;
        }
    }
}

/* Returns a row's share of the step's loss, and writes its deltas. */
static double row_loss(const Chunk *chunk, size_t r, const float *target, double *wanted) {
    const Objective *objective = &chunk->plan->objective;
    const Mlp *mlp = &chunk->mlp;
    const int outputs = objective->outputs;
    const size_t at = r * mlp->width[mlp->layers];
    const double *z = mlp->a[mlp->layers] + at;
    double *delta = mlp->delta[mlp->layers] + at, share = 1.0 / chunk->step->rows, loss = 0;
    if (objective->weighted) share *= target[target_weight_at(objective)];
    if (target_is_label(objective)) {
        int32_t label = 0;
        memcpy(&label, target, sizeof label);
        const double kept = chunk->training ? objective->smoothing.label : 1;
        for (int j = 0; j < outputs; j++) wanted[j] = (1 - kept) / outputs + (j == label) * kept;
        return softmax_loss(delta, z, wanted, outputs, share);
    }
    for (int j = 0; j < outputs; j++) {
        const double quantile = objective->quantiles ? objective->quantiles[j] : 0;
        loss += reference_term(objective->loss, z[j], target[j], quantile, &delta[j]);
        delta[j] *= share / outputs;
    }
    return loss * share / outputs;
}

static double chunk_loss(const Chunk *chunk, const Rows *rows) {
    const Mlp *mlp = &chunk->mlp;
    int32_t numbers[CHUNK];
    for (int r = 0; r < chunk->rows; r++)
        numbers[r] = step_row(chunk->step, chunk->first + r, rows->count);
    float *x = reference_zeros(chunk->rows * mlp->width[0], sizeof(float));
    const size_t stride = (size_t)target_stride(&chunk->plan->objective);
    float *y = reference_zeros(chunk->rows * stride, sizeof(float));
    double *wanted = new_doubles(mlp->width[mlp->layers]), loss = 0;
    rows->fill(rows->source, numbers, chunk->rows, x, y);
    for (size_t i = 0; i < chunk->rows * mlp->width[0]; i++)
        mlp->a[0][i] = chunk->bf16 ? to_bf16(x[i]) : x[i];
    mlp_forward(mlp, chunk->params, chunk->rows, activate_layer, chunk);
    for (int r = 0; r < chunk->rows; r++) loss += row_loss(chunk, r, y + r * stride, wanted);
    free(x);
    free(y);
    free(wanted);
    return loss;
}

double reference_pass(const Plan *plan, const double *params, const Rows *rows, Split split,
                      const Step *step, ReferenceWants wants) {
    const Net *net = &plan->net;
    double *rounded = wants.bf16 ? new_doubles(net->size) : NULL;
    for (size_t i = 0; rounded && i < net->size; i++)
        rounded[i] = i < net->first_bias ? to_bf16(params[i]) : params[i];
    if (rounded) params = rounded;
    Chunk chunk = {plan, step, params, split == SPLIT_TRAIN, .bf16 = wants.bf16};
    Mlp *mlp = &chunk.mlp;
    if (net->layers < 1) abort();
    mlp->layers = net->layers;
    mlp->width[0] = net->layer[0].in_pad;
    for (int l = 0; l < net->layers; l++) mlp->width[l + 1] = net->layer[l].out_pad;
    mlp_open(mlp, CHUNK);
    if (wants.gradient) memset(wants.gradient, 0, net->size * sizeof(double));

    const size_t in = mlp->width[0], out = mlp->width[net->layers];
    double loss = 0;
    for (; chunk.first < step->rows; chunk.first += CHUNK) {
        chunk.rows = pass_rows(step, chunk.first, CHUNK);
        loss += chunk_loss(&chunk, rows);
        if (wants.outputs)
            memcpy(wants.outputs + chunk.first * out, mlp->a[net->layers],
                   chunk.rows * out * sizeof(double));
        if (wants.gradient) mlp_backward(mlp, wants.gradient, params, chunk.rows);
        if (wants.input_gradient)
            linear_backward(wants.input_gradient + chunk.first * in, mlp->delta[1], params,
                            chunk.rows, in, mlp->width[1]);
    }
    mlp_close(mlp);
    free(rounded);
    return loss;
}

double reference_norm(const double *values, size_t n) { return global_norm(values, n); }

/* Parameters [first, end), which all decay alike. */
static void update_range(Rule rule, double *const state[STATES], const double *gradient,
                         size_t first, size_t end, Coefs coefs) {
    double *p = state[STATE_PARAMS], *m = state[STATE_MEAN];
    if (rule.optimizer == OPTIMIZER_ADAMW) {
        /* Our coefficients have the first correction and the rate folded in. */
        const AdamW adam = {.lr = coefs.step_size,
                            .beta1 = 1.0 - rule.mean_rate,
                            .beta2 = 1.0 - rule.square_rate,
                            .weight_decay = (double)coefs.decay / coefs.step_size,
                            .correction1 = 1,
                            .correction2 = pow(coefs.unbias, -2)};
        adamw_update(p + first, m + first, state[STATE_SQUARE] + first, gradient + first,
                     end - first, adam);
        return;
    }
    for (size_t i = first; i < end; i++) {
        m[i] = rule.momentum * m[i] + gradient[i] + coefs.decay * p[i];
        p[i] -= coefs.step_size * m[i];
    }
}

void reference_update(const Plan *plan, double *const state[STATES], const double *gradient,
                      Coefs coefs) {
    const size_t size = plan->net.size, first_bias = plan->net.first_bias;
    double *clipped = memcpy(new_doubles(size), gradient, size * sizeof *gradient);
    if (plan->rule.clip > 0)
        clip_gradient(clipped, size, global_norm(gradient, size), plan->rule.clip);
    update_range(plan->rule, state, clipped, 0, first_bias, coefs);
    if (!plan->rule.decay_biases) coefs.decay = 0;
    update_range(plan->rule, state, clipped, first_bias, size, coefs);
    free(clipped);
}
