#include "model/gradient.h"

/* Where the stable sort of code_unscale puts one of a target's outputs. */
static int sorted_place(const double *outputs, int count, int output) {
    int place = 0;
    for (int i = 0; i < count; i++)
        place += outputs[i] < outputs[output] || (outputs[i] == outputs[output] && i < output);
    return place;
}

void decode_backward(const Encoding *encoding, float *outputs, const float *d_decoded,
                     double *scratch) {
    const int count = encoding->outputs, each = outputs_per_target(encoding);
    const LinkFunction link = loss_link(encoding->loss);
    double *predictions = scratch, *gradient = scratch + count;
    for (int i = 0; i < count; i++) {
        predictions[i] = outputs[i];
        gradient[i] = d_decoded[i];
    }
    link_invert(link, predictions, count);
    for (int t = 0, first = 0; encoding->task == TASK_REGRESS && first < count;
         t++, first += each) {
        const Code *code = &encoding->target[t].code;
        for (int i = 0; i < each; i++) {
            const bool flat =
                code->scale == 0 ||
                (code->nonnegative && predictions[first + i] < -code->center * code->scale);
            const int place = first + sorted_place(predictions + first, each, i);
            gradient[first + i] = flat ? 0 : d_decoded[place] / code->scale;
        }
    }
    link_backward(link, gradient, predictions, count);
    for (int i = 0; i < count; i++) outputs[i] = (float)gradient[i];
}

/* Follows code_apply, input by input. */
static double code_backward(const Code *code, const float *dx, const float *x, double value) {
    if (code->categories || isnan(value)) return 0;
    const double scaled = code_scaled(value, code->center, code->scale);
    double sum = dx[0] * code->scale * (code->clip ? pow(1 + scaled * scaled / 9, -1.5) : 1);
    for (int i = 0; i < code->bins; i++)
        if (value >= code->edges[i] && value < code->edges[i + 1])
            sum += dx[1 + i] * code->edges[code->bins + 1 + i];
    for (int i = 0; i < code->waves; i++) {
        const int sine = 1 + code->bins + 2 * i, cosine = sine + 1;
        sum += 2 * M_PI * code->turns[i] * (dx[sine] * x[cosine] - dx[cosine] * x[sine]);
    }
    return sum;
}

void encode_backward(const Encoding *encoding, double *d_values, double share,
                     const float *d_inputs, const float *inputs, const double *values) {
    for (int i = 0, at = 0; i < encoding->features; i++) {
        const Code *code = &encoding->feature[i].code;
        d_values[i] += share * code_backward(code, d_inputs + at, inputs + at, values[i]);
        at += code_width(code);
    }
}
