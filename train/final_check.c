/* Tries a run's final weights on a few of its rows. */
#include <string.h>

#include "api/tile.h"
#include "base/floats.h"
#include "base/grow.h"
#include "train/run.h"

/* Single rows vary, so the bound is far above that for an epoch's loss, and a few may pass it. */
enum { ROWS = 32, GROWTH = 1000000, OUTLIERS_ONE_IN = 4 };

typedef struct {
    const mlpc_model *model;
    Rows rows;
    size_t count;
    double bound;
    float *targets; /* a tile's */
    size_t *wild;   /* the rows past the bound */
} Trial;

/* A row's largest term, which is its loss within a factor that the bound dwarfs. */
static double worst_term(const Encoding *encoding, const float *outputs, const float *target) {
    if (!all_finite(outputs, (size_t)encoding->outputs)) return INFINITY;
    int32_t label = 0;
    memcpy(&label, target, sizeof label);
    double worst = 0;
    for (int i = 0; i < encoding->outputs; i++)
        worst = fmax(worst, encoding->task == TASK_CLASSIFY
                                ? (double)outputs[i] - outputs[label]
                                : pow((double)outputs[i] - target[i], 2) / encoding->outputs);
    return worst;
}

static Status try_tile(const Tile *tile, const void *context) {
    const Trial *trial = context;
    const Encoding *encoding = trial->model->model.encoding;
    int32_t picked[ROWS];
    for (size_t r = 0; r < tile->rows; r++)
        picked[r] = (int32_t)((tile->first + r) * trial->rows.count / trial->count);
    trial->rows.fill(trial->rows.source, picked, (int)tile->rows, tile->x, trial->targets);
    TRY(tile_forward(trial->model, tile));
    const size_t stride = encoding->task == TASK_CLASSIFY ? 1 : tile->out_pad;
    for (size_t r = 0; r < tile->rows; r++)
        *trial->wild += worst_term(encoding, tile->y + r * tile->out_pad,
                                   trial->targets + r * stride) > trial->bound;
    return STATUS_OK;
}

Status run_try_model(Run *run) {
    const Position *at = &run->state.at;
    const Net *net = &run->state.model.net;
    mlpc_model *model = NULL;
    TRY((Status)mlpc_run_model(run, &model));
    size_t wild = 0;
    Trial trial = {.model = model,
                   .rows = examples_rows(run->training.train),
                   .count = (size_t)fmin(ROWS, run->rows[SPLIT_TRAIN]),
                   .bound = GROWTH * fmax(at->first_loss, 1),
                   .wild = &wild};
    Status status = NEW(trial.targets, trial.count * net->layer[net->layers - 1].out_pad);
    if (!status) status = each_tile(model, trial.count, 1, false, try_tile, &trial);
    free(trial.targets);
    mlpc_model_free(model);
    if (status || wild * OUTLIERS_ONE_IN <= trial.count) return status;
    return fail(STATUS_DIVERGED,
                "Diverged at step %lld: the weights give a loss of over %.3g on %zu of %zu rows; "
                "lower --lr",
                (long long)at->step, trial.bound, wild, trial.count);
}
