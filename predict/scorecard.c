#include "predict/scorecard.h"

#include <float.h>

#include "base/grow.h"
#include "data/encode/measure.h"
#include "predict/ranking.h"

/* Sums over the rows for one class or label, each term times its row's weight. */
typedef struct {
    double present, predicted, found;
    double truth, log_loss; /* a label's truth may lie between 0 and 1 */
} Counts;

struct mlpc_scorecard {
    const LoadedModel *model;
    int parts;
    int first; /* the class of part 0 */
    double weight;
    TargetErrors *errors; /* a regression's [targets] */
    Counts *counts;       /* any other's [outputs] */
    Answer *row;          /* [parts] */
    Ranking ranking;
    mlpc_measures *measures; /* [parts], then the whole */
    bool measured;           /* whether those cover all the rows so far */
};

static Status allocate(Scorecard *card, const Encoding *encoding) {
    TRY(NEW(card->measures, card->parts + 1));
    if (encoding->task == TASK_REGRESS) return NEW(card->errors, encoding->targets);
    TRY(NEW(card->counts, encoding->outputs));
    return NEW(card->row, card->parts);
}

Status scorecard_open(Scorecard **card, const LoadedModel *model) {
    const Encoding *encoding = model->encoding;
    const bool classify = encoding->task == TASK_CLASSIFY;
    const int first = classify && encoding->outputs == 2;
    const int parts = classify ? encoding->outputs - first : encoding->targets;
    TRY(NEW(*card, 1));
    **card = (Scorecard){model, parts, first, .ranking.questions = parts};
    const Status status = allocate(*card, encoding);
    if (status) {
        scorecard_free(*card);
        *card = NULL;
    }
    return status;
}

void scorecard_free(Scorecard *card) {
    if (!card) return;
    ranking_free(&card->ranking);
    free(card->errors);
    free(card->counts);
    free(card->row);
    free(card->measures);
    free(card);
}

const LoadedModel *scorecard_model(const Scorecard *card) { return card->model; }

int scorecard_parts(const Scorecard *card) { return card->parts; }

/* ---- Adding rows ---- */

/* Probabilities are clipped as scikit-learn clips them, so one row cannot make a loss infinite. */
static double surprise(double probability) { return -log(fmax(probability, DBL_EPSILON)); }

static double binary_log_loss(double probability, double truth) {
    return (truth != 0 ? truth * surprise(probability) : 0) +
           (truth != 1 ? (1 - truth) * surprise(1 - probability) : 0);
}

static Status add_class(Scorecard *card, const double *outputs, int likeliest, int truth,
                        double weight) {
    card->counts[truth].present += weight;
    card->counts[truth].log_loss += weight * surprise(outputs[truth]);
    card->counts[likeliest].predicted += weight;
    if (likeliest == truth) card->counts[truth].found += weight;
    for (int i = card->first; i < card->first + card->parts; i++)
        card->row[i - card->first] = (Answer){outputs[i], i == truth ? weight : -weight};
    return ranking_add(&card->ranking, card->row);
}

static Status add_labels(Scorecard *card, const double *outputs, const double *truth,
                         double weight) {
    for (int i = 0; i < card->parts; i++) {
        Counts *counts = &card->counts[i];
        const bool present = truth[i] > 0.5, predicted = outputs[i] > 0.5;
        counts->present += weight * present;
        counts->predicted += weight * predicted;
        counts->found += weight * (present && predicted);
        counts->truth += weight * truth[i];
        counts->log_loss += weight * binary_log_loss(outputs[i], truth[i]);
        card->row[i] = (Answer){outputs[i], present ? weight : -weight};
    }
    return ranking_add(&card->ranking, card->row);
}

Status scorecard_add(Scorecard *card, const mlpc_predictions *batch) {
    const Encoding *encoding = card->model->encoding;
    const size_t each = (size_t)outputs_per_target(encoding), central = central_output(encoding);
    card->measured = false;
    for (size_t r = 0; r < batch->rows; r++) {
        const double weight = batch->weights[r], *truth = batch->truth + r * encoding->targets;
        const double *outputs = batch->outputs + r * encoding->outputs;
        if (!(weight > 0)) continue;
        card->weight += weight;
        if (encoding->task == TASK_CLASSIFY)
            TRY(add_class(card, outputs, batch->classes[r], (int)*truth, weight));
        else if (encoding->task == TASK_MULTILABEL)
            TRY(add_labels(card, outputs, truth, weight));
        else
            for (int i = 0; i < card->parts; i++)
                errors_add(&card->errors[i], outputs[i * each + central], truth[i], weight,
                           weight / card->weight);
    }
    return STATUS_OK;
}

