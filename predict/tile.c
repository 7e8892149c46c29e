#include "predict/tile.h"

#include <stdatomic.h>

#include "base/fork.h"
#include "base/grow.h"
#include "base/integers.h"

enum { TILE_ROWS = 96, TILE_FLOATS = 1 << 20 };

typedef struct {
    const Model *model;
    GpuPredictor *gpu;
    size_t rows, tile_rows;
    bool gradient;
    TileWork work;
    const void *context;
    atomic_size_t next;
    _Atomic Status status; /* the first failure */
    char *message;         /* its message, which only the failing thread has */
} TileJob;

Status tile_forward(const LoadedModel *model, const Tile *tile) {
    return tile->workspace ? model->gpu->forward(tile->workspace, (int)tile->rows)
                           : predictor_forward(model->predictor, tile->y, tile->x, tile->rows);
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
    TRY(NEW(tile->x, own_rows * (tile->in_pad * (1 + job->gradient) + tile->out_pad)));
    TRY(NEW(tile->values, encoding->features + 2 * encoding->outputs));
    tile->y = tile->x + own_rows * tile->in_pad;
    tile->dx = tile->y + own_rows * tile->out_pad;
    tile->decoded = tile->values + encoding->features;
    while (!job->status &&
           (tile->first = atomic_fetch_add(&job->next, job->tile_rows)) < job->rows) {
        tile->rows = min_size(job->tile_rows, job->rows - tile->first);
        TRY(job->gpu ? work_on_gpu(job, *tile) : job->work(tile, job->context));
    }
    return STATUS_OK;
}

static void join_job(TileJob *job) {
    const Net *net = &job->model->net;
    Tile tile = {.in_pad = net->layer[0].in_pad, .out_pad = net->layer[net->layers - 1].out_pad};
    const Status status = take_tiles(job, &tile);
    Status none = STATUS_OK;
    if (status && atomic_compare_exchange_strong(&job->status, &none, status))
        (void)copy_string(&job->message, error_message());
    free(tile.x);
    free(tile.values);
}

Status each_tile(const LoadedModel *model, size_t rows, int threads, bool gradient, TileWork work,
                 const void *context) {
    const Net *net = &model->model.net;
    const size_t width = net->layer[0].in_pad + net->layer[net->layers - 1].out_pad;
    GpuPredictor *gpu = gradient ? NULL : model->gpu;
    if (gpu) TRY(fork_check_cuda());
    const size_t most = gpu ? (size_t)gpu->rows : min_size(TILE_ROWS, TILE_FLOATS / width + 1);
    TileJob job = {&model->model,     gpu, rows, min_size(rows, most), gradient, work,
                   .context = context};
    /* Opening a parallel region, even of one thread, costs as much as a small net's row. */
    if (rows > most) {
#pragma omp parallel num_threads(threads)
        join_job(&job);
    } else {
        join_job(&job);
    }
    if (job.status) error_set("%s", job.message ? job.message : "out of memory for a prediction");
    free(job.message);
    return job.status;
}
