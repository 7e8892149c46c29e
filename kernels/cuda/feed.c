/* Getting rows to the GPU: all at once when they fit, else a window of steps at a time. Kernels
 * see the same values either way, so the two give the same bits. */
#include "kernels/cuda/context.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum {
    STAGING_BYTES = 8 << 20,
    FILL_ROWS = 64,         /* the most that a thread fills at once... */
    FILL_VALUES = 16384,    /* ...and few enough to be rounded while still in its cache */
    RESERVE_BYTES = 1 << 29 /* left free for graphs, libraries and the other split's window */
};

static int in_pad(const Cuda *cuda) { return cuda->backend.plan.net.layer[0].in_pad; }

static size_t x_bytes(const Cuda *cuda) {
    return (size_t)in_pad(cuda) * (cuda_format(cuda) == FORMAT_FP32 ? 4 : 2);
}

static size_t y_bytes(const Cuda *cuda) {
    const Objective objective = cuda_objective(cuda, SPLIT_TRAIN);
    return 4 * (size_t)(objective.loss == LOSS_MSE ? objective.out_pad : 1);
}

static size_t row_bytes(const Cuda *cuda) { return x_bytes(cuda) + y_bytes(cuda); }

/* To nearest even, as the GPU rounds. */
static void round_to_bf16(uint16_t *to, const float *from, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = 0;
        memcpy(&bits, &from[i], sizeof bits);
        const uint32_t rounded = bits + 0x7fffU + (bits >> 16 & 1);
        to[i] = (uint16_t)((isnan(from[i]) ? 0x7fc00000U : rounded) >> 16);
    }
}

/* The rows of `steps`, each step `stride` rows after the last. */
typedef struct {
    const Step *steps;
    int stride;
} Listing;

static int32_t listed_row(Listing listing, int index, int32_t count) {
    const Step *step = &listing.steps[index / listing.stride];
    const int position = index % listing.stride;
    return position < step->rows ? step_row(step, position, count) : 0;
}

static Status fill(const Cuda *cuda, const Rows *rows, Listing listing, int first, int n, char *x,
                   char *y) {
    const int block = max_int(1, min_int(FILL_ROWS, FILL_VALUES / in_pad(cuda)));
    const int threads = min_int(cuda->backend.plan.threads, ceil_div(n, 4 * (int64_t)block));
    const size_t block_values = (size_t)block * (size_t)in_pad(cuda);
    float *scratch = malloc((size_t)threads * block_values * sizeof *scratch);
    if (!scratch) return fail(STATUS_MEMORY, "out of memory while sending rows to the GPU");
#pragma omp parallel for num_threads(threads) schedule(dynamic, 4)
    for (int at = 0; at < n; at += block) {
        const int count = min_int(block, n - at);
        int32_t picks[FILL_ROWS];
        for (int i = 0; i < count; i++) picks[i] = listed_row(listing, first + at + i, rows->count);
        void *to = x + (size_t)at * x_bytes(cuda);
        const bool exact = cuda_format(cuda) == FORMAT_FP32;
        float *values = exact ? to : scratch + (size_t)omp_get_thread_num() * block_values;
        rows->fill(rows->source, picks, count, values, y + (size_t)at * y_bytes(cuda));
        if (!exact) round_to_bf16(to, values, (size_t)count * (size_t)in_pad(cuda));
    }
    free(scratch);
    return STATUS_OK;
}

/* Queues `total` rows for row `to` of the feed's buffer, and makes the kernels wait for them. */
static Status send(Cuda *cuda, const Feed *feed, Listing listing, int total, size_t to) {
    Staging *staging = &cuda->staging;
    const int most = (int)(staging->bytes / row_bytes(cuda));
    for (int first = 0, n = 0; first < total; first += n, to += (size_t)n) {
        n = min_int(most, total - first);
        staging->turn ^= 1;
        cudaEvent_t copied = staging->copied[staging->turn];
        char *x = staging->buffer[staging->turn];
        char *y = x + (size_t)n * x_bytes(cuda);
        TRY(cuda_check(cuda, cudaEventSynchronize(copied)));
        TRY(fill(cuda, &feed->rows, listing, first, n, x, y));
        cuda_check(cuda, cudaMemcpyAsync((char *)feed->data.x + to * x_bytes(cuda), x,
                                         (size_t)n * x_bytes(cuda), cudaMemcpyHostToDevice,
                                         staging->stream));
        cuda_check(cuda, cudaMemcpyAsync((char *)feed->data.y + to * y_bytes(cuda), y,
                                         (size_t)n * y_bytes(cuda), cudaMemcpyHostToDevice,
                                         staging->stream));
        cuda_check(cuda, cudaEventRecord(copied, staging->stream));
    }
    return cuda_check(cuda,
                      cudaStreamWaitEvent(cuda->queue.stream, staging->copied[staging->turn], 0));
}

