#include "predict/score.h"

#include <omp.h>

#include "base/floats.h"
#include "base/grow.h"
#include "base/threads.h"
#include "data/encode/measure.h"
#include "predict/arrays.h"

enum { BATCH_VALUES = 1 << 22, OVERFLOWED = -2 /* in place of a class */ };

typedef struct {
    const LoadedModel *model;
    Want want;
    ExamplesVisit visit;
    mlpc_sink sink;
    void *context;

    /* The batch in hand: `first` on, of `count` that are evenly spaced among `all` examples. */
    const Examples *examples;
    Examples **recoded; /* [groups]; NULL where `examples` has that group's inputs */
    ArrayCall array;    /* the same rows, if it has an `x` */
    size_t all, count, first, capacity;
    double *outputs, *truth, *weights, *losses;
    int *classes;

    /* Sums over all rows so far, each term times its row's weight. */
    int64_t rows;
    double weight, loss, covered, measures[MEASURES];
    TargetErrors *targets;
} Scan;

static bool overflowed(const float *raw, const double *decoded, int count) {
    bool any = false;
    for (int i = 0; i < count; i++)
        any |= !(fabsf(raw[i]) <= FLT_MAX) | (fabs(decoded[i]) > DBL_MAX);
    return any;
}

static void fill_tile(const Tile *tile, int group, const void *context) {
    const Scan *scan = context;
    const Examples *examples = scan->recoded[group] ? scan->recoded[group] : scan->examples;
    Tile in_array = *tile;
    in_array.first += scan->first;
    if (scan->array.x)
        arrays_fill_tile(&in_array, group, &scan->array);
    else
        tile_fill_spaced(tile, examples, scan->first, scan->count);
}

static Status scan_tile(const Tile *tile, const void *context) {
    const Scan *scan = context;
    const Encoding *encoding = scan->model->encoding;
    TRY(tile_predict(scan->model, tile, fill_tile, scan));
    for (size_t r = 0; r < tile->rows; r++) {
        const size_t at = tile->first + r;
        const float *raw = tile->y + r * tile->out_pad;
        double *outputs = scan->outputs + at * encoding->outputs;
        scan->classes[at] = tile_decode(scan->model, tile, r, outputs);
        if (overflowed(raw, outputs, encoding->outputs)) scan->classes[at] = OVERFLOWED;
        if (scan->want != WANT_TARGETS || scan->classes[at] == OVERFLOWED) continue;
        double *truth = scan->truth + at * encoding->targets;
        const int32_t row = spaced_row(scan->first + at, scan->count, scan->all);
        examples_targets(scan->examples, row, truth);
        scan->weights[at] = examples_weight(scan->examples, row);
        scan->losses[at] = row_loss(encoding, raw, truth);
    }
    return STATUS_OK;
}

static Status refuse_overflow(const Scan *scan, size_t rows) {
    for (size_t r = 0; r < rows; r++)
        if (scan->classes[r] == OVERFLOWED)
            return fail(STATUS_DATA, "row %zu%s overflows the net: it holds far too large a value",
                        (size_t)scan->rows + r + 1,
                        scan->want == WANT_TARGETS ? " of those scored" : "");
    return STATUS_OK;
}

static bool applies(Measure measure, const Encoding *encoding) {
    if (measure == MEASURE_PINBALL) return encoding->quantiles.count > 0;
    return (measure == MEASURE_ACCURACY) == (encoding->task != TASK_REGRESS);
}

static void tally_targets(Scan *scan, const double *outputs, const double *truth, double weight) {
    const Encoding *encoding = scan->model->encoding;
    const int each = outputs_per_target(encoding), central = central_output(encoding);
    const double share = weight / scan->weight;
    for (int i = 0; i < encoding->targets; i++, outputs += each) {
        errors_add(&scan->targets[i], outputs[central], truth[i], weight, share);
        if (each > 1 && truth[i] >= outputs[0] && truth[i] <= outputs[each - 1])
            scan->covered += weight;
    }
}

