#include "tests/reference.h"

#define WITHOUT_MAIN
#include "examples/plain_step.c" /* NOLINT(bugprone-suspicious-include): it has no header */

enum { CHUNK = 128 };

/* Up to CHUNK rows of a step. The plain net gets the padded widths, and so our flat layout. */
typedef struct {
    const Plan *plan;
    const Step *step;
    bool training;
    int first, rows;
    Mlp mlp;
} Chunk;

void *reference_zeros(size_t count, size_t item_bytes) {
    void *zeros = calloc(count ? count : 1, item_bytes);
    if (!zeros) abort();
    return zeros;
}

double reference_activation(Activation activation, double x, double *slope) {
    if (activation == ACTIVATION_GELU) return gelu(x, slope);
    if (activation == ACTIVATION_RELU) {
        *slope = x > 0;
        return fmax(x, 0);
    }
    const double k = sqrt(8 / M_PI);
    const double sigmoid = 1 / (1 + exp(-k * (x + 0.044715 * x * x * x)));
    *slope = sigmoid + x * sigmoid * (1 - sigmoid) * k * (1 + 0.134145 * x * x);
    return x * sigmoid;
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
            value[unit] = reference_activation(plan->net.activation, value[unit], &slope[unit]);
            value[unit] *= kept;
            slope[unit] *= kept;
        }
    }
}

/* Returns a row's share of the step's loss, and writes its deltas. */
static double row_loss(const Chunk *chunk, size_t r, const void *y, double *wanted) {
    const Plan *plan = chunk->plan;
    const Mlp *mlp = &chunk->mlp;
    const int outputs = plan->net.layer[mlp->layers - 1].out;
    const size_t at = r * mlp->width[mlp->layers];
    const double *z = mlp->a[mlp->layers] + at;
    double *delta = mlp->delta[mlp->layers] + at, share = 1.0 / chunk->step->rows, loss = 0;
    if (plan->loss == LOSS_CROSS_ENTROPY) {
        const int label = ((const int32_t *)y)[r];
        const double smoothing = chunk->training ? plan->smoothing : 0;
        if (chunk->training && plan->class_weights) share *= plan->class_weights[label];
        for (int j = 0; j < outputs; j++)
            wanted[j] = smoothing / outputs + (j == label) * (1 - smoothing);
        return softmax_loss(delta, z, wanted, outputs, share);
    }
    for (int j = 0; j < outputs; j++) {
        const double miss = z[j] - ((const float *)y)[at + j];
        loss += miss * miss * share / outputs;
        delta[j] = 2 * miss * share / outputs;
    }
    return loss;
}

static double chunk_loss(const Chunk *chunk, const double *params, const Rows *rows) {
    const Mlp *mlp = &chunk->mlp;
    int32_t numbers[CHUNK];
    for (int r = 0; r < chunk->rows; r++)
        numbers[r] = step_row(chunk->step, chunk->first + r, rows->count);
    float *x = reference_zeros(chunk->rows * mlp->width[0], sizeof(float));
    void *y = reference_zeros(chunk->rows * mlp->width[mlp->layers], sizeof(float));
    double *wanted = new_doubles(mlp->width[mlp->layers]), loss = 0;
    rows->fill(rows->source, numbers, chunk->rows, x, y);
    for (size_t i = 0; i < chunk->rows * mlp->width[0]; i++) mlp->a[0][i] = x[i];
    mlp_forward(mlp, params, chunk->rows, activate_layer, chunk);
    for (int r = 0; r < chunk->rows; r++) loss += row_loss(chunk, r, y, wanted);
    free(x);
    free(y);
    free(wanted);
    return loss;
}

double reference_pass(const Plan *plan, const double *params, const Rows *rows, Split split,
                      const Step *step, ReferenceWants wants) {
    const Net *net = &plan->net;
    Chunk chunk = {.plan = plan, .step = step, .training = split == SPLIT_TRAIN};
    Mlp *mlp = &chunk.mlp;
    mlp->layers = net->layers;
    mlp->width[0] = net->layer[0].in_pad;
    for (int l = 0; l < net->layers; l++) mlp->width[l + 1] = net->layer[l].out_pad;
    mlp_open(mlp, CHUNK);
    if (wants.gradient) memset(wants.gradient, 0, net->size * sizeof(double));

    const size_t in = mlp->width[0], out = mlp->width[net->layers];
    double loss = 0;
    for (; chunk.first < step->rows; chunk.first += CHUNK) {
        chunk.rows = pass_rows(step, chunk.first, CHUNK);
        loss += chunk_loss(&chunk, params, rows);
        if (wants.outputs)
            memcpy(wants.outputs + chunk.first * out, mlp->a[net->layers],
                   chunk.rows * out * sizeof(double));
        if (wants.gradient) mlp_backward(mlp, wants.gradient, params, chunk.rows);
        if (wants.input_gradient)
            linear_backward(wants.input_gradient + chunk.first * in, mlp->delta[1], params,
                            chunk.rows, in, mlp->width[1]);
    }
    mlp_close(mlp);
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
