#include "model/gradient.h"

void decode_backward(const Encoding *encoding, float *d_outputs, const float *d_decoded,
                     const double *decoded) {
    if (encoding->task == TASK_REGRESS) {
        for (int i = 0; i < encoding->outputs; i++) {
            const double scale = encoding->target[i].code.scale;
            d_outputs[i] = scale == 0 ? 0 : (float)(d_decoded[i] / scale);
        }
        return;
    }
    double mean = 0;
    for (int i = 0; i < encoding->outputs; i++) mean += decoded[i] * d_decoded[i];
    for (int i = 0; i < encoding->outputs; i++)
        d_outputs[i] = (float)(decoded[i] * (d_decoded[i] - mean));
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

void encode_backward(const Encoding *encoding, float *d_values, const float *d_inputs,
                     const float *inputs, const double *values) {
    for (int i = 0, at = 0; i < encoding->features; i++) {
        const Code *code = &encoding->feature[i].code;
        d_values[i] = (float)code_backward(code, d_inputs + at, inputs + at, values[i]);
        at += code_width(code);
    }
}
