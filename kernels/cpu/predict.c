#include "kernels/cpu/predict.h"

#include <stdlib.h>
#include <string.h>

#include "base/grow.h"
#include "kernels/cpu/layer.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/thread_pool.h"

enum {
    TILE_ROWS = 96,
    FEW_ROWS = 8,             /* up to here, the time goes on reading the weights */
    TASK_COLUMNS = 64,        /* a multiple of every kernel's panel */
    SHARED_WEIGHTS = 1 << 16, /* a smaller layer takes less time than waking the workers */
    STACK_FLOATS = 1024,
};

typedef struct {
    ThreadPool pool;
    atomic_bool busy;
} OwnThreads;

struct Predictor {
    Net net;
    const Kernels *kernels;
    Memory memory;
    const float *params;
    float *packed;
    size_t stride;   /* suits every hidden layer */
    OwnThreads *own; /* or NULL */
};

Status predictor_open(Predictor **predictor, const Net *net, const float *params) {
    Predictor *self = calloc(1, sizeof *self);
    *predictor = NULL;
    if (!self) return fail(STATUS_MEMORY, "out of memory");
    self->net = *net;
    self->kernels = choose_kernels();
    self->params = params;
    self->packed = memory_scratch(&self->memory, net->size, sizeof(float));
    if (!self->packed) {
        predictor_close(self);
        return fail(STATUS_MEMORY, "out of memory for a model of %zu parameters", net->size);
    }
    touch_pages(self->packed, net->size * sizeof *params);
    int widest = 0;
    for (int l = 0; l < net->layers; l++) {
        const Layer *layer = &net->layer[l];
        if (l > 0) widest = max_int(widest, layer->in_pad);
        for (int unit = 0; unit < layer->out_pad; unit += PAD)
            self->kernels->pack(self->packed, params, layer, unit);
    }
    self->stride = stride_for(widest);
    *predictor = self;
    return STATUS_OK;
}

static int layer_tasks(const Layer *layer) {
    const bool large = (int64_t)layer->in_pad * layer->out_pad >= SHARED_WEIGHTS;
    return large ? ceil_div(layer->out_pad, TASK_COLUMNS) : 1;
}

Status predictor_add_threads(Predictor *predictor, int threads) {
    int tasks = 1;
    for (int l = 0; l < predictor->net.layers; l++)
        tasks = max_int(tasks, layer_tasks(&predictor->net.layer[l]));
    const int workers = min_int(threads, tasks);
    if (workers < 2) return STATUS_OK;
    OwnThreads *own = memory_zeros(&predictor->memory, 1, sizeof *own);
    TaskRange *shares = memory_zeros(&predictor->memory, (size_t)workers, sizeof *shares);
    if (!own || !shares) return fail(STATUS_MEMORY, "out of memory");
    own->pool.workers = workers;
    own->pool.shares = shares;
    predictor->own = own;
    return pool_start(&own->pool);
}

void predictor_close(Predictor *predictor) {
    if (!predictor) return;
    if (predictor->own) pool_stop(&predictor->own->pool);
    memory_free(&predictor->memory);
    free(predictor);
}

/* Up to TILE_ROWS rows on their way through the net. */
typedef struct {
    const Predictor *predictor;
    int rows;
    float *scratch;
    Matrix x, dy; /* only read; `dy` is NULL for a forward pass */
    Matrix result;
    ThreadPool *pool; /* or NULL */
} RowTile;

/* Matrices 0 and 1 take turns as a layer's input and output; 2 + l holds layer l's slopes. */
static Matrix scratch_matrix(const RowTile *tile, int index) {
    return matrix_from((Matrix){tile->scratch, tile->predictor->stride}, index * tile->rows, 0);
}

/* One layer of a tile, cut into tasks of `columns`. It fits one cache line, which workers read. */
typedef struct {
    _Alignas(CACHE_LINE) const Predictor *predictor;
    int16_t layer, rows;
    int columns;
    Matrix inputs, sums, slopes;
} LayerTasks;

