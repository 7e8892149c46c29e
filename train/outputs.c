#include "train/outputs.h"

#include <omp.h>

#include "base/grow.h"
#include "base/integers.h"
#include "data/encode/measure.h"
#include "predict/tile.h"

typedef struct {
    const LoadedModel *model;
    const Outputs *outputs;
    Rows rows;
    Step order; /* which of those are the split's */
} Job;

static void fill_tile(const Tile *tile, int group, const void *context) {
    (void)group; /* there is one member */
    const Job *job = context;
    const Outputs *outputs = job->outputs;
    int32_t picked[MAX_WORKSPACE_ROWS];
    for (size_t r = 0; r < tile->rows; r++)
        picked[r] = step_row(
            &job->order, spaced_row(tile->first + r, (size_t)outputs->rows, (size_t)outputs->all),
            job->rows.count);
    job->rows.fill(job->rows.source, picked, (int)tile->rows, tile->x,
                   outputs_record(outputs, (int32_t)tile->first));
}

static Status predict_tile(const Tile *tile, const void *context) {
    const Job *job = context;
    TRY(tile_predict(job->model, tile, fill_tile, job));
    for (size_t r = 0; r < tile->rows; r++)
        memcpy(outputs_row(job->outputs, (int32_t)(tile->first + r)), tile->y + r * tile->out_pad,
               (size_t)job->outputs->objective.outputs * sizeof(float));
    return STATUS_OK;
}

Status outputs_find(Outputs *outputs, const Member *member, const float *params, Split split,
                    int32_t most) {
    const double most_products = 2e9, fewest_rows = 2000, most_values = 1 << 21;
    const Examples *examples = member_examples(member, split);
    const Stretch gap = member_gap(member);
    Job job = {.outputs = outputs, .rows = examples_rows(examples)};
    if (split == SPLIT_TRAIN) job.order = (Step){.gap_first = gap.first, .gap_rows = gap.count};
    if (split == SPLIT_VALIDATE && member->fold) job.order.first = member->fold->validation.first;

    *outputs = (Outputs){examples_objective(examples), .all = split == SPLIT_TRAIN
                                                                  ? member_training_rows(member)
                                                                  : member_validation_rows(member)};
    const int width = outputs->objective.outputs;
    const double affordable = fmax(fewest_rows, most_products / (double)member->net.size);
    outputs->rows =
        (int32_t)fmin(min_int(outputs->all, most), fmin(affordable, ceil(most_values / width)));
    TRY(NEW(outputs->outputs, (size_t)outputs->rows * width));
    TRY(NEW(outputs->records, (size_t)outputs->rows * target_stride(&outputs->objective)));
    LoadedModel *model = NULL;
    TRY(loaded_copy(&model,
                    &(Model){member->net, (float *)params, member_training(member)->encoding}, 1));
    job.model = model;
    const Status status =
        each_tile(model, (size_t)outputs->rows, omp_get_max_threads(), false, predict_tile, &job);
    loaded_free(model);
    return status;
}

void outputs_free(Outputs *outputs) {
    free(outputs->outputs);
    free(outputs->records);
    *outputs = (Outputs){0};
}

static int label_of(const Outputs *outputs, int32_t row) {
    int32_t label = 0;
    memcpy(&label, outputs_record(outputs, row), sizeof label);
    return label;
}

double outputs_weight(const Outputs *outputs, int32_t row) {
    const Objective *objective = &outputs->objective;
    return objective->weighted ? outputs_record(outputs, row)[target_weight_at(objective)] : 1;
}

double outputs_target(const Outputs *outputs, int32_t row, int output) {
    if (target_is_label(&outputs->objective)) return label_of(outputs, row) == output;
    return outputs_record(outputs, row)[output];
}

double outputs_loss(const Outputs *outputs, int32_t row, double factor) {
    const Objective *objective = &outputs->objective;
    const float *values = outputs_row(outputs, row);
    const double weight = outputs_weight(outputs, row);
    if (weight == 0) return 0;
    if (target_is_label(objective))
        return weight * class_loss(values, objective->outputs, label_of(outputs, row), factor);
    double sum = 0;
    for (int i = 0; i < objective->outputs; i++)
        sum +=
            loss_term(objective->loss, (float)(factor * values[i]), outputs_record(outputs, row)[i],
                      objective->quantiles ? objective->quantiles[i] : 0)
                .loss;
    return weight * sum / objective->outputs;
}
