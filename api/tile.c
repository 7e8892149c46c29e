#include "api/tile.h"

#include <stdatomic.h>

#include "base/grow.h"

enum { TILE_FLOATS = 1 << 20 };

typedef struct {
    const Model *model;
    size_t rows, tile_rows;
    bool gradient;
    TileWork work;
    const void *context;
    atomic_size_t next;
    atomic_bool failed;
} Job;

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static void take_tiles(Job *job) {
    const Net *net = &job->model->net;
    const Encoding *encoding = job->model->encoding;
    Tile tile = {.in_pad = net->layer[0].in_pad, .out_pad = net->layer[net->layers - 1].out_pad};
    const size_t inputs = job->tile_rows * tile.in_pad, outputs = job->tile_rows * tile.out_pad;
    if (NEW(tile.x, inputs * (1 + job->gradient) + outputs) ||
        NEW(tile.values, encoding->features + encoding->outputs)) {
        job->failed = true;
    } else {
        tile.y = tile.x + inputs;
        tile.dx = tile.y + outputs;
        tile.decoded = tile.values + encoding->features;
    }
    while (!job->failed &&
           (tile.first = atomic_fetch_add(&job->next, job->tile_rows)) < job->rows) {
        tile.rows = smaller(job->tile_rows, job->rows - tile.first);
        if (job->work(&tile, job->context)) job->failed = true;
    }
    free(tile.x);
    free(tile.values);
}

Status each_tile(const Model *model, size_t rows, bool gradient, TileWork work,
                 const void *context) {
    const Net *net = &model->net;
    const size_t width = net->layer[0].in_pad + net->layer[net->layers - 1].out_pad;
    Job job = {model,    rows, smaller(smaller(rows, TILE_ROWS), TILE_FLOATS / width + 1),
               gradient, work, context,
               0,        false};
    /* Even a team of one costs as much as a small net's row. */
    if (rows > job.tile_rows) {
#pragma omp parallel
        take_tiles(&job);
    } else {
        take_tiles(&job);
    }
    return job.failed ? fail(STATUS_MEMORY, "out of memory for a prediction") : STATUS_OK;
}