/* ---- Measuring ---- */

static const mlpc_measures NO_MEASURES = {NULL, NAN, NAN, NAN, NAN, NAN,  NAN,
                                          NAN,  NAN, NAN, NAN, NAN, false};

static double ratio(double part, double whole) { return whole > 0 ? part / whole : NAN; }

static void measure_errors(const Scorecard *card, int first, int count, mlpc_measures *measures) {
    double squared = 0, absolute = 0;
    for (int i = first; i < first + count; i++) {
        squared += card->errors[i].squared;
        absolute += card->errors[i].absolute;
    }
    measures->rmse = sqrt(ratio(squared, card->weight * count));
    measures->mae = ratio(absolute, card->weight * count);
    measures->r2 = errors_r2(card->errors + first, count);
}

static Status measure_part(const Scorecard *card, int part, mlpc_measures *measures) {
    const Encoding *encoding = card->model->encoding;
    *measures = NO_MEASURES;
    measures->name = encoding->task == TASK_CLASSIFY
                         ? encoding_output_name(encoding, card->first + part)
                         : encoding->target[part].name;
    if (card->errors) {
        measure_errors(card, part, 1, measures);
        return STATUS_OK;
    }
    const Counts *counts = &card->counts[card->first + part];
    measures->share = ratio(counts->present, card->weight);
    measures->precision = ratio(counts->found, counts->predicted);
    measures->recall = ratio(counts->found, counts->present);
    measures->f1 = ratio(2 * counts->found, counts->present + counts->predicted);
    if (encoding->task == TASK_MULTILABEL && card->weight > 0) {
        const double share = counts->truth / card->weight;
        measures->log_loss = counts->log_loss / card->weight;
        measures->constant_log_loss = binary_log_loss(share, share);
    }
    Ties ties;
    const Status status = ranking_ties(&card->ranking, part, 1, &ties);
    measures->auc = ties_auc(&ties);
    measures->average_precision = ties_average_precision(&ties);
    measures->binned = card->ranking.bins != NULL;
    free(ties.tie);
    return status;
}

/* Of the double at `offset` in each part's measures, where it is defined. */
static double mean_of(const Scorecard *card, size_t offset) {
    double sum = 0, count = 0;
    for (int i = 0; i < card->parts; i++) {
        const double value = *(const double *)((const char *)&card->measures[i] + offset);
        count += !isnan(value);
        if (!isnan(value)) sum += value;
    }
    return ratio(sum, count);
}

static void measure_whole(const Scorecard *card, mlpc_measures *whole) {
    const Encoding *encoding = card->model->encoding;
    *whole = NO_MEASURES;
    if (card->errors) {
        measure_errors(card, 0, card->parts, whole);
        return;
    }
#define AVERAGE(field) whole->field = mean_of(card, offsetof(mlpc_measures, field))
    AVERAGE(log_loss), AVERAGE(constant_log_loss), AVERAGE(auc), AVERAGE(average_precision);
    AVERAGE(f1), AVERAGE(precision), AVERAGE(recall), AVERAGE(share);
    whole->binned = card->ranking.bins != NULL;
    if (encoding->task != TASK_CLASSIFY) return;
    double loss = 0, constant = 0;
    for (const Counts *counts = card->counts; counts < card->counts + encoding->outputs; counts++) {
        loss += counts->log_loss;
        constant += counts->present * surprise(ratio(counts->present, card->weight));
    }
    whole->log_loss = ratio(loss, card->weight);
    whole->constant_log_loss = ratio(constant, card->weight);
}

Status scorecard_measures(Scorecard *card, int part, mlpc_measures *measures) {
    if (!card->measured) {
        for (int i = 0; i < card->parts; i++) TRY(measure_part(card, i, &card->measures[i]));
        measure_whole(card, &card->measures[card->parts]);
        card->measured = true;
    }
    *measures = card->measures[part == MLPC_WHOLE ? card->parts : part];
    return STATUS_OK;
}

Status scorecard_curve(const Scorecard *card, int part, mlpc_curve_kind kind, mlpc_curve *curve) {
    curve->points = 0;
    if (card->errors) return STATUS_OK;
    Ties ties;
    const bool whole = part == MLPC_WHOLE;
    const Status status =
        ranking_ties(&card->ranking, whole ? 0 : part, whole ? card->parts : 1, &ties);
    if (!status) (kind == MLPC_ROC ? ties_roc : ties_calibration)(&ties, curve);
    free(ties.tie);
    return status;
}
