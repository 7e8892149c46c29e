#include "train/calibrate.h"

#include "base/floats.h"
#include "base/grow.h"
#include "train/outputs.h"

/* Both fits are drawn towards no change by the weight of a few rows. */
static const double PRIOR_ROWS = 4;

/* ---- One factor: the temperature of logits, or the width of quantiles ---- */

static const double LEAST_LOG_FACTOR = -2, MOST_LOG_FACTOR = 1.2;

/* About the loss of a typical row if its label were drawn at random. */
static double cost_of_a_surprise(const Outputs *held_out) {
    const int count = held_out->objective.outputs;
    double sum = 0;
    for (int32_t row = 0; row < held_out->rows; row++) {
        const float *logits = outputs_row(held_out, row);
        double largest = logits[0];
        for (int i = 1; i < count; i++) largest = fmax(largest, logits[i]);
        for (int i = 0; i < count; i++)
            sum +=
                target_is_label(&held_out->objective) ? largest - logits[i] : fabsf(logits[i]) / 2;
    }
    return sum / count / held_out->rows;
}

static double total_loss(const Outputs *held_out, double factor) {
    double loss = 0;
    for (int32_t row = 0; row < held_out->rows; row++) loss += outputs_loss(held_out, row, factor);
    return loss;
}

/* It allows for one surprise more than the rows hold, since a few rows that are all predicted right
 * are no ground for certainty. */
static double loss_at(const Outputs *held_out, double surprise, double log_factor) {
    const double factor = exp(log_factor);
    return PRIOR_ROWS * log_factor * log_factor + factor * surprise + total_loss(held_out, factor);
}

/* By golden section. */
static double best_factor(const Outputs *held_out) {
    const double cut = (3 - sqrt(5)) / 2,
                 surprise = held_out->objective.quantiles ? 0 : cost_of_a_surprise(held_out);
    double near = LEAST_LOG_FACTOR, far = MOST_LOG_FACTOR, best = 0,
           least = loss_at(held_out, surprise, best);
    while (fabs(far - near) > 0.02) {
        if (fabs(far - best) < fabs(near - best)) {
            const double swapped = far;
            far = near;
            near = swapped;
        }
        const double tried = best + cut * (far - best), loss = loss_at(held_out, surprise, tried);
        if (loss < least) {
            near = best;
            best = tried;
            least = loss;
        } else {
            far = tried;
        }
    }
    return exp(best);
}

/* Interpolated among one target's quantiles, which lie `stride` apart. */
static float median_of(const float *values, size_t stride, const Quantiles *quantiles) {
    int below = 0;
    while (quantiles->level[below + 1] < 0.5) below++;
    const double *level = quantiles->level + below,
                 share = (0.5 - level[0]) / (level[1] - level[0]);
    return (float)((1 - share) * values[below * stride] + share * values[(below + 1) * stride]);
}

/* Counts each quantile and its target from the median. */
static void subtract_medians(const Outputs *held_out, const Quantiles *quantiles) {
    for (int32_t row = 0; row < held_out->rows; row++) {
        float *outputs = outputs_row(held_out, row), *targets = outputs_record(held_out, row),
              median = 0;
        for (int i = 0; i < held_out->objective.outputs; i++) {
            if (i % quantiles->count == 0) median = median_of(outputs + i, 1, quantiles);
            outputs[i] -= median;
            targets[i] -= median;
        }
    }
}

/* Then in units of the quantile's own distance. A narrow interval weighs as much as a wide one, so
 * the least loss is at the right coverage. */
static void divide_by_distances(const Outputs *held_out) {
    const float unit = 4; /* gives a row about the say that it has in a temperature */
    for (int32_t row = 0; row < held_out->rows; row++) {
        float *outputs = outputs_row(held_out, row), *targets = outputs_record(held_out, row);
        for (int i = 0; i < held_out->objective.outputs; i++) {
            const float distance = fmaxf(fabsf(outputs[i]), 1e-4F);
            outputs[i] = unit * outputs[i] / distance;
            targets[i] = unit * targets[i] / distance;
        }
    }
}

/* Tied targets, as at 0 or a list price, set both bounds. Narrowing could lose them all. And where
 * they miss their narrow intervals by a hair, covering them would blow up the other rows'
 * intervals, so the pinball loss may rise by only 1%. */
static double best_width(const Outputs *held_out, const Quantiles *quantiles) {
    subtract_medians(held_out, quantiles);
    const double step = 1.05, affordable = 1.01 * total_loss(held_out, 1);
    double widest = 1;
    while (widest < exp(MOST_LOG_FACTOR) && total_loss(held_out, widest * step) <= affordable)
        widest *= step;
    divide_by_distances(held_out);
    return fmax(1, fmin(best_factor(held_out), widest));
}

/* Multiplies logits by `factor`, or else the distances of quantiles from their median. */
static void stretch(float *values, size_t stride, int count, const Quantiles *quantiles,
                    float factor) {
    float median = 0;
    for (int i = 0; i < count; i++, values += stride) {
        if (quantiles->count && i % quantiles->count == 0)
            median = median_of(values, stride, quantiles);
        *values = quantiles->count ? median + factor * (*values - median) : factor * *values;
    }
}

/* A fold that is its own validation is left alone, unless it chooses the epochs anyway. */
static bool may_learn_from_validation(const Member *member) {
    const Candidate *candidate = member->candidate;
    return member_validation_rows(member) > 0 &&
           (!member->fold || candidate->rows->folds.set_aside ||
            candidate->settings->keep != KEEP_LAST);
}

