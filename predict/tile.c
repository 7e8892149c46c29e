#include "predict/tile.h"

#include <stdatomic.h>

#include "base/floats.h"
#include "base/fork.h"
#include "base/grow.h"
#include "base/integers.h"
#include "base/threads.h"

enum { TILE_ROWS = 96, TILE_FLOATS = 1 << 20 };

typedef struct {
    const LoadedModel *model;
    GpuPredictor *gpu;
    size_t rows, tile_rows;
    bool gradient;
    TileWork work;
    const void *context;
    atomic_size_t next;
} TileJob;

void tile_fill_spaced(const Tile *tile, const Examples *examples, size_t first, size_t count) {
    const Rows rows = examples_rows(examples);
    int32_t picked[MAX_WORKSPACE_ROWS];
    for (size_t r = 0; r < tile->rows; r++)
        picked[r] = spaced_row(first + tile->first + r, count, (size_t)rows.count);
    rows.fill(rows.source, picked, (int)tile->rows, tile->x, NULL);
}

Status tile_forward(const LoadedModel *model, const Tile *tile, int term, TileFill fill,
                    const void *context) {
    const BlendTerm *terms = model->blend.term;
    const bool new_inputs = term == 0 || terms[term].group != terms[term - 1].group;
    if (new_inputs) fill(tile, terms[term].group, context);
    const int member = terms[term].member;
    return tile->workspace
               ? model->gpu->forward(tile->workspace, member, (int)tile->rows, new_inputs)
               : predictor_forward(model->predictors[member], tile->y, tile->x, tile->rows);
}

static void add_member(const Tile *tile, const Encoding *encoding, double share) {
    const size_t outputs = (size_t)encoding->outputs;
    for (size_t r = 0; r < tile->rows; r++) {
        const float *y = tile->y + r * tile->out_pad;
        const double counted = all_finite(y, outputs) ? share : NAN;
        encoding_decode(encoding, tile->decoded, y);
        for (size_t i = 0; i < outputs; i++)
            tile->sums[r * outputs + i] += counted * tile->decoded[i];
    }
}

Status tile_predict(const LoadedModel *model, const Tile *tile, TileFill fill,
                    const void *context) {
    if (model->blend.terms == 1) return tile_forward(model, tile, 0, fill, context);
    const size_t outputs = (size_t)model->encoding->outputs;
    memset(tile->sums, 0, tile->rows * outputs * sizeof *tile->sums);
    for (int i = 0; i < model->blend.terms; i++) {
        const BlendTerm *term = &model->blend.term[i];
        TRY(tile_forward(model, tile, i, fill, context));
        add_member(tile, model->ensemble.members[term->member].encoding, term->share);
    }
    for (size_t r = 0; r < tile->rows; r++)
        encoding_outputs_for(model->encoding, tile->y + r * tile->out_pad,
                             tile->sums + r * outputs);
    return STATUS_OK;
}

int tile_decode(const LoadedModel *model, const Tile *tile, size_t row, double *decoded) {
    const Encoding *encoding = model->encoding;
    if (model->blend.terms == 1)
        return encoding_decode(encoding, decoded, tile->y + row * tile->out_pad);
    memcpy(decoded, tile->sums + row * encoding->outputs, encoding->outputs * sizeof *decoded);
    return encoding->task == TASK_CLASSIFY ? code_likeliest(decoded, encoding->outputs) : -1;
}

static Status work_on_gpu(const TileJob *job, Tile tile) {
    TRY(job->gpu->acquire(&tile.workspace, job->gpu));
    tile.x = tile.workspace->x;
    tile.y = tile.workspace->y;
    const Status status = job->work(&tile, job->context);
    job->gpu->release(tile.workspace);
    return status;
}

static Status take_tiles(TileJob *job, Tile *tile) {
    const Encoding *encoding = job->model->encoding;
    const size_t own_rows = job->gpu ? 0 : job->tile_rows;
    const size_t in_pad = job->model->most_in_pad;
    const int sums = job->gradient                 ? encoding->features
                     : job->model->blend.terms > 1 ? encoding->outputs
                                                   : 0;
    TRY(NEW(tile->x, own_rows * (in_pad * (1 + job->gradient) + tile->out_pad)));
    TRY(NEW(tile->values, encoding->features + 2 * encoding->outputs + job->tile_rows * sums));
    tile->y = tile->x + own_rows * in_pad;
    tile->dx = tile->y + own_rows * tile->out_pad;
    tile->decoded = tile->values + encoding->features;
    tile->sums = tile->decoded + 2 * (size_t)encoding->outputs;
    while ((tile->first = atomic_fetch_add(&job->next, job->tile_rows)) < job->rows) {
        tile->rows = min_size(job->tile_rows, job->rows - tile->first);
        TRY(job->gpu ? work_on_gpu(job, *tile) : job->work(tile, job->context));
    }
    return STATUS_OK;
}

static Status join_job(int thread, void *context) {
    (void)thread;
    TileJob *job = context;
    Tile tile = {.out_pad = round_up(job->model->encoding->outputs, PAD)};
    const Status status = take_tiles(job, &tile);
    if (status) job->next = job->rows;
    free(tile.x);
    free(tile.values);
    return status;
}

Status each_tile(const LoadedModel *model, size_t rows, int threads, bool gradient, TileWork work,
                 const void *context) {
    const size_t width = model->most_in_pad + round_up(model->encoding->outputs, PAD);
    GpuPredictor *gpu = gradient ? NULL : model->gpu;
    if (gpu) TRY(fork_check_cuda());
    const size_t most = gpu ? (size_t)gpu->rows : min_size(TILE_ROWS, TILE_FLOATS / width + 1);
    TileJob job = {model, gpu, rows, min_size(rows, most), gradient, work, .context = context};
    /* Opening a parallel region costs as much as a small net's row. */
    if (rows <= most) threads = 1;
    return threads_for_each_on(threads, threads, join_job, &job);
}
