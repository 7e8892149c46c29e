#include "train/held_out.h"

#include "base/grow.h"
#include "data/encode/measure.h"

enum { MOST_VALUES = 1 << 18, PICKS = 24 };

Status held_out_open(HeldOut *held_out, const Training *judge, size_t rows) {
    const Encoding *encoding = judge->encoding;
    const size_t width = encoding->task == TASK_CLASSIFY ? 1 : (size_t)encoding->outputs;
    *held_out = (HeldOut){judge, .every = rows * width / MOST_VALUES + 1, .width = width};
    const size_t room = rows / held_out->every + 1;
    TRY(NEW(held_out->predicted, room * width));
    TRY(NEW(held_out->truth, room * encoding->targets));
    TRY(NEW(held_out->mixed, width));
    TRY(NEW(held_out->outputs, width));
    return NEW(held_out->weights, room);
}

void held_out_free(HeldOut *held_out) {
    free(held_out->predicted);
    free(held_out->truth);
    free(held_out->weights);
    free(held_out->mixed);
    free(held_out->outputs);
    *held_out = (HeldOut){0};
}

mlpc_status held_out_receive(const mlpc_predictions *batch, void *context) {
    HeldOut *kept = context;
    const Encoding *encoding = kept->judge->encoding;
    const size_t targets = (size_t)encoding->targets;
    for (size_t r = 0; r < batch->rows; r++) {
        if (kept->arrived++ % kept->every || batch->weights[r] == 0) continue;
        const double *truth = batch->truth + r * targets;
        const int label = encoding->task == TASK_CLASSIFY ? (int)*truth : 0;
        memcpy(kept->predicted + kept->rows * kept->width,
               batch->outputs + r * encoding->outputs + label, kept->width * sizeof(double));
        memcpy(kept->truth + kept->rows * targets, truth, targets * sizeof *truth);
        kept->weight += kept->weights[kept->rows++] =
            batch->weights[r] * examples_class_weight(kept->judge->train, label);
    }
    return MLPC_OK;
}

/* Of a row of `base`, with this share of it given over to `added`. */
static double mixed_row_loss(const HeldOut *added, const double *base, double share, size_t row) {
    const Encoding *encoding = added->judge->encoding;
    for (size_t i = 0, at = row * added->width; i < added->width; i++, at++)
        added->mixed[i] = base[at] + share * (added->predicted[at] - base[at]);
    if (encoding->task == TASK_CLASSIFY) return -link_apply(LINK_LOG, *added->mixed);
    encoding_outputs_for(encoding, added->outputs, added->mixed);
    return row_loss(encoding, added->outputs, added->truth + row * encoding->targets);
}

static double mixed_loss(const HeldOut *added, const double *base, double share) {
    double sum = 0;
    for (size_t row = 0; row < added->rows; row++)
        sum += added->weights[row] * mixed_row_loss(added, base, share, row);
    return sum / added->weight;
}

double held_out_loss(const HeldOut *held_out) {
    return mixed_loss(held_out, held_out->predicted, 0);
}

double held_out_error(const HeldOut *a, const HeldOut *b) {
    if (!a->rows || a->rows != b->rows) return 0;
    const double gap = held_out_loss(a) - held_out_loss(b);
    double squares = 0;
    for (size_t row = 0; row < a->rows; row++) {
        const double off =
            mixed_row_loss(a, a->predicted, 0, row) - mixed_row_loss(b, b->predicted, 0, row) - gap;
        squares += pow(a->weights[row] / a->weight * off, 2);
    }
    return sqrt(squares);
}

/* Adds one pick to the mean of `picks`, and returns the new loss. */
static double pick_next(int *picked, double *mean, const HeldOut *all, int count, int picks) {
    const size_t rows = all[*picked].rows;
    const double share = 1.0 / (picks + 1);
    double least = INFINITY;
#pragma omp parallel for ordered schedule(static, 1)
    for (int i = 0; i < count; i++) {
        const double loss = all[i].rows == rows ? mixed_loss(&all[i], mean, share) : INFINITY;
#pragma omp ordered
        if (loss < least) least = loss, *picked = i;
    }
    for (size_t i = 0; i < rows * all[*picked].width; i++)
        mean[i] += share * (all[*picked].predicted[i] - mean[i]);
    return least;
}

Status held_out_blend(double *shares, const HeldOut *all, int count, int best) {
    double *mean = NULL, least = INFINITY;
    TRY(NEW(mean, all[best].rows * all[best].width));
    int picked[PICKS], kept = 1;
    for (int picks = 0; picks < PICKS; picks++) {
        picked[picks] = best;
        const double loss = pick_next(&picked[picks], mean, all, count, picks);
        if (loss < least) least = loss, kept = picks + 1;
    }
    free(mean);
    for (int i = 0; i < kept; i++) shares[picked[i]]++;
    for (int i = 0; i < count; i++) shares[i] /= kept;
    return STATUS_OK;
}
