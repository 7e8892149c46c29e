#include "tests/problem.h"

#include <stdlib.h>
#include <string.h>

#include "model/net.h"
#include "model/walk.h"

/* Shapes that between them reach each GPU kernel that works out a loss or an activation. Losses get
 * GELU's tanh form, as the fitted erf form would carry outputs over their kinks. */
/* clang-format off */
#define TRYING(loss) (WITH_LOSS(loss) | WITH_GELU_TANH)
#define LOSS_CASES(loss, name, ...)                                                                \
    {name "-few", {20, 48, 40, 5}, 300, TRYING(loss) | WITH_WEIGHTS | QUICK, 0},                \
    {name "-some", {20, 100, 48}, 200, TRYING(loss) | WITH_WEIGHTS | WITH_SGD, 0},              \
    {name "-many", {20, 290}, 3500, WITH_LOSS(loss) | HEAVY, 0},                                   \
    {name "-joined", {4273, 16}, 70, WITH_LOSS(loss) | WITH_WEIGHTS | HEAVY, 0},
#define ACTIVATION_CASES(activation, name, ...)                                                    \
    {name "-small", {20, 48, 40, 5}, 300, WITH_ACTIVATION(activation) | WITH_DROPOUT | QUICK, 0},  \
    {name "-large", {30, 700, 800, 3}, 130, WITH_ACTIVATION(activation) | HEAVY, 0},
/* clang-format on */