/* In row order, so that the score does not depend on the threads. */
static void tally(Scan *scan, size_t rows) {
    const Encoding *encoding = scan->model->encoding;
    Measure measures[MEASURES];
    int count = 0;
    for (Measure measure = 0; measure < MEASURES; measure++)
        if (applies(measure, encoding)) measures[count++] = measure;
    for (size_t r = 0; r < rows; r++) {
        const double weight = scan->weights[r], *truth = scan->truth + r * encoding->targets;
        const double *outputs = scan->outputs + r * encoding->outputs;
        if (weight == 0) continue;
        scan->weight += weight;
        scan->loss += weight * scan->losses[r];
        for (const Measure *measure = measures; measure < measures + count; measure++)
            scan->measures[*measure] += weight * measure_term(*measure, encoding, outputs, truth);
        if (encoding->task == TASK_REGRESS) tally_targets(scan, outputs, truth, weight);
    }
}

static mlpc_score score_of(const Scan *scan) {
    const Encoding *encoding = scan->model->encoding;
    double values[MEASURES];
    for (Measure measure = 0; measure < MEASURES; measure++)
        values[measure] = applies(measure, encoding)
                              ? measure_of(measure, scan->measures[measure] / scan->weight)
                              : NAN;
    const bool interval = encoding->quantiles.count > 1;
    return (mlpc_score){.rows = scan->rows,
                        .loss = scan->loss / scan->weight,
                        .accuracy = values[MEASURE_ACCURACY],
                        .rmse = values[MEASURE_RMSE],
                        .r2 = errors_r2(scan->targets, encoding->targets),
                        .mae = values[MEASURE_MAE],
                        .pinball = values[MEASURE_PINBALL],
                        .coverage =
                            interval ? scan->covered / scan->weight / encoding->targets : NAN,
                        .measure = MEASURE_NAMES[encoding_measure(encoding)],
                        .value = values[encoding_measure(encoding)]};
}

/* `rows` is the most that one call of scan_some will be given. */
static Status scan_open(Scan *scan, size_t rows) {
    const Encoding *encoding = scan->model->encoding;
    scan->capacity = min_size(rows, BATCH_VALUES / (encoding->outputs + 4)) + 1;
    TRY(NEW(scan->outputs, scan->capacity * encoding->outputs));
    TRY(NEW(scan->recoded, scan->model->blend.groups));
    TRY(NEW(scan->classes, scan->capacity));
    if (scan->want != WANT_TARGETS) return STATUS_OK;
    TRY(NEW(scan->truth, scan->capacity * encoding->targets));
    TRY(NEW(scan->weights, scan->capacity));
    TRY(NEW(scan->losses, scan->capacity));
    return NEW(scan->targets, encoding->targets);
}

/* `score` may be NULL. Returns `status`, or the lack of any row to score. */
static Status scan_close(Scan *scan, mlpc_score *score, Status status) {
    if (!status && score && !scan->rows) status = fail(STATUS_DATA, "no row has a target to score");
    if (!status && score) *score = score_of(scan);
    free((void *)scan->recoded);
    free(scan->outputs);
    free(scan->classes);
    free(scan->truth);
    free(scan->weights);
    free(scan->losses);
    free(scan->targets);
    return status;
}

Status send_predictions(const mlpc_predictions *batch, mlpc_sink sink, void *context) {
    const Status status = sink ? (Status)sink(batch, context) : STATUS_OK;
    return status ? fail(status, "the receiver of the predictions ended the call") : STATUS_OK;
}

