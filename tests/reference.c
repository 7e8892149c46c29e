#include "tests/reference.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK = 1024, GROUP = 16 };

/* Up to CHUNK rows of a step. Every matrix has a row for each, of the padded width. */
typedef struct {
    const Plan *plan;
    const double *params;
    const Step *step;
    bool training;
    int first, rows;
    double *value[MAX_LAYERS + 1]; /* layer l's inputs; last, the outputs */
    double *slope[MAX_LAYERS + 1]; /* of value[l] by the sum that it came from */
    double *delta[MAX_LAYERS + 1]; /* of the loss by that sum; first, by the inputs */
} Chunk;

void *reference_zeros(size_t count, size_t item_bytes) {
    void *zeros = calloc(count ? count : 1, item_bytes);
    if (!zeros) abort();
    return zeros;
}

static size_t width_at(const Net *net, int l) {
    return (size_t)(l > 0 ? net->layer[l - 1].out_pad : net->layer[0].in_pad);
}

double reference_activation(Activation activation, double x, double *slope) {
    if (activation == ACTIVATION_RELU) {
        *slope = x > 0;
        return fmax(x, 0);
    }
    if (activation == ACTIVATION_GELU) {
        const double share = erfc(-x / sqrt(2)) / 2;
        *slope = share + x * exp(-x * x / 2) / sqrt(2 * M_PI);
        return x * share;
    }
    const double k = sqrt(8 / M_PI);
    const double sigmoid = 1 / (1 + exp(-k * (x + 0.044715 * x * x * x)));
    *slope = sigmoid + x * sigmoid * (1 - sigmoid) * k * (1 + 0.134145 * x * x);
    return x * sigmoid;
}

static void forward(const Chunk *chunk, int l) {
    const Net *net = &chunk->plan->net;
    const Layer *layer = &net->layer[l];
#pragma omp parallel for
    for (int group = 0; group < chunk->rows; group += GROUP)
        for (int unit = 0; unit < layer->out; unit++)
            for (int r = group; r < group + GROUP && r < chunk->rows; r++) {
                const double *w = chunk->params + layer->weight + unit * width_at(net, l);
                const double *x = chunk->value[l] + r * width_at(net, l);
                double sum = chunk->params[layer->bias + unit];
#pragma omp simd reduction(+ : sum)
                for (int i = 0; i < layer->in; i++) sum += w[i] * x[i];
                chunk->value[l + 1][r * width_at(net, l + 1) + unit] = sum;
            }
}

static void activate_layer(const Chunk *chunk, int l) {
    const Plan *plan = chunk->plan;
#pragma omp parallel for
    for (int r = 0; r < chunk->rows; r++) {
        const uint32_t key = dropout_row_key(chunk->step->dropout_key, l, chunk->first + r);
        double *value = chunk->value[l + 1] + r * width_at(&plan->net, l + 1);
        double *slope = chunk->slope[l + 1] + r * width_at(&plan->net, l + 1);
        for (int unit = 0; unit < plan->net.layer[l].out; unit++) {
            value[unit] = reference_activation(plan->net.activation, value[unit], &slope[unit]);
            if (!chunk->training || !plan->dropout.threshold) continue;
            value[unit] *= dropout_factor(plan->dropout, key, unit);
            slope[unit] *= dropout_factor(plan->dropout, key, unit);
        }
    }
}

/* These two return row r's share of the step's loss, and write its deltas. */
static double mean_square(const Chunk *chunk, int r, const float *targets) {
    const Net *net = &chunk->plan->net;
    const int outputs = net->layer[net->layers - 1].out;
    const double terms = (double)chunk->step->rows * outputs;
    double loss = 0;
    for (int j = 0; j < outputs; j++) {
        const size_t at = r * width_at(net, net->layers) + j;
        const double miss = chunk->value[net->layers][at] - targets[at];
        loss += miss * miss / terms;
        chunk->delta[net->layers][at] = 2 * miss / terms;
    }
    return loss;
}

static double log_loss(const Chunk *chunk, int r, int label) {
    const Plan *plan = chunk->plan;
    const int layers = plan->net.layers;
    const int classes = plan->net.layer[layers - 1].out;
    const double *logits = chunk->value[layers] + r * width_at(&plan->net, layers);
    double *delta = chunk->delta[layers] + r * width_at(&plan->net, layers);
    const double smoothing = chunk->training ? plan->smoothing : 0;
    double weight = 1.0 / chunk->step->rows;
    if (chunk->training && plan->class_weights) weight *= plan->class_weights[label];

    double total = 0;
    double mean_logit = 0;
    for (int j = 0; j < classes; j++) {
        total += exp(logits[j]);
        mean_logit += logits[j] / classes;
    }
    for (int j = 0; j < classes; j++)
        delta[j] = weight * (exp(logits[j]) / total - smoothing / classes);
    delta[label] -= weight * (1 - smoothing);
    return weight * (log(total) - (1 - smoothing) * logits[label] - smoothing * mean_logit);
}

static void add_multiple(double *to, double factor, const double *from, int n) {
#pragma omp simd
    for (int i = 0; i < n; i++) to[i] += factor * from[i];
}

static void add_gradient(const Chunk *chunk, int l, double *gradient) {
    const Layer *layer = &chunk->plan->net.layer[l];
    const size_t in = (size_t)layer->in_pad;
#pragma omp parallel for
    for (int group = 0; group < layer->out; group += GROUP)
        for (size_t r = 0; r < (size_t)chunk->rows; r++)
            for (int unit = group; unit < group + GROUP && unit < layer->out; unit++) {
                const double delta = chunk->delta[l + 1][r * layer->out_pad + unit];
                gradient[layer->bias + unit] += delta;
                add_multiple(gradient + layer->weight + unit * in, delta, chunk->value[l] + r * in,
                             layer->in);
            }
}