const Case problem_cases[] = {
    {"one-row", {3, 33, 1}, 1, WITH_MSE | QUICK, 0},
    {"odd", {3, 33, 1}, 257, WITH_MSE | WITH_GELU_TANH | WITH_CLIP | QUICK, 0},
    {"linear", {7, 3}, 33, WITH_MSE | WITH_SGD | WITHOUT_SHUFFLE | QUICK, 0},
    {"softmax", {130, 67}, 50, WITH_SMOOTHING | WITH_BIAS_DECAY, 0},
    {"two-class", {1, 16, 2}, 64, WITH_WEIGHTS | WITH_SGD | WITH_CLIP, 0},
    {"relu", {20, 48, 31, 5}, 100, WITH_RELU | WITH_DROPOUT | WITH_SGD | WITH_BIAS_DECAY, 0},
    {"deep", {9, 40, 17, 64, 33, 16, 50, 6}, 130, REGULARISED | WITH_CLIP | QUICK, 0},
    {"micro", {11, 40, 24, 3}, 100, REGULARISED | WITH_CLIP | QUICK, 16},
    {"micro-beside", {32, 64, 64, 20}, 700, WITH_MSE | WITH_DROPOUT | QUICK, 128},
    {"micro-mse", {32, 64, 64, 20}, 700, WITH_MSE | WITH_DROPOUT | WITH_SGD, 300},

    {"tiny", {32, 64, 64, 16}, 256, WITH_MSE | WITH_CLIP | QUICK, 0},
    {"tiny-classes", {50, 128, 96, 10}, 500, REGULARISED | WITH_GELU_TANH, 0},
    {"tiny-long", {32, 64, 64, 20}, 1000, WITH_DROPOUT, 0},
    {"tiny-outputs", {20, 100, 40}, 300, WITH_MSE, 0},

    {"mnist", {784, 256, 128, 10}, 256, WITH_SMOOTHING | WITH_CLIP, 0},
    {"table", {128, 512, 512, 512, 16}, 1024, WITH_CLIP | HEAVY, 0},
    {"ragged", {1000, 300, 17, 500, 37}, 100, REGULARISED | WITH_GELU_TANH | HEAVY | QUICK, 0},
    {"middle-mse", {200, 256, 256, 256, 1}, 300, WITH_MSE | WITH_RELU | WITH_SGD | QUICK, 0},
    {"middle-micro", {300, 400, 200, 150}, 200, WITH_MSE | WITH_DROPOUT | WITH_CLIP | QUICK, 72},
    {"middle-beside", {300, 400, 200, 150}, 420, REGULARISED | WITH_CLIP | QUICK, 64},
    {"middle-long", {40, 300, 260, 7}, 2500, WITH_DROPOUT | HEAVY, 0},
    {"round-trip", {300, 880, 40}, 200, WITH_MSE | WITH_DROPOUT | WITH_WEIGHTS | HEAVY | QUICK, 0},
    {"round-trips", {30, 600, 600, 50}, 2200, WITH_DROPOUT | HEAVY, 448},
    {"strips-deep", {256, 256, 256, 256, 256, 256, 10}, 100, WITH_DROPOUT | HEAVY, 0},
    {"strips-splits", {784, 128, 10}, 64, WITH_RELU, 0},
    {"strips-classes", {64, 64, 1000}, 90, REGULARISED, 0},
    {"strips-16", {500, 500, 400, 100, 200, 90, 20}, 1500, REGULARISED | HEAVY, 0},
    {"strips-32", {70, 200, 150, 180, 70}, 3000, WITH_MSE | WITH_RELU | WITH_DROPOUT | HEAVY, 0},
    {"strips-narrow", {70, 100, 50}, 4000, WITH_DROPOUT | HEAVY, 0},
    {"gathered", {1000, 20, 3}, 4300, REGULARISED | HEAVY | QUICK, 0},
    {"gathered-long", {281, 26, 50}, 16400, WITH_DROPOUT | HEAVY, 0},
    {"gathered-micro", {1030, 2}, 9000, WITH_MSE | HEAVY, 4100},
    {"joined", {4000, 20, 4100, 3}, 70, REGULARISED | HEAVY | QUICK, 0},
    {"joined-outputs", {4273, 98}, 70, WITH_MSE | HEAVY, 0},
    {"joined-gathered", {8667, 2}, 4150, WITH_MSE | HEAVY, 0},
    {"kept", {20, 162, 7}, 8900, WITH_DROPOUT | HEAVY | QUICK, 0},
    {"kept-gathered", {308, 6}, 33684, WITH_MSE | HEAVY, 0},
    {"many-classes", {20, 30, 4500}, 37, REGULARISED | HEAVY | QUICK, 0},
    {"long-classes", {20, 100}, 8500, REGULARISED | HEAVY, 0},
    {"long-errors", {20, 248}, 16800, WITH_MSE | HEAVY, 0},
    {"long-outputs", {20, 290}, 3500, WITH_MSE | HEAVY, 0},

    {"field64", {32, 64, 64, 64, 64, 4}, 40000, WITH_MSE | WITH_CLIP | HEAVY, 0},
    {"field128", {32, 128, 128, 128, 128, 4}, 20000, WITH_MSE | HEAVY, 0},
    {"field-odd",
     {5, 100, 40, 3},
     20011,
     REGULARISED | WITH_GELU_TANH | WITH_SGD | HEAVY | QUICK,
     0},
    {"field-inputs", {200, 128, 100, 5}, 9001, WITH_DROPOUT | HEAVY, 0},
    {"field-deep", {32, 64, 64, 64, 64, 64, 64, 4}, 20000, WITH_MSE | HEAVY, 0},
    {"field-dropout", {32, 64, 50, 64, 64, 33, 64, 4}, 40000, WITH_DROPOUT | HEAVY, 0},
    {"field-long", {2, 16, 3}, 120000, WITH_MSE | HEAVY, 0},
    {"field-micro", {2, 48, 48, 3}, 40000, WITH_MSE | WITH_RELU | WITH_DROPOUT | HEAVY, 17000},

    {"wide-odd", {300, 1536, 1280, 1100}, 700, REGULARISED | WITH_CLIP | HEAVY, 0},

    /* clang-format off */
    EACH_ELEMENTWISE_LOSS(LOSS_CASES)
    EACH_ACTIVATION(ACTIVATION_CASES)
    {0},
    /* clang-format on */
};

static const Layer *last_layer(const Plan *plan) { return &plan->net.layer[plan->net.layers - 1]; }

