#include "train/out_of_fold.h"

#include <string.h>

#include "base/grow.h"
#include "data/encode/measure.h"

typedef struct {
    double sum, weight;
} FoldSums;

/* The predictions arrive fold by fold. */
typedef struct {
    const Encoding *encoding;
    int parts, part;    /* the folds that have members; the one in hand */
    ScoredPart *scored; /* [parts] */
    int *fold_of_part;
    FoldSums *sums;
    int32_t in_part, arrived;

    /* In the data's order, and only if a sink wants them. */
    int32_t *place; /* of each arrival */
    double *outputs, *truth, *weights;
    int *classes, *folds;
    int64_t *rows;
} OutOfFold;

static void store_row(const OutOfFold *all, const mlpc_predictions *batch, size_t from) {
    const size_t to = (size_t)all->place[all->arrived], outputs = (size_t)all->encoding->outputs,
                 targets = (size_t)all->encoding->targets;
    memcpy(all->outputs + to * outputs, batch->outputs + from * outputs, outputs * sizeof(double));
    memcpy(all->truth + to * targets, batch->truth + from * targets, targets * sizeof(double));
    all->weights[to] = batch->weights[from];
    all->classes[to] = batch->classes[from];
    all->folds[to] = all->fold_of_part[all->part];
}

static mlpc_status receive(const mlpc_predictions *batch, void *context) {
    OutOfFold *all = context;
    const Encoding *encoding = all->encoding;
    FoldSums *sums = &all->sums[all->part];
    for (size_t r = 0; r < batch->rows; r++, all->arrived++) {
        if (all->place) store_row(all, batch, r);
        if (batch->weights[r] == 0) continue;
        sums->weight += batch->weights[r];
        sums->sum += batch->weights[r] * measure_term(encoding_measure(encoding), encoding,
                                                      batch->outputs + r * encoding->outputs,
                                                      batch->truth + r * encoding->targets);
    }
    all->in_part += (int32_t)batch->rows;
    if (all->in_part == examples_rows(all->scored[all->part].examples).count) {
        all->part++;
        all->in_part = 0;
    }
    return MLPC_OK;
}

/* The sample standard deviation of the folds' own scores. */
static double spread_of(const OutOfFold *all) {
    double mean = 0, squares = 0;
    for (int i = 0; i < all->parts; i++) {
        const double value =
            measure_of(encoding_measure(all->encoding), all->sums[i].sum / all->sums[i].weight);
        const double off = value - mean;
        mean += off / (i + 1);
        squares += off * (value - mean);
    }
    return all->parts > 1 ? sqrt(squares / (all->parts - 1)) : NAN;
}

static Status make_room(OutOfFold *all) {
    size_t rows = 0;
    for (int i = 0; i < all->parts; i++) rows += examples_rows(all->scored[i].examples).count;
    TRY(NEW(all->place, rows));
    TRY(NEW(all->outputs, rows * all->encoding->outputs));
    TRY(NEW(all->truth, rows * all->encoding->targets));
    TRY(NEW(all->weights, rows));
    TRY(NEW(all->classes, rows));
    TRY(NEW(all->folds, rows));
    TRY(NEW(all->rows, rows));
    const int32_t source_rows = dataset_rows(examples_dataset(all->scored->examples));
    int32_t *arrivals = NULL; /* 1 + that of each row of the data set */
    TRY(NEW(arrivals, source_rows));
    for (int32_t i = 0, arrived = 0; i < all->parts; i++) {
        const Examples *examples = all->scored[i].examples;
        for (int32_t row = 0; row < examples_rows(examples).count; row++)
            arrivals[examples_source_row(examples, row)] = ++arrived;
    }
    for (int32_t row = 0, place = 0; row < source_rows; row++) {
        if (!arrivals[row]) continue;
        all->place[arrivals[row] - 1] = place;
        all->rows[place++] = row;
    }
    free(arrivals);
    return STATUS_OK;
}

static Status load_parts(OutOfFold *all, const Run *run, const Candidate *candidate) {
    const Folds *folds = &(candidate ? candidate : run->chosen)->rows->folds;
    TRY(NEW(all->scored, folds->count));
    TRY(NEW(all->fold_of_part, folds->count));
    TRY(NEW(all->sums, folds->count));
    for (int i = 0; i < folds->count; i++) {
        LoadedModel *model = NULL;
        TRY(trial_model(run, candidate, i, &model));
        if (!model) continue;
        all->fold_of_part[all->parts] = i;
        all->scored[all->parts++] = (ScoredPart){model, folds->fold[i].training.validate};
    }
    return STATUS_OK;
}

static Status score_all(OutOfFold *all, mlpc_summary *summary, mlpc_sink sink, void *context) {
    if (sink) TRY(make_room(all));
    TRY(score_parts(all->scored, all->parts, &summary->score, receive, all));
    summary->folds = all->parts;
    summary->spread = spread_of(all);
    const mlpc_predictions batch = {(size_t)all->arrived, all->outputs, all->classes, all->truth,
                                    all->weights,         all->rows,    all->folds};
    const Status status = sink ? (Status)sink(&batch, context) : STATUS_OK;
    return status ? fail(status, "the receiver of the predictions ended the call") : STATUS_OK;
}

Status out_of_fold_score(const Run *run, const Candidate *candidate, mlpc_summary *summary,
                         mlpc_sink sink, void *context) {
    OutOfFold all = {.encoding = run->row_sets->training.encoding};
    Status status = load_parts(&all, run, candidate);
    if (!status) status = score_all(&all, summary, sink, context);
    for (int i = 0; i < all.parts; i++) loaded_free((LoadedModel *)all.scored[i].model);
    void *arrays[] = {all.scored, all.fold_of_part, all.sums,    all.place, all.outputs,
                      all.truth,  all.weights,      all.classes, all.folds, all.rows};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) free(arrays[i]);
    return status;
}