static void backward(const Chunk *chunk, int l) {
    const Layer *layer = &chunk->plan->net.layer[l];
    const size_t in = (size_t)layer->in_pad;
    const size_t out = (size_t)layer->out_pad;
    memset(chunk->delta[l], 0, chunk->rows * in * sizeof(double));
#pragma omp parallel for
    for (int group = 0; group < chunk->rows; group += GROUP)
        for (int unit = 0; unit < layer->out; unit++)
            for (int r = group; r < group + GROUP && r < chunk->rows; r++)
                add_multiple(chunk->delta[l] + r * in, chunk->delta[l + 1][r * out + unit],
                             chunk->params + layer->weight + unit * in, layer->in);
    for (size_t i = 0; l > 0 && i < chunk->rows * in; i++) chunk->delta[l][i] *= chunk->slope[l][i];
}

static double chunk_loss(const Chunk *chunk, const Rows *rows) {
    const Net *net = &chunk->plan->net;
    int32_t numbers[CHUNK];
    for (int r = 0; r < chunk->rows; r++)
        numbers[r] = step_row(chunk->step, chunk->first + r, rows->count);
    float *x = reference_zeros(chunk->rows * width_at(net, 0), sizeof(float));
    void *y = reference_zeros(chunk->rows * width_at(net, net->layers), sizeof(float));
    rows->fill(rows->source, numbers, chunk->rows, x, y);
    for (size_t i = 0; i < chunk->rows * width_at(net, 0); i++) chunk->value[0][i] = x[i];

    for (int l = 0; l < net->layers; l++) {
        forward(chunk, l);
        if (l + 1 < net->layers) activate_layer(chunk, l);
    }
    double loss = 0;
    for (int r = 0; r < chunk->rows; r++)
        loss += chunk->plan->loss == LOSS_MSE ? mean_square(chunk, r, y)
                                              : log_loss(chunk, r, ((int32_t *)y)[r]);
    free(x);
    free(y);
    return loss;
}

static void copy_rows(const Chunk *chunk, double *to, const double *from, size_t width) {
    if (to) memcpy(to + chunk->first * width, from, chunk->rows * width * sizeof *to);
}

double reference_pass(const Plan *plan, const double *params, const Rows *rows, Split split,
                      const Step *step, ReferenceWants wants) {
    const Net *net = &plan->net;
    const int layers = net->layers;
    const size_t most = step->rows < CHUNK ? step->rows : CHUNK;
    Chunk chunk = {.plan = plan, .params = params, .step = step, .training = split == SPLIT_TRAIN};
    double *memory = reference_zeros(3 * most * (width_at(net, 0) + net->size - net->first_bias),
                                     sizeof(double));
    double *next = memory;
    for (int l = 0; l <= layers; l++) {
        chunk.value[l] = next;
        chunk.slope[l] = next + most * width_at(net, l);
        chunk.delta[l] = next + 2 * most * width_at(net, l);
        next += 3 * most * width_at(net, l);
    }
    if (wants.gradient) memset(wants.gradient, 0, net->size * sizeof(double));

    double loss = 0;
    for (; chunk.first < step->rows; chunk.first += CHUNK) {
        chunk.rows = pass_rows(step, chunk.first, CHUNK);
        loss += chunk_loss(&chunk, rows);
        for (int l = layers - 1; l >= 0 && wants.gradient; l--) {
            add_gradient(&chunk, l, wants.gradient);
            if (l > 0 || wants.input_gradient) backward(&chunk, l);
        }
        copy_rows(&chunk, wants.outputs, chunk.value[layers], width_at(net, layers));
        copy_rows(&chunk, wants.input_gradient, chunk.delta[0], width_at(net, 0));
    }
    free(memory);
    return loss;
}

double reference_norm(const double *values, size_t n) {
    double squares = 0;
    for (size_t i = 0; i < n; i++) squares += values[i] * values[i];
    return sqrt(squares);
}

void reference_update(const Plan *plan, double *const state[STATES], const double *gradient,
                      Coefs coefs) {
    const Rule rule = plan->rule;
    const double norm = reference_norm(gradient, plan->net.size);
    const double shrink = rule.clip > 0 ? fmin(1, rule.clip / (norm + 1e-6)) : 1;
    const double beta1 = 1.0 - rule.mean_rate;
    const double beta2 = 1.0 - rule.square_rate;
    double *p = state[STATE_PARAMS];
    double *m = state[STATE_MEAN];
    double *v = state[STATE_SQUARE];
    for (size_t i = 0; i < plan->net.size; i++) {
        const double g = shrink * gradient[i];
        const double decay = i < plan->net.first_bias || rule.decay_biases ? coefs.decay : 0;
        if (rule.optimizer == OPTIMIZER_SGD) {
            m[i] = rule.momentum * m[i] + g + decay * p[i];
            p[i] -= coefs.step_size * m[i];
        } else {
            m[i] = beta1 * m[i] + (1 - beta1) * g;
            v[i] = beta2 * v[i] + (1 - beta2) * g * g;
            p[i] = p[i] * (1 - decay) - coefs.step_size * m[i] / (sqrt(v[i]) * coefs.unbias + 1e-8);
        }
    }
}