static float input_of(uint32_t key, int i) { return 3 * random_unit(key, (uint32_t)i) - 1.25F; }

/* Targets are sixteenths, which every precision holds exactly. */
static void fill_targets(const Synthetic *source, uint32_t key, float *targets) {
    const Objective *objective = &source->plan->objective;
    memset(targets, 0, target_stride(objective) * sizeof *targets);
    for (int j = 0; j < objective->outputs; j++) {
        const float target =
            2 + input_of(key, j % source->plan->net.layer[0].in) + random_unit(~key, j);
        const float scaled = source->target_scale * roundf(16 * target) / 16;
        targets[j] = loss_link(objective->loss) == LINK_LOGIT ? target > 2 : scaled;
        /* The other losses bend where output meets target, so some targets lie on each side. */
        if (loss_scaling(objective->loss) == SCALING_ROBUST) targets[j] -= 1.75F;
    }
}

/* Eighths, so that their sums are exact. */
float synthetic_weight(const Synthetic *source, int32_t row) {
    if (!source->plan->objective.weighted) return 1;
    return source->weight_scale * (float)(1 + random_bits(~source->key, (uint32_t)row) % 20) / 8;
}

/* Inputs, labels and targets are all lopsided, so that no tensor's gradient cancels to nothing. */
static void fill(const void *opaque, const int32_t *rows, int n, float *x, void *y) {
    const Synthetic *source = opaque;
    const Layer *first = &source->plan->net.layer[0];
    const Objective *objective = &source->plan->objective;
    for (size_t r = 0; r < (size_t)n; r++) {
        if (rows[r] < 0 || rows[r] >= source->count) abort();
        const uint32_t key = random_bits(source->key, (uint32_t)rows[r]);
        for (int i = 0; x && i < first->in_pad; i++)
            x[r * first->in_pad + i] = i < first->in ? input_of(key, i) : 0;
        float *target = (float *)y + r * target_stride(objective);
        const float u = random_unit(~key, 0);
        const int32_t label = source->labels ? source->labels[rows[r]]
                                             : (int32_t)(u * u * u * (float)objective->outputs);
        if (target_is_label(objective))
            memcpy(target, &label, sizeof label);
        else
            fill_targets(source, key, target);
        if (objective->weighted)
            target[target_weight_at(objective)] = synthetic_weight(source, rows[r]);
        if (x && rows[r] == source->bad_row)
            x[r * first->in_pad + first->in - 1] = source->bad_value;
    }
}

Rows synthetic_rows(const Synthetic *source) { return (Rows){source->count, source, .fill = fill}; }

TensorShape tensor_shape(const Net *net, int tensor) {
    const Layer *layer = &net->layer[tensor / 2];
    if (tensor % 2) return (TensorShape){layer->bias, 1, layer->out, 1, layer->out_pad};
    return (TensorShape){layer->weight, layer->out, layer->in, layer->out_pad, layer->in_pad};
}

double *doubles_from(const float *values, size_t n) {
    double *copy = reference_zeros(n, sizeof *copy);
    for (size_t i = 0; i < n; i++) copy[i] = values[i];
    return copy;
}

static Plan plan_of(const Case *spec) {
    const int flags = spec->flags;
    const int micro_batch = spec->micro_batch ? spec->micro_batch : spec->batch;
    const int loss = flags >> 16 & 0xff;
    int layers = 0;
    while (spec->widths[layers + 1]) layers++;
    const int outputs = spec->widths[layers];
    Plan plan = {
        .objective = {.loss = loss ? loss - 1 : LOSS_CROSS_ENTROPY,
                      .outputs = outputs,
                      .weighted = flags & WITH_WEIGHTS,
                      .smoothing = smoothing_of(flags & WITH_SMOOTHING ? 0.25F : 0, outputs)},
        .dropout = dropout_of(flags & WITH_DROPOUT ? 0.2 : 0),
        .rule = {.optimizer = flags & WITH_SGD ? OPTIMIZER_SGD : OPTIMIZER_ADAMW,
                 .momentum = 0.6F,
                 .mean_rate = 0.375F,
                 .square_rate = 0.25F,
                 .decay_biases = flags & WITH_BIAS_DECAY},
        .batch = spec->batch,
        .micro_batch = micro_batch,
        .slots = walk_slots(spec->batch, micro_batch),
        .threads = 2};
    if (net_layout(&plan.net, spec->widths, layers, flags >> 24)) abort();
    return plan;
}

