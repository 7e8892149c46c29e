/* The table goes in slices, whose predictions reach the sink together. A slice is cut into pieces,
 * and one thread reads, encodes and predicts a piece while it is in that core's cache. */
#include "predict/pieces.h"

#include "base/grow.h"
#include "base/integers.h"
#include "base/threads.h"

/* A piece has rows enough to repay matching its columns and categories with the model's. */
enum { PIECE_CELLS = 1 << 16, LEAST_PIECE_ROWS = 512 };

typedef struct {
    const LoadedModel *model;
    const Source *source;
    mlpc_sink sink;
    void *context;
    Tally *tally; /* NULL if no notes are wanted */
    double *outputs;
    int *classes;
    size_t output_room, class_room;
} Job;

typedef struct {
    const Job *job;
    TableSlice rows;
    size_t row; /* the next to keep, in the slice */
    Tally tally;
} Piece;

static Status tally_piece(const Examples *examples, void *context) {
    Piece *piece = context;
    return piece->job->tally ? examples_tally(&piece->tally, examples) : STATUS_OK;
}

static mlpc_status keep(const mlpc_predictions *batch, void *context) {
    Piece *piece = context;
    const Job *job = piece->job;
    const size_t outputs = (size_t)job->model->encoding->outputs;
    memcpy(job->outputs + piece->row * outputs, batch->outputs,
           batch->rows * outputs * sizeof *batch->outputs);
    memcpy(job->classes + piece->row, batch->classes, batch->rows * sizeof *batch->classes);
    piece->row += batch->rows;
    return MLPC_OK;
}

static mlpc_status pass_on(const mlpc_predictions *batch, void *context) {
    const Job *job = ((Piece *)context)->job;
    return job->sink ? job->sink(batch, job->context) : MLPC_OK;
}

static Status predict_piece(Piece *piece, int threads, mlpc_sink sink) {
    Source source = *piece->job->source;
    source.threads = threads;
    Dataset *dataset = NULL;
    TRY(dataset_from_slice(&dataset, piece->rows, &source));
    const Status status = score_data(piece->job->model, dataset, &source, NULL,
                                     (Receiver){tally_piece, sink, piece}, NULL);
    dataset_free(dataset);
    return status;
}

/* Returns `status`. */
static Status finish_piece(Piece *piece, Status status) {
    const Job *job = piece->job;
    if (!status && job->tally) tally_merge(job->tally, &piece->tally, job->model->encoding);
    return tally_finish(&piece->tally, job->model->encoding, status, NULL);
}

static Status keep_piece(int index, void *pieces) {
    return predict_piece((Piece *)pieces + index, 1, keep);
}

/* Fills the job's outputs. */
static Status predict_pieces(Job *job, TableSlice slice, int count) {
    TRY(GROW(job->outputs, job->output_room, (size_t)slice.rows * job->model->encoding->outputs));
    TRY(GROW(job->classes, job->class_room, slice.rows));
    Piece *pieces = NULL;
    TRY(NEW(pieces, count));
    for (int64_t i = 0; i < count; i++) {
        const int64_t first = i * slice.rows / count, end = (i + 1) * slice.rows / count;
        pieces[i] = (Piece){job, slice, .row = (size_t)first};
        pieces[i].rows.first += first;
        pieces[i].rows.rows = (int32_t)(end - first);
        pieces[i].rows.shown.read_only = true;
    }
    const Status status = threads_for_each_on(job->source->threads, count, keep_piece, pieces);
    for (int i = 0; i < count; i++) (void)finish_piece(&pieces[i], status);
    free(pieces);
    return status;
}

/* The same number for each thread. A GPU takes rows in greater numbers than a cache holds. */
static int count_pieces(const Job *job, TableSlice slice) {
    const int count = ceil_div(slice.rows, max_int(LEAST_PIECE_ROWS, PIECE_CELLS / slice.columns));
    if (count == 1 || job->model->gpu || slice.borrowed) return 1;
    return min_int(slice.rows, round_up(count, job->source->threads));
}

static Status predict_slice(TableSlice slice, void *context) {
    Job *job = context;
    const int count = count_pieces(job, slice);
    if (count > 1 && predict_pieces(job, slice, count) == STATUS_OK) {
        const mlpc_predictions batch = {(size_t)slice.rows, job->outputs, .classes = job->classes};
        return send_predictions(&batch, job->sink, job->context);
    }
    /* Taken whole, a slice gives its first fault's message. It may even have none, since only a
     * whole slice may settle the order of a column's dates. */
    Piece whole = {job, .rows = slice};
    return finish_piece(&whole, predict_piece(&whole, job->source->threads, pass_on));
}

Status predict_table(const LoadedModel *model, const MemoryTable *table, const Source *source,
                     mlpc_sink sink, void *context, Text *notes) {
    Tally tally = {0};
    Job job = {model, source, sink, context, .tally = notes ? &tally : NULL};
    const Status status =
        dataset_each_slice(table, source, model->encoding->outputs, predict_slice, &job);
    free(job.outputs);
    free(job.classes);
    return tally_finish(&tally, model->encoding, status, notes);
}
