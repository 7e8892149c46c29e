#include "data/encode/baseline.h"

#include "base/grow.h"
#include "data/encode/learn.h"
#include "data/encode/measure.h"
#include "data/encode/weighted.h"

/* Adds up each class's weight, or finds each target's mean. */
static void find_means(const Encoding *encoding, const Examples *train, double *means) {
    double total = 0;
    for (int32_t row = 0; row < examples_rows(train).count; row++) {
        const double weight = examples_weight(train, row);
        total += weight;
        if (encoding->task == TASK_CLASSIFY)
            means[examples_label(train, row)] += weight;
        else
            for (int i = 0; weight > 0 && i < encoding->targets; i++)
                means[i] += (examples_target(train, row, i) - means[i]) * (weight / total);
    }
}

/* The median, if the encoding names no quantiles. */
static Status find_quantiles(const Encoding *encoding, const Examples *train, double *found) {
    const Subset all = {NULL, examples_rows(train).count};
    const int32_t sample = encoding->weight ? all.count : min_int(all.count, QUANTILE_SAMPLE);
    Weighted *values = NULL;
    TRY(NEW(values, sample));
    for (int target = 0; target < encoding->targets; target++) {
        for (int32_t i = 0; i < sample; i++) {
            const int32_t row = sampled_row(all, i, sample);
            values[i] =
                (Weighted){examples_target(train, row, target), examples_weight(train, row)};
        }
        weighted_sort(values, sample);
        for (int i = 0; i < outputs_per_target(encoding); i++)
            *found++ = weighted_quantile(
                values, sample, encoding->quantiles.count ? encoding->quantiles.level[i] : 0.5);
    }
    free(values);
    return STATUS_OK;
}

static double score_constant(const Encoding *encoding, const Examples *scored,
                             const double *constant, double *truth) {
    const Measure measure = encoding_measure(encoding);
    const int commonest = code_likeliest(constant, encoding->outputs);
    double sum = 0, total = 0;
    for (int32_t row = 0; row < examples_rows(scored).count; row++) {
        const double weight = examples_weight(scored, row);
        if (weight == 0) continue;
        examples_targets(scored, row, truth);
        total += weight;
        sum += weight * (encoding->task == TASK_CLASSIFY
                             ? *truth == commonest
                             : measure_term(measure, encoding, constant, truth));
    }
    return measure_of(measure, sum / total);
}

Status training_baseline(const Training *training, double *score) {
    const Encoding *encoding = training->encoding;
    const Measure measure = encoding_measure(encoding);
    double *constant = NULL;
    TRY(NEW(constant, (size_t)encoding->outputs + encoding->targets));
    Status status = STATUS_OK;
    if (measure == MEASURE_MAE || measure == MEASURE_PINBALL)
        status = find_quantiles(encoding, training->train, constant);
    else
        find_means(encoding, training->train, constant);
    *score = score_constant(encoding, training->validate ? training->validate : training->train,
                            constant, constant + encoding->outputs);
    free(constant);
    return status;
}

/* The loss at outputs of 0, and what a unit's change in them could add. */
static double untrained_row(const Objective *objective, const float *record) {
    const double weight = objective->weighted ? record[target_weight_at(objective)] : 1;
    if (target_is_label(objective)) return weight * log(objective->outputs);
    double sum = 0;
    for (int i = 0; i < objective->outputs; i++) {
        const LossTerm term = loss_term(objective->loss, 0, record[i],
                                        objective->quantiles ? objective->quantiles[i] : 0);
        sum += fabsf(term.loss) + fabsf(term.slope);
    }
    return weight > 0 ? weight * sum / objective->outputs : 0;
}

Status untrained_loss(const Examples *examples, int batch, double *loss) {
    enum { CHUNK = 64 };
    const Objective objective = examples_objective(examples);
    const Rows rows = examples_rows(examples);
    const size_t stride = (size_t)target_stride(&objective);
    float *records = NULL;
    TRY(NEW(records, CHUNK * stride));
    double sum = 0, largest = 0;
    for (int64_t first = 0; first < rows.count; first += CHUNK) {
        int32_t picked[CHUNK];
        const int count = (int)min_int64(CHUNK, rows.count - first);
        for (int i = 0; i < count; i++) picked[i] = (int32_t)first + i;
        rows.fill(rows.source, picked, count, NULL, records);
        for (int i = 0; i < count; i++) {
            const double row = untrained_row(&objective, records + i * stride);
            sum += row;
            largest = row > largest ? row : largest;
        }
    }
    free(records);
    *loss = sum / rows.count + largest / batch;
    return STATUS_OK;
}
