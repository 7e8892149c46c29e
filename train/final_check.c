/* Tries a run's final weights on a few of its rows. */
#include <string.h>

#include "base/floats.h"
#include "base/grow.h"
#include "predict/tile.h"
#include "train/run.h"

/* Single rows vary, so their bound is far above that of an epoch's loss, and a few may exceed it.
 */
enum { ROWS = 32, GROWTH = 1000000, OUTLIERS_ONE_IN = 4 };

typedef struct {
    const LoadedModel *model;
    Rows rows;
    size_t count, stride;
    double bound;
    float *targets; /* a tile's */
    size_t *wild;   /* the rows past the bound */
} FinalCheck;

/* A row's largest term stands in for its loss, which is close enough for so loose a bound. */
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
    const FinalCheck *check = context;
    const Encoding *encoding = check->model->model.encoding;
    int32_t picked[ROWS];
    for (size_t r = 0; r < tile->rows; r++)
        picked[r] = (int32_t)((tile->first + r) * check->rows.count / check->count);
    check->rows.fill(check->rows.source, picked, (int)tile->rows, tile->x, check->targets);
    TRY(tile_forward(check->model, tile));
    const size_t stride = encoding->task == TASK_CLASSIFY ? check->stride : tile->out_pad;
    for (size_t r = 0; r < tile->rows; r++)
        *check->wild += worst_term(encoding, tile->y + r * tile->out_pad,
                                   check->targets + r * stride) > check->bound;
    return STATUS_OK;
}

Status run_try_model(Run *run) {
    const Position *at = &run->state.at;
    const Net *net = &run->state.model.net;
    LoadedModel *model = NULL;
    TRY(run_model(run, &model));
    size_t wild = 0;
    FinalCheck check = {.model = model,
                        .rows = examples_rows(run->training.train),
                        .count = (size_t)fmin(ROWS, run->rows[SPLIT_TRAIN]),
                        .stride = (size_t)target_stride(&run->backend->plan.objective),
                        .bound = GROWTH * fmax(at->first_loss, 1),
                        .wild = &wild};
    Status status = NEW(check.targets, check.count * net->layer[net->layers - 1].out_pad);
    if (!status) status = each_tile(model, check.count, 1, false, try_tile, &check);
    free(check.targets);
    loaded_free(model);
    if (status || wild * OUTLIERS_ONE_IN <= check.count) return status;
    return fail(STATUS_DIVERGED,
                "Diverged at step %lld: the weights give a loss of over %.3g on %zu of %zu rows; "
                "lower --lr",
                (long long)at->step, check.bound, wild, check.count);
}