static Status scan_batches(Scan *scan) {
    for (scan->first = 0; scan->first < scan->count; scan->first += scan->capacity) {
        const size_t left = scan->count - scan->first;
        const mlpc_predictions batch = {left < scan->capacity ? left : scan->capacity,
                                        scan->outputs, scan->classes, scan->truth,
                                        .weights = scan->weights};
        TRY(each_tile(scan->model, batch.rows, omp_get_max_threads(), false, scan_tile, scan));
        TRY(examples_check(scan->examples, refuse_overflow(scan, batch.rows)));
        if (scan->want == WANT_TARGETS) tally(scan, batch.rows);
        scan->rows += (int64_t)batch.rows;
        TRY(send_predictions(&batch, scan->sink, scan->context));
    }
    return STATUS_OK;
}

static Status scan_some(Scan *scan, const Examples *examples, int32_t count) {
    const Blend *blend = &scan->model->blend;
    scan->examples = examples;
    scan->all = (size_t)examples_rows(examples).count;
    scan->count = (size_t)count;
    Status status = STATUS_OK;
    int opened = 0;
    for (; opened < blend->groups && !status; opened++)
        status = examples_recode(&scan->recoded[opened], examples, blend->group[opened].encoding);
    if (!status) status = scan_batches(scan);
    while (opened-- > 0) examples_free(scan->recoded[opened]);
    return status;
}

static Status scan_all(const Examples *examples, void *context) {
    Scan *scan = context;
    if (scan->visit) TRY(scan->visit(examples, scan->context));
    return scan_some(scan, examples, examples_rows(examples).count);
}

static Status scan_rows(Scan *scan, const Dataset *dataset, Source source, Text *notes) {
    const Encoding *encoding = scan->model->encoding;
    TRY(scan_open(scan, dataset ? (size_t)dataset_rows(dataset) : SIZE_MAX));
    if (!dataset) {
        if (!source.path) return fail(STATUS_USAGE, "no data was given");
        if (scan->want != WANT_TARGETS) source.labels = NULL;
        return examples_stream(&source, encoding, scan->want, scan_all, scan, notes);
    }
    Examples *examples = NULL;
    TRY(examples_bind(&examples, dataset, encoding, scan->want, notes));
    scan->rows = dataset->main.rows_before; /* for messages about a slice, which is not scored */
    if (scan->want == WANT_INPUTS) scan->array = arrays_of(scan->model, &dataset->main);
    const Status status = scan_all(examples, scan);
    examples_free(examples);
    return status;
}

Status score_data(const LoadedModel *model, const Dataset *dataset, const Source *source,
                  mlpc_score *score, Receiver receiver, Text *notes) {
    Scan scan = {.model = model,
                 .want = score ? WANT_TARGETS : WANT_INPUTS,
                 .visit = receiver.visit,
                 .sink = receiver.sink,
                 .context = receiver.context};
    const int threads = threads_swap(source->threads);
    Status status = scan_rows(&scan, dataset, *source, notes);
    threads_swap(threads);
    if (!status && score && scan.rows && scan.weight == 0)
        status = fail(STATUS_DATA, "every row's weight is 0");
    return scan_close(&scan, score, status);
}

Status score_examples(const LoadedModel *model, const Examples *examples, int32_t count,
                      mlpc_score *score, mlpc_sink sink, void *context) {
    Scan scan = {.model = model, .want = WANT_TARGETS, .sink = sink, .context = context};
    Status status = scan_open(&scan, (size_t)count);
    if (!status) status = scan_some(&scan, examples, count);
    return scan_close(&scan, score, status);
}

Status score_parts(const ScoredPart *parts, int count, mlpc_score *score, mlpc_sink sink,
                   void *context) {
    Scan scan = {.model = parts->model, .want = WANT_TARGETS, .sink = sink, .context = context};
    int32_t most = 0;
    for (int i = 0; i < count; i++) most = max_int(most, examples_rows(parts[i].examples).count);
    Status status = scan_open(&scan, (size_t)most);
    for (int i = 0; i < count && !status; i++) {
        scan.model = parts[i].model;
        status = scan_all(parts[i].examples, &scan);
    }
    return scan_close(&scan, score, status);
}