static void lay_out_steps(Problem *problem) {
    const int batch = problem->plan.batch;
    const int micro_batch = problem->plan.micro_batch;
    const int short_batch = batch / 3 + 1;
    for (int i = 0; i < PROBLEM_STEPS; i++)
        problem->steps[i] = (Step){
            .first = (int32_t[]){0, 2 * batch, batch}[i % 3],
            .rows = i % 3 == 1 ? short_batch : batch,
            .order_key = problem->spec->flags & WITHOUT_SHUFFLE ? 0 : random_bits(5, i / 3) | 1,
            .dropout_key = random_bits(6, i)};
    problem->validation[0] = (Step){.rows = micro_batch};
    problem->validation[1] = (Step){.first = micro_batch, .rows = micro_batch / 5 + 1};

    const int counts[SPLITS] = {2 * batch + short_batch, micro_batch + problem->validation[1].rows};
    for (int split = 0; split < SPLITS; split++)
        problem->source[split] = (Synthetic){.plan = &problem->plan,
                                             .count = counts[split],
                                             .key = random_bits(7, split),
                                             .target_scale = 1,
                                             .weight_scale = 1,
                                             .bad_row = -1};
}

void problem_open(Problem *problem, const Case *spec) {
    *problem = (Problem){.spec = spec, .plan = plan_of(spec)};
    const Net *net = &problem->plan.net;
    for (int state = 0; state < STATES; state++)
        problem->start[state] = reference_zeros(net->size, sizeof(float));
    net_init(net, problem->start[STATE_PARAMS], 1);
    /* The default weights shrink the signal, which would leave deep layers nearly linear. */
    for (size_t i = 0; i < net->first_bias; i++) problem->start[STATE_PARAMS][i] *= 2.25F;

    const int outputs = last_layer(&problem->plan)->out_pad;
    problem->quantiles = reference_zeros(outputs, sizeof(float));
    for (int i = 0; i < outputs; i++) problem->quantiles[i] = 0.4F + 0.5F * random_unit(8, i);
    if (problem->plan.objective.loss == LOSS_PINBALL)
        problem->plan.objective.quantiles = problem->quantiles;
    lay_out_steps(problem);
}

/* From zero moments AdamW's step is the gradient's sign, which rounding can flip. From moments as
 * large as the gradient, the step's error follows the gradient's. */
static void warm_moments(Problem *problem, double shrink) {
    const Net *net = &problem->plan.net;
    const bool adamw = problem->plan.rule.optimizer == OPTIMIZER_ADAMW;
    for (int tensor = 0; tensor < 2 * net->layers; tensor++) {
        const TensorShape shape = tensor_shape(net, tensor);
        const double norm = reference_norm(problem->gradient + shape.first,
                                           (size_t)shape.padded_rows * shape.padded_columns);
        const float typical = (float)(shrink * norm / sqrt((double)shape.rows * shape.columns));
        const float square = adamw ? typical * typical : 0;
        for (size_t r = 0; r < (size_t)shape.rows; r++)
            for (size_t c = 0; c < (size_t)shape.columns; c++) {
                const size_t i = shape.first + r * shape.padded_columns + c;
                problem->start[STATE_MEAN][i] = typical * (random_unit(9, i) - 0.5F);
                problem->start[STATE_SQUARE][i] = square * (random_unit(10, i) + 1);
            }
    }
}

