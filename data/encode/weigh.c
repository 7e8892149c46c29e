/* Gives a training's rows their weights: their own, times their class's. */
#include "base/grow.h"
#include "data/encode/training.h"

/* A class's name may hold an equals sign, as <=50K does, so the last one divides an item. */
static Status parse_weights(const Encoding *encoding, const char *spec, float *weights) {
    int listed = 0;
    for (const char *item = spec; *item; item += *item == ',') {
        const size_t length = strcspn(item, ",");
        const char *equals = memrchr(item, '=', length);
        int output = equals ? encoding->outputs : listed++;
        for (int i = 0; equals && i < encoding->outputs; i++) {
            const char *name = encoding_output_name(encoding, i);
            if (strlen(name) == (size_t)(equals - item) && strncmp(name, item, strlen(name)) == 0)
                output = i;
        }
        double weight = 0;
        if (scan_number(equals ? equals + 1 : item, '.', &weight) != item + length || weight < 0 ||
            weight > 1e30)
            return fail(STATUS_USAGE, "--class-weights: '%.*s' has no weight from 0 to 1e30",
                        (int)length, item);
        if (equals && output == encoding->outputs)
            return fail(STATUS_USAGE, "--class-weights: there is no class '%.*s'",
                        (int)(equals - item), item);
        if (output < encoding->outputs) weights[output] = (float)weight;
        item += length;
    }
    if (listed == 0 || listed == encoding->outputs) return STATUS_OK;
    return fail(STATUS_USAGE, "--class-weights lists %d weights for %d classes", listed,
                encoding->outputs);
}

static Status find_class_weights(const Encoding *encoding, const Examples *examples,
                                 const char *spec, float *weights) {
    const int classes = encoding->outputs;
    const bool balanced = strcmp(spec, "balanced") == 0;
    for (int i = 0; i < classes; i++) weights[i] = 1;
    if (!balanced) TRY(parse_weights(encoding, spec, weights));
    const int32_t rows = examples_rows(examples).count;
    double *counts = NULL, all = 0, total = 0;
    TRY(NEW(counts, classes));
    for (int32_t row = 0; row < rows; row++)
        counts[examples_label(examples, row)] += examples_weight(examples, row);
    for (int i = 0; i < classes; i++) all += counts[i];
    for (int i = 0; i < classes; i++) {
        const double count = counts[i] / (all / rows);
        if (balanced) weights[i] = count >= FLT_MIN ? 1.0F / (float)count : 0;
        total += (double)weights[i] * count;
    }
    free(counts);
    if (total == 0) return fail(STATUS_USAGE, "--class-weights leaves no row any weight");
    for (int i = 0; i < classes; i++) weights[i] = (float)(weights[i] / total * rows);
    return STATUS_OK;
}

static Status weigh(const Encoding *encoding, Examples *examples, const char *spec) {
    if (!examples) return STATUS_OK;
    TRY(examples_weigh(examples, NULL)); /* refuses rows that all have a weight of 0 */
    if (!spec) return STATUS_OK;
    float *weights = NULL;
    TRY(NEW(weights, encoding->outputs));
    const Status status = find_class_weights(encoding, examples, spec, weights);
    if (!status) return examples_weigh(examples, weights);
    free(weights);
    return status;
}

Status training_weigh(Training *training, const char *class_weights) {
    const Encoding *encoding = training->encoding;
    if (class_weights && encoding->task != TASK_CLASSIFY)
        return fail(STATUS_USAGE, "--class-weights needs --task classify");
    if (!class_weights && !encoding->weight) return STATUS_OK;
    TRY(weigh(encoding, training->train, class_weights));
    TRY(weigh(encoding, training->validate, class_weights));
    return weigh(encoding, training->all, class_weights);
}
