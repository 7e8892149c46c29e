#include "train/final_check.h"

#include "base/floats.h"
#include "base/grow.h"
#include "data/encode/measure.h"
#include "predict/tile.h"

/* Single rows vary, so their bound is far above an epoch's, and a few may exceed it. */
enum { ROWS = 32, GROWTH = 1000000, OUTLIERS_ONE_IN = 4 };

typedef struct {
    const LoadedModel *model;
    const Examples *examples;
    size_t count;
    double bound;
    double *truth; /* a row's */
    size_t *wild;  /* the rows past the bound */
} FinalCheck;

static void fill_tile(const Tile *tile, int group, const void *context) {
    (void)group; /* members are tried one at a time */
    const FinalCheck *check = context;
    tile_fill_spaced(tile, check->examples, 0, check->count);
}

static Status try_tile(const Tile *tile, const void *context) {
    const FinalCheck *check = context;
    const Encoding *encoding = check->model->encoding;
    TRY(tile_predict(check->model, tile, fill_tile, check));
    for (size_t r = 0; r < tile->rows; r++) {
        const float *outputs = tile->y + r * tile->out_pad;
        const int32_t row =
            spaced_row(tile->first + r, check->count, (size_t)examples_rows(check->examples).count);
        examples_targets(check->examples, row, check->truth);
        tile_decode(check->model, tile, r, tile->decoded);
        /* Nothing was learnt from a row of no weight, so its targets may be anything. */
        *check->wild +=
            !all_finite(outputs, (size_t)encoding->outputs) ||
            (examples_weight(check->examples, row) > 0 &&
             !(row_loss(encoding, outputs, tile->decoded, check->truth) <= check->bound));
    }
    return STATUS_OK;
}

Status final_check(const Member *member) {
    const Position *at = &member->at;
    const Training *training = member_training(member);
    const Model kept = member_model(member, training->encoding);
    LoadedModel *model = NULL;
    TRY(loaded_copy(&model, &kept, 1));
    size_t wild = 0;
    FinalCheck check = {.model = model,
                        .examples = training->train,
                        .count = (size_t)fmin(ROWS, examples_rows(training->train).count),
                        .bound = GROWTH * fmax(fmax(at->first_loss, member->untrained_loss), 1),
                        .wild = &wild};
    Status status = NEW(check.truth, model->encoding->targets);
    if (!status) status = each_tile(model, check.count, 1, false, try_tile, &check);
    free(check.truth);
    loaded_free(model);
    if (status || wild * OUTLIERS_ONE_IN <= check.count) return status;
    return fail(STATUS_DIVERGED,
                "Diverged at step %lld: the weights give a loss of over %.3g on %zu of %zu rows; "
                "lower --lr",
                (long long)at->step, check.bound, wild, check.count);
}