/* A step moves the parameters about 0.1 in all, of which decay is a fair share. */
static void fit_to_gradient(Problem *problem, double params_norm) {
    Plan *plan = &problem->plan;
    const double shrink = problem->spec->flags & WITH_CLIP ? 0.5 : 1;
    const double norm = shrink * reference_norm(problem->gradient, plan->net.size);
    const bool sgd = plan->rule.optimizer == OPTIMIZER_SGD;
    const double step_size = sgd ? 0.05 / norm : 0.3 / sqrt((double)net_param_count(&plan->net));
    const double decay = 0.02 / params_norm / (sgd ? step_size : 1);
    plan->rule.clip = shrink < 1 ? (float)norm : 0;
    warm_moments(problem, shrink);
    for (int i = 0; i < PROBLEM_STEPS; i++) {
        const double pace = 1 / (1 + 0.25 * i);
        problem->steps[i].coefs =
            (Coefs){(float)(pace * step_size), (float)(pace * decay), (float)(1 + pace / 2)};
    }
}

static void solve_validation(Problem *problem, const double *params) {
    Synthetic *source = &problem->source[SPLIT_VALIDATE];
    const Rows rows = synthetic_rows(source);
    const Layer *last = last_layer(&problem->plan);
    double *outputs = reference_zeros((size_t)rows.count * last->out_pad, sizeof(double));
    int32_t *labels = reference_zeros(rows.count, sizeof *labels);
    problem->validation_outputs = outputs;
    problem->validation_labels = labels;

    if (target_is_label(&problem->plan.objective)) {
        /* Two rows in three are labelled as the net predicts, so that there are hits to count. */
        reference_pass(&problem->plan, params, &rows, SPLIT_VALIDATE, &(Step){.rows = rows.count},
                       (ReferenceWants){.outputs = outputs});
        for (int r = 0; r < rows.count; r++, outputs += last->out_pad) {
            for (int j = 1; j < last->out; j++)
                if (outputs[j] > outputs[labels[r]]) labels[r] = j;
            if (r % 3 == 2) labels[r] = r / 3 % last->out;
        }
        source->labels = labels;
    }
    for (int i = 0; i < VALIDATION_STEPS; i++)
        problem->validation_loss[i] = reference_pass(&problem->plan, params, &rows, SPLIT_VALIDATE,
                                                     &problem->validation[i], (ReferenceWants){0});
}

void problem_solve(Problem *problem) {
    if (problem->gradient) return;
    const Plan *plan = &problem->plan;
    const size_t size = plan->net.size;
    const Rows rows = synthetic_rows(&problem->source[SPLIT_TRAIN]);
    double *params = problem->end[STATE_PARAMS] = doubles_from(problem->start[STATE_PARAMS], size);
    double *later = reference_zeros(size, sizeof(double));
    problem->gradient = reference_zeros(size, sizeof(double));
    problem->solved_steps = problem->spec->flags & HEAVY ? 2 : SOLVED_STEPS;
    solve_validation(problem, params);

    for (int i = 0; i < problem->solved_steps; i++) {
        double *gradient = i == 0 ? problem->gradient : later;
        problem->results[i].loss =
            (float)reference_pass(plan, params, &rows, SPLIT_TRAIN, &problem->steps[i],
                                  (ReferenceWants){.gradient = gradient});
        problem->results[i].norm = reference_norm(gradient, size);
        if (i == 0) {
            fit_to_gradient(problem, reference_norm(params, size));
            problem->end[STATE_MEAN] = doubles_from(problem->start[STATE_MEAN], size);
            problem->end[STATE_SQUARE] = doubles_from(problem->start[STATE_SQUARE], size);
        }
        reference_update(plan, problem->end, gradient, problem->steps[i].coefs);
    }
    free(later);
}

void problem_close(Problem *problem) {
    for (int state = 0; state < STATES; state++) {
        free(problem->start[state]);
        free(problem->end[state]);
    }
    free(problem->quantiles);
    free(problem->gradient);
    free(problem->validation_outputs);
    free(problem->validation_labels);
}