static void forward_columns(const void *context, int task, int worker) {
    (void)worker;
    const LayerTasks *work = context;
    const Predictor *self = work->predictor;
    const Layer *layer = &self->net.layer[work->layer];
    const int first = task * work->columns;
    const Block block = {0, work->rows, first, min_int(work->columns, layer->out_pad - first)};
    const Product product = forward_product(layer, self->packed, work->sums, work->inputs, block);
    self->kernels->multiply(&product);
    if (work->layer == self->net.layers - 1) return;
    self->kernels->activate(&(Units){.rows = block.rows,
                                     .columns = block.columns,
                                     .value = product.c,
                                     .slope = optional_from(work->slopes, 0, first),
                                     .activation = self->net.activation});
}

static void forward_tile(const RowTile *tile) {
    const Net *net = &tile->predictor->net;
    const int last = net->layers - 1;
    LayerTasks work = {tile->predictor, .rows = (int16_t)tile->rows, .sums = tile->x};
    for (int l = 0; l < (tile->dy.at ? last : last + 1); l++) {
        const int tasks = tile->pool ? layer_tasks(&net->layer[l]) : 1;
        work.layer = (int16_t)l;
        work.columns = tasks > 1 ? TASK_COLUMNS : net->layer[l].out_pad;
        work.inputs = work.sums;
        work.sums = l == last ? tile->result : scratch_matrix(tile, l % 2);
        if (tile->dy.at) work.slopes = scratch_matrix(tile, 2 + l);
        if (tasks > 1)
            pool_run(tile->pool, tasks, forward_columns, &work);
        else
            forward_columns(&work, 0, 0);
    }
}

static void backward_tile(const RowTile *tile) {
    const Predictor *self = tile->predictor;
    Matrix deltas = tile->dy;
    for (int l = self->net.layers - 1; l >= 0; l--) {
        const Layer *layer = &self->net.layer[l];
        const Matrix into = l == 0 ? tile->result : scratch_matrix(tile, l % 2);
        const Block all = {.rows = tile->rows, .columns = layer->in_pad};
        const Product product = backward_product(layer, self->params, into, deltas, all);
        self->kernels->multiply(&product);
        if (l > 0) self->kernels->scale(into, scratch_matrix(tile, 1 + l), all.rows, all.columns);
        deltas = into;
    }
}

static Status run_tiles(const Predictor *self, Matrix result, const float *x, const float *dy,
                        size_t n) {
    const Net *net = &self->net;
    const size_t matrices = dy ? (size_t)net->layers + 1 : 2;
    const size_t bytes = matrices * (n < TILE_ROWS ? n : TILE_ROWS) * self->stride * sizeof(float);
    if (n == 0) return STATUS_OK;
    /* Allocating takes as long as a small net's row. */
    _Alignas(CACHE_LINE) float small[STACK_FLOATS];
    RowTile tile = {.predictor = self,
                    .scratch = bytes <= sizeof small ? small : aligned_alloc(CACHE_LINE, bytes),
                    .x = {(float *)x, (size_t)net->layer[0].in_pad},
                    .dy = {(float *)dy, (size_t)net->layer[net->layers - 1].out_pad},
                    .result = result};
    if (!tile.scratch) return fail(STATUS_MEMORY, "out of memory for %zu bytes of scratch", bytes);

    OwnThreads *own = n <= FEW_ROWS ? self->own : NULL;
    if (own && !atomic_exchange(&own->busy, true)) tile.pool = &own->pool;
    const unsigned mode = denormals_off();
    for (; n > 0; n -= (size_t)tile.rows) {
        tile.rows = n < TILE_ROWS ? (int)n : TILE_ROWS;
        forward_tile(&tile);
        if (dy) backward_tile(&tile);
        tile.x = matrix_from(tile.x, tile.rows, 0);
        tile.dy = optional_from(tile.dy, tile.rows, 0);
        tile.result = matrix_from(tile.result, tile.rows, 0);
    }
    denormals_restore(mode);
    if (tile.pool) own->busy = false;
    if (tile.scratch != small) free(tile.scratch);
    return STATUS_OK;
}

Status predictor_forward(const Predictor *predictor, float *y, const float *x, size_t n) {
    const Layer *last = &predictor->net.layer[predictor->net.layers - 1];
    return run_tiles(predictor, (Matrix){y, (size_t)last->out_pad}, x, NULL, n);
}

Status predictor_input_gradient(const Predictor *predictor, float *dx, const float *x,
                                const float *dy, size_t n) {
    return run_tiles(predictor, (Matrix){dx, (size_t)predictor->net.layer[0].in_pad}, x, dy, n);
}