/* A refitted net has no validation rows, and takes its trial's factor. */
static Status scale_outputs(Member *member, float *params) {
    const Quantiles *quantiles = &member_training(member)->encoding->quantiles;
    if (may_learn_from_validation(member)) {
        Outputs held_out = {0};
        const Status status = outputs_find(&held_out, member, params, SPLIT_VALIDATE, INT32_MAX);
        if (!status)
            member->at.logit_factor =
                quantiles->count ? best_width(&held_out, quantiles) : best_factor(&held_out);
        outputs_free(&held_out);
        TRY(status);
    }
    const float factor = member->at.logit_factor > 0 ? (float)member->at.logit_factor : 1;
    const Layer *last = &member->net.layer[member->net.layers - 1];
    for (int in = 0; in < last->in_pad; in++)
        stretch(params + last->weight + in, (size_t)last->in_pad, last->out, quantiles, factor);
    stretch(params + last->bias, 1, last->out, quantiles, factor);
    return STATUS_OK;
}

/* ---- Totals ---- */

/* One output's sums over the rows, each term times its row's weight. */
typedef struct {
    double shift;
    double gap;   /* of targets over predictions */
    double slope; /* of the predictions, by the shift */
    double noise; /* the squares of the gap's terms */
    double trust; /* the share of the shift that is not the sample's noise */
} Total;

static void add_row(Total *totals, double *predicted, const Outputs *rows, int32_t row,
                    const Encoding *encoding) {
    const LinkFunction link = loss_link(encoding->loss);
    const double weight = outputs_weight(rows, row);
    for (int i = 0; i < encoding->outputs; i++)
        predicted[i] = outputs_row(rows, row)[i] + totals[i].shift;
    link_invert(link, predicted, encoding->outputs);
    for (int i = 0; i < encoding->outputs && weight > 0; i++) {
        double value = predicted[i], slope = link == LINK_LOG ? value : value * (1 - value);
        if (link == LINK_IDENTITY) {
            const Code *code = &encoding->target[i].code;
            const double zero = code_scaled(0, code->center, code->scale);
            slope = !code->nonnegative || value > zero;
            if (slope == 0) value = zero;
        }
        const double gap = weight * (outputs_target(rows, row, i) - value);
        totals[i].gap += gap;
        totals[i].slope += weight * slope;
        totals[i].noise += gap * gap;
    }
}

/* By Newton's method. Under softmax each class also moves the others, so its steps are halved. */
static void find_shifts(Total *totals, double *scratch, const Outputs *rows,
                        const Encoding *encoding) {
    enum { MOST_ROUNDS = 8 };
    const double damping = loss_link(encoding->loss) == LINK_SOFTMAX ? 0.5 : 1;
    const double unsampled = 1 - (double)rows->rows / rows->all;
    double largest_step = 1;
    for (int round = 0; round < MOST_ROUNDS && largest_step > 2e-3; round++) {
        for (int32_t row = 0; row < rows->rows; row++)
            add_row(totals, scratch, rows, row, encoding);
        largest_step = 0;
        for (Total *total = totals; total < totals + encoding->outputs; total++) {
            if (round == 0)
                total->trust = fmax(0, 1 - unsampled * total->noise / (total->gap * total->gap));
            const double step =
                damping * (total->gap - PRIOR_ROWS * total->shift) / (total->slope + PRIOR_ROWS);
            largest_step = fmax(largest_step, fabs(step));
            *total = (Total){total->shift + fmax(-1, fmin(step, 1)), .trust = total->trust};
        }
    }
}

static Status shift_biases(const Member *member, float *params) {
    const Encoding *encoding = member_training(member)->encoding;
    Outputs rows = {0};
    Total *totals = NULL;
    double *scratch = NULL;
    Status status = outputs_find(&rows, member, params, SPLIT_TRAIN, INT32_MAX);
    if (!status) status = NEW(totals, encoding->outputs);
    if (!status) status = NEW(scratch, encoding->outputs);
    if (!status && all_finite(rows.outputs, (size_t)rows.rows * encoding->outputs)) {
        find_shifts(totals, scratch, &rows, encoding);
        float *biases = params + member->net.layer[member->net.layers - 1].bias;
        for (int i = 0; i < encoding->outputs; i++)
            biases[i] += (float)(totals[i].trust * totals[i].shift);
    }
    outputs_free(&rows);
    free(totals);
    free(scratch);
    return status;
}

Status calibrate(Member *member) {
    const Encoding *encoding = member_training(member)->encoding;
    float *kept = member_model(member, encoding).params, *params = NULL;
    const Quantiles *quantiles = &encoding->quantiles;
    const bool has_spread =
        encoding->task != TASK_REGRESS || (quantiles->count > 1 && quantiles->level[0] <= 0.5 &&
                                           quantiles->level[quantiles->count - 1] >= 0.5);
    const bool has_total = loss_scaling(encoding->loss) != SCALING_ROBUST; /* as no median has */
    if (!has_spread && !has_total) return STATUS_OK;
    TRY(NEW(params, member->net.size)); /* so that a failure changes nothing */
    memcpy(params, kept, member->net.size * sizeof *params);
    Status status = has_spread ? scale_outputs(member, params) : STATUS_OK;
    if (!status && has_total) status = shift_biases(member, params);
    if (!status && all_finite(params, member->net.size))
        memcpy(kept, params, member->net.size * sizeof *params);
    free(params);
    return status;
}
