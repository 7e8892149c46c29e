#include "data/encode/measure.h"

const char *const MEASURE_NAMES[MEASURES] = {"accuracy", "rmse", "mae", "pinball"};

double class_loss(const float *logits, int classes, int label, double factor) {
    double largest = logits[0], sum = 0;
    for (int i = 1; i < classes; i++) largest = logits[i] > largest ? logits[i] : largest;
    for (int i = 0; i < classes; i++) sum += expf((float)(factor * (logits[i] - largest)));
    return log(sum) - factor * (logits[label] - largest);
}

/* It is inlined for each loss, so that nothing is looked up for each output. */
FORMULA double mean_term(Loss loss, const Encoding *encoding, const float *outputs,
                         const double *truth) {
    const int each = loss == LOSS_PINBALL ? outputs_per_target(encoding) : 1;
    double sum = 0;
    for (int t = 0; t < encoding->targets; t++) {
        const Code *code = &encoding->target[t].code;
        double target = truth[t];
        if (encoding->task == TASK_REGRESS) {
            if (code->scale == 0) continue; /* a constant is predicted whatever the net says */
            const double limit = target_limit(loss, code);
            target = code_scaled(target, code->center, code->scale);
            if (fabs(target) > limit) target = copysign(limit, target);
        }
        for (int i = t * each; i < (t + 1) * each; i++)
            sum += loss_term(loss, outputs[i], (float)target,
                             loss == LOSS_PINBALL ? encoding->output_level[i] : 0)
                       .loss;
    }
    return sum / encoding->outputs;
}

double row_loss(const Encoding *encoding, const float *outputs, const double *truth) {
#define MEAN_TERM(constant, ...)                                                                   \
    if (encoding->loss == (constant)) return mean_term(constant, encoding, outputs, truth);
    EACH_ELEMENTWISE_LOSS(MEAN_TERM)
    return class_loss(outputs, encoding->outputs, (int)*truth, 1);
}

Measure encoding_measure(const Encoding *encoding) {
    if (encoding->task != TASK_REGRESS) return MEASURE_ACCURACY;
    if (encoding->quantiles.count) return MEASURE_PINBALL;
    return loss_scaling(encoding->loss) == SCALING_ROBUST ? MEASURE_MAE : MEASURE_RMSE;
}

int central_output(const Encoding *encoding) {
    const double *level = encoding->quantiles.level;
    int central = 0;
    for (int i = 1; i < encoding->quantiles.count; i++)
        if (fabs(level[i] - 0.5) < fabs(level[central] - 0.5)) central = i;
    return central;
}

/* The slope is the shared term's, and the product is taken in double for targets of any size. */
static double pinball_term(const Quantiles *quantiles, const double *decoded, double truth) {
    double sum = 0;
    for (int i = 0; i < quantiles->count; i++) {
        const double error = decoded[i] - truth;
        sum += error * pinball(error < 0 ? -1 : 1, (float)quantiles->level[i]).slope;
    }
    return sum / quantiles->count;
}

double measure_term(Measure measure, const Encoding *encoding, const double *decoded,
                    const double *truth) {
    if (encoding->task == TASK_CLASSIFY)
        return code_likeliest(decoded, encoding->outputs) == (int)*truth;
    const int each = outputs_per_target(encoding), central = central_output(encoding);
    double sum = 0;
    const int targets = encoding->targets;
    const double *middle = decoded + central;
    if (measure == MEASURE_RMSE)
        for (int t = 0; t < targets; t++, middle += each)
            sum += (*middle - truth[t]) * (*middle - truth[t]);
    else if (measure == MEASURE_MAE)
        for (int t = 0; t < targets; t++, middle += each) sum += fabs(*middle - truth[t]);
    else if (measure == MEASURE_ACCURACY)
        for (int t = 0; t < targets; t++) sum += (decoded[t] > 0.5) == (truth[t] > 0.5);
    else
        for (int t = 0; t < targets; t++, decoded += each)
            sum += pinball_term(&encoding->quantiles, decoded, truth[t]);
    return sum / targets;
}

double errors_r2(const TargetErrors *errors, int targets) {
    double explained = 0;
    int varying = 0;
    for (int i = 0; i < targets; i++) {
        varying += errors[i].spread > 0;
        if (errors[i].spread > 0) explained += 1 - errors[i].squared / errors[i].spread;
    }
    return varying ? explained / varying : NAN;
}
