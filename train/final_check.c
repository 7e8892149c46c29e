/* Tries a run's final weights on a few of its rows. */
#include "base/floats.h"
#include "base/grow.h"
#include "data/encode/measure.h"
#include "predict/tile.h"
#include "train/run.h"

/* Single rows vary, so their bound is far above that of an epoch's loss, and a few may exceed it.
 */
enum { ROWS = 32, GROWTH = 1000000, OUTLIERS_ONE_IN = 4 };

typedef struct {
    const LoadedModel *model;
    const Examples *examples;
    size_t count;
    double bound;
    double *truth; /* a row's */
    size_t *wild;  /* the rows past the bound */
} FinalCheck;

static Status try_tile(const Tile *tile, const void *context) {
    const FinalCheck *check = context;
    const Encoding *encoding = check->model->model.encoding;
    const Rows rows = examples_rows(check->examples);
    int32_t picked[ROWS];
    for (size_t r = 0; r < tile->rows; r++)
        picked[r] = (int32_t)((tile->first + r) * rows.count / check->count);
    rows.fill(rows.source, picked, (int)tile->rows, tile->x, NULL);
    TRY(tile_forward(check->model, tile));
    for (size_t r = 0; r < tile->rows; r++) {
        const float *outputs = tile->y + r * tile->out_pad;
        examples_targets(check->examples, picked[r], check->truth);
        /* Nothing was learnt from a row of no weight, so its targets may be anything. */
        *check->wild += !all_finite(outputs, (size_t)encoding->outputs) ||
                        (examples_weight(check->examples, picked[r]) > 0 &&
                         !(row_loss(encoding, outputs, check->truth) <= check->bound));
    }
    return STATUS_OK;
}

Status run_try_model(Run *run) {
    const Position *at = &run->state.at;
    LoadedModel *model = NULL;
    TRY(run_model(run, &model));
    size_t wild = 0;
    FinalCheck check = {.model = model,
                        .examples = run->training.train,
                        .count = (size_t)fmin(ROWS, run->rows[SPLIT_TRAIN]),
                        .bound = GROWTH * fmax(fmax(at->first_loss, run->untrained_loss), 1),
                        .wild = &wild};
    Status status = NEW(check.truth, model->model.encoding->targets);
    if (!status) status = each_tile(model, check.count, 1, false, try_tile, &check);
    free(check.truth);
    loaded_free(model);
    if (status || wild * OUTLIERS_ONE_IN <= check.count) return status;
    return fail(STATUS_DIVERGED,
                "Diverged at step %lld: the weights give a loss of over %.3g on %zu of %zu rows; "
                "lower --lr",
                (long long)at->step, check.bound, wild, check.count);
}