Status cuda_stream_rows(Cuda *cuda, Split split, const Step *steps, int n, int half) {
    const Feed *feed = &cuda->feed[split];
    const Staging *staging = &cuda->staging;
    const int batch = cuda->backend.plan.batch;
    /* The kernels queued so far read the other half, and those before them this one. */
    cuda_check(cuda, cudaEventRecord(staging->consumed[!half], cuda->queue.stream));
    cuda_check(cuda, cudaStreamWaitEvent(staging->stream, staging->consumed[half], 0));
    return send(cuda, feed, (Listing){steps, batch}, n * batch, (size_t)half * feed->capacity / 2);
}

static Status open_staging(Cuda *cuda) {
    Staging *staging = &cuda->staging;
    if (staging->stream) return cuda->status;
    staging->bytes = row_bytes(cuda) > STAGING_BYTES ? row_bytes(cuda) : STAGING_BYTES;
    cuda_check(cuda, cudaStreamCreateWithFlags(&staging->stream, cudaStreamNonBlocking));
    for (int i = 0; i < 2; i++) {
        cuda_check(cuda, cudaMallocHost((void **)&staging->buffer[i], staging->bytes));
        cuda_check(cuda, cudaEventCreateWithFlags(&staging->copied[i], cudaEventDisableTiming));
        cuda_check(cuda, cudaEventCreateWithFlags(&staging->consumed[i], cudaEventDisableTiming));
    }
    return cuda->status;
}

void cuda_close_staging(Cuda *cuda) {
    Staging *staging = &cuda->staging;
    if (!staging->stream) return;
    (void)cudaStreamSynchronize(staging->stream);
    for (int i = 0; i < 2; i++) {
        (void)cudaFreeHost(staging->buffer[i]);
        if (staging->copied[i]) (void)cudaEventDestroy(staging->copied[i]);
        if (staging->consumed[i]) (void)cudaEventDestroy(staging->consumed[i]);
    }
    (void)cudaStreamDestroy(staging->stream);
}

/* The bytes that a split may keep on the GPU. */
static size_t resident_limit(Cuda *cuda) {
    size_t left = 0;
    size_t total = 0;
    cuda_check(cuda, cudaMemGetInfo(&left, &total));
    const size_t limit = left > RESERVE_BYTES ? left - RESERVE_BYTES : 0;
    const char *setting = getenv("MLPC_RESIDENT_MIB");
    const size_t wanted = setting ? strtoull(setting, NULL, 10) << 20 : limit;
    return wanted < limit ? wanted : limit;
}

static Status make_room(Cuda *cuda, Feed *feed, int32_t count) {
    cuda_free(cuda, feed->data.x);
    cuda_free(cuda, feed->data.y);
    *feed = (Feed){0};
    const size_t batch = (size_t)cuda->backend.plan.batch;
    size_t capacity = (size_t)count > batch ? (size_t)count : batch;
    int window = 0;
    if (capacity > batch && capacity * row_bytes(cuda) > resident_limit(cuda)) {
        window = max_int(1, (int)(STAGING_BYTES / (batch * row_bytes(cuda))));
        capacity = 2 * (size_t)window * batch;
    }
    feed->data.x = cuda_scratch(cuda, capacity * x_bytes(cuda));
    feed->data.y = cuda_scratch(cuda, capacity * y_bytes(cuda));
    cuda_forget_graphs(cuda);
    TRY(cuda_allocated(cuda));
    feed->capacity = capacity;
    feed->window = window;
    return STATUS_OK;
}

Status cuda_attach(Backend *backend, Split split, const Rows *rows) {
    Cuda *cuda = cuda_of(backend);
    Feed *feed = &cuda->feed[split];
    cuda_check(cuda, cudaSetDevice(backend->plan.gpu));
    TRY(open_staging(cuda));
    if (feed->window || (size_t)rows->count > feed->capacity)
        TRY(make_room(cuda, feed, rows->count));
    if (feed->data.count != rows->count) cuda_forget_graphs(cuda);
    feed->rows = *rows;
    feed->data.count = rows->count;
    if (feed->window) return STATUS_OK;
    const Step all = {.rows = rows->count};
    return send(cuda, feed, (Listing){&all, rows->count}, rows->count, 0);
}
