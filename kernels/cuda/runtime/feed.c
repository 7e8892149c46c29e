/* Rows that fit on the GPU are resident: they are uploaded once. Others are streamed, a window of
 * steps at a time, into the two halves of a buffer. Rows that are stored as bytes travel as bytes,
 * and stay so if only that lets them fit. Kernels see the same values in every case, so all give
 * the same bits. */
#include "kernels/cuda/runtime/feed.h"

#include <omp.h>
#include <string.h>

#include "base/floats.h"
#include "base/grow.h"
#include "kernels/cuda/runtime/graphs.h"
#include "kernels/cuda/runtime/memory.h"

enum {
    UPLOAD_BYTES = 4 << 20,  /* small, since pinning memory is slow */
    WINDOW_BYTES = 16 << 20, /* enough to hide the calls that each window costs */
    WINDOW_STEPS = 128,      /* the GPU idles while a call's first window is filled */
    FILL_ROWS = 64,          /* the most that a thread fills at once... */
    FILL_VALUES = 16384,     /* ...and few enough to be rounded while still in its cache */
    LEAST_BYTE_ROWS = 4 * BYTE_LEVELS, /* with fewer, the table of levels outweighs the saving */
    RESERVE_BYTES = 1 << 29 /* left free for graphs, libraries and the other split's window */
};

/* What is sent for a row's inputs: its values; its bytes, which are widened on arrival; its bytes,
 * which stay resident; or its index among the resident bytes. The row's targets are sent too,
 * except with RESIDENT_BYTES, and TARGETS sends nothing else. */
typedef enum { VALUES, BYTES, RESIDENT_BYTES, ROW_INDEX, TARGETS } Payload;

/* Positions [first, first + count) of each of some steps' batches. */
typedef struct {
    const Feed *feed;
    Payload payload;
    const Step *steps;
    int first, count;
    const Rows *rows; /* step i takes rows[i % sources] */
    int sources;
} Transfer;

static int in_pad(const Cuda *cuda) { return cuda->backend.plan.net.layer[0].in_pad; }

static size_t x_bytes(const Cuda *cuda) {
    return (size_t)in_pad(cuda) * (cuda_format(cuda) == FORMAT_FP32 ? 4 : 2);
}

static size_t y_bytes(const Cuda *cuda) {
    return 4 * (size_t)target_stride(&cuda->backend.plan.objective);
}

static size_t row_bytes(const Cuda *cuda) { return x_bytes(cuda) + y_bytes(cuda); }

static size_t payload_bytes(const Cuda *cuda, const Transfer *transfer) {
    if (transfer->payload == TARGETS) return 0;
    if (transfer->payload == VALUES) return x_bytes(cuda);
    return transfer->payload == ROW_INDEX ? 4 : (size_t)transfer->feed->levels.row_bytes;
}

/* To nearest even, as the GPU rounds. */
static inline uint32_t bf16_bits(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return (isnan(value) ? 0x7fc00000U : bits + 0x7fffU + (bits >> 16 & 1)) >> 16;
}

/* In pairs, because AVX-512F has no 16-bit lanes. */
WIDE static void round_to_bf16(uint32_t *pairs, const float *from, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count / 2; i++)
        pairs[i] = bf16_bits(from[2 * i]) | bf16_bits(from[2 * i + 1]) << 16;
}

/* Positions past a short batch's end get row 0, which the kernels ignore. */
static void pick_rows(int32_t *picks, const Transfer *transfer, int from, int n) {
    const Step *step = &transfer->steps[from / transfer->count];
    for (int i = 0, at = from % transfer->count; i < n; i++, at++) {
        if (at == transfer->count) at = 0, step++;
        const int position = transfer->first + at;
        picks[i] = position < step->rows ? step_row(step, position, transfer->feed->rows.count) : 0;
    }
}

static void fill_block(const Cuda *cuda, const Transfer *transfer, int from, int n, void *x,
                       void *y, float *scratch) {
    const Rows *rows = &transfer->rows[from / transfer->count % transfer->sources];
    int32_t picks[FILL_ROWS];
    pick_rows(picks, transfer, from, n);
    if (transfer->payload == TARGETS) {
        rows->fill(rows->source, picks, n, NULL, y);
    } else if (transfer->payload == ROW_INDEX) {
        memcpy(x, picks, (size_t)n * sizeof *picks);
        rows->bytes.fill(rows->source, picks, n, NULL, y);
    } else if (transfer->payload != VALUES) {
        rows->bytes.fill(rows->source, picks, n, x, transfer->payload == BYTES ? y : NULL);
    } else if (cuda_format(cuda) == FORMAT_FP32) {
        rows->fill(rows->source, picks, n, x, y);
    } else {
        rows->fill(rows->source, picks, n, scratch, y);
        round_to_bf16(x, scratch, (size_t)n * (size_t)in_pad(cuda));
    }
}

static Status fill(const Cuda *cuda, const Transfer *transfer, int from, int n, char *x, char *y) {
    const int block = max_int(1, min_int(FILL_ROWS, FILL_VALUES / in_pad(cuda)));
    const int threads = cuda->backend.plan.threads;
    const size_t block_values = (size_t)block * (size_t)in_pad(cuda);
    const size_t x_stride = payload_bytes(cuda, transfer), y_stride = y_bytes(cuda);
    float *scratch =
        aligned_alloc(PAD * sizeof *scratch, (size_t)threads * block_values * sizeof *scratch);
    if (!scratch) return fail(STATUS_MEMORY, "out of memory while sending rows to the GPU");
#pragma omp parallel for num_threads(threads) schedule(dynamic, 4) if (n > 16 * block)
    for (int first = 0; first < n; first += block)
        for (int at = first, end = min_int(first + block, n), count = 0; at < end; at += count) {
            count = transfer->sources == 1
                        ? end - at
                        : min_int(end - at, transfer->count - (from + at) % transfer->count);
            fill_block(cuda, transfer, from + at, count, x + at * x_stride, y + at * y_stride,
                       scratch + omp_get_thread_num() * block_values);
        }
    free(scratch);
    return STATUS_OK;
}

static void copy_up(Cuda *cuda, void *to, const void *from, size_t bytes) {
    cuda_check(cuda,
               cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, cuda->staging.stream));
}

/* Queues the copy of `n` staged rows to the device, where they start at row `to`. */
static void queue_copies(Cuda *cuda, const Transfer *transfer, const char *x, const char *y, int n,
                         size_t to) {
    const Feed *feed = transfer->feed;
    const Payload payload = transfer->payload;
    const size_t stride = payload_bytes(cuda, transfer);
    void *packed = cuda->staging.packed, *values = (char *)feed->data.x + to * x_bytes(cuda);
    if (payload == RESIDENT_BYTES) {
        copy_up(cuda, feed->bytes + to * stride, x, n * stride);
        return;
    }
    copy_up(cuda, (char *)feed->data.y + to * y_bytes(cuda), y, n * y_bytes(cuda));
    if (payload == TARGETS) return;
    copy_up(cuda, payload == VALUES ? values : packed, x, n * stride);
    if (payload == VALUES) return;
    cuda_check(cuda, launch_widen((Queue){.stream = cuda->staging.stream},
                                  (DeviceMatrix){values, n, in_pad(cuda), cuda_format(cuda)},
                                  payload == BYTES ? packed : feed->bytes,
                                  payload == BYTES ? NULL : packed, feed->levels));
}

/* Queues `total` rows, a pinned buffer at a time, and makes the kernels wait for them. */
static Status upload(Cuda *cuda, const Transfer *transfer, int total, size_t to) {
    Staging *staging = &cuda->staging;
    const int most = (int)(staging->bytes / (payload_bytes(cuda, transfer) + y_bytes(cuda)));
    for (int first = 0, n = 0; first < total; first += n) {
        n = min_int(most, total - first);
        staging->turn ^= 1;
        cudaEvent_t copied = staging->copied[staging->turn];
        char *y = staging->buffer[staging->turn], *x = y + n * y_bytes(cuda);
        TRY(cuda_check(cuda, cudaEventSynchronize(copied)));
        TRY(fill(cuda, transfer, first, n, x, y));
        queue_copies(cuda, transfer, x, y, n, to + (size_t)first);
        cuda_check(cuda, cudaEventRecord(copied, staging->stream));
    }
    return cuda_check(cuda,
                      cudaStreamWaitEvent(cuda->queue.stream, staging->copied[staging->turn], 0));
}

Status cuda_stream_rows(Cuda *cuda, Split split, const Step *steps, int n, int half) {
    const Feed *feed = &cuda->feed[split];
    const Staging *staging = &cuda->staging;
    /* The last window's kernels read the other half. This half is free once the kernels of the
     * window before that have ended. */
    cuda_check(cuda, cudaEventRecord(staging->consumed[!half], cuda->queue.stream));
    cuda_check(cuda, cudaStreamWaitEvent(staging->stream, staging->consumed[half], 0));
    const Payload payload = feed->bytes ? ROW_INDEX : feed->levels.row_bytes ? BYTES : VALUES;
    const bool own = cuda->backend.plan.own_targets;
    const Transfer transfer = {feed,
                               payload,
                               steps,
                               feed->first,
                               feed->count,
                               own ? cuda->seat_rows : &feed->rows,
                               own ? cuda->backend.seats : 1};
    return upload(cuda, &transfer, n * feed->count, (size_t)half * feed->window * feed->count);
}

/* The stream has the highest priority, or its widening kernels would wait for a gap between the
 * steps' kernels. */
static Status open_staging(Cuda *cuda) {
    Staging *staging = &cuda->staging;
    int highest = 0;
    cuda_check(cuda, cudaDeviceGetStreamPriorityRange(NULL, &highest));
    cuda_check(cuda,
               cudaStreamCreateWithPriority(&staging->stream, cudaStreamNonBlocking, highest));
    for (int i = 0; i < 2; i++) {
        cuda_check(cuda, cudaEventCreateWithFlags(&staging->copied[i], cudaEventDisableTiming));
        cuda_check(cuda, cudaEventCreateWithFlags(&staging->consumed[i], cudaEventDisableTiming));
    }
    return cuda->status;
}

static Status grow_staging(Cuda *cuda, size_t wanted) {
    Staging *staging = &cuda->staging;
    if (!staging->stream) TRY(open_staging(cuda));
    const size_t bytes = wanted > row_bytes(cuda) ? wanted : row_bytes(cuda);
    if (bytes <= staging->bytes) return STATUS_OK;
    TRY(cuda_check(cuda, cudaStreamSynchronize(staging->stream)));
    (void)cudaFreeHost(staging->buffer[0]);
    cuda_free(cuda, staging->packed);
    staging->buffer[0] = NULL;
    staging->packed = cuda_scratch(cuda, bytes);
    TRY(cuda_check(cuda, cudaMallocHost((void **)&staging->buffer[0], 2 * bytes)));
    staging->buffer[1] = staging->buffer[0] + bytes;
    staging->bytes = staging->packed ? bytes : 0;
    return STATUS_OK;
}

void cuda_close_staging(Cuda *cuda) {
    Staging *staging = &cuda->staging;
    if (!staging->stream) return;
    (void)cudaStreamSynchronize(staging->stream);
    (void)cudaFreeHost(staging->buffer[0]);
    for (int i = 0; i < 2; i++) {
        if (staging->copied[i]) (void)cudaEventDestroy(staging->copied[i]);
        if (staging->consumed[i]) (void)cudaEventDestroy(staging->consumed[i]);
    }
    (void)cudaStreamDestroy(staging->stream);
}

static Status send_levels(Cuda *cuda, Feed *feed) {
    const size_t width = (size_t)in_pad(cuda), bytes = (BYTE_LEVELS + 1) * width * sizeof(float);
    float *on_device = cuda_scratch(cuda, bytes), *levels = NULL;
    TRY(cuda_allocated(cuda));
    feed->levels =
        (Levels){(int32_t *)on_device + BYTE_LEVELS * width, on_device, feed->rows.bytes.width};
    TRY(NEW(levels, (BYTE_LEVELS + 1) * width));
    feed->rows.bytes.describe(feed->rows.source, (int32_t *)levels + BYTE_LEVELS * width, levels);
    copy_up(cuda, on_device, levels, bytes);
    cuda_check(cuda, cudaStreamSynchronize(cuda->staging.stream));
    free(levels);
    return cuda->status;
}

/* Finds how many bytes a resident split must stay below. */
static Status find_room(Cuda *cuda, size_t *room) {
    size_t left = 0, total = 0;
    TRY(cuda_check(cuda, cudaMemGetInfo(&left, &total)));
    *room = left > RESERVE_BYTES ? left - RESERVE_BYTES : 0;
    const char *limit = getenv("MLPC_RESIDENT_MIB");
    if (!limit || !*limit) return STATUS_OK;
    if (limit[strspn(limit, "0123456789")])
        return fail(STATUS_USAGE, "MLPC_RESIDENT_MIB takes a whole number, not '%.40s'", limit);
    const size_t mib = strtoull(limit, NULL, 10);
    if (mib <= *room >> 20) *room = mib << 20;
    return STATUS_OK;
}

void cuda_reset_feed(Cuda *cuda, Feed *feed, size_t rows, int target_sets) {
    void *held[] = {feed->data.x, feed->data.y, feed->levels.values, feed->bytes};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++) cuda_free(cuda, held[i]);
    cuda_forget_graphs(cuda);
    *feed = (Feed){0};
    if (!rows) return;
    feed->data = (DeviceRows){cuda_scratch(cuda, rows * x_bytes(cuda)),
                              cuda_scratch(cuda, target_sets * rows * y_bytes(cuda)), (int32_t)rows,
                              target_sets > 1 ? rows * y_bytes(cuda) / sizeof(float) : 0};
}

/* A window holds this rank's part of each step, and a whole number of the largest graphs. */
static void plan_windows(Cuda *cuda, Split split) {
    const Plan *plan = &cuda->backend.plan;
    const int parts = ceil_div(plan->batch, plan->micro_batch);
    const int first = split == SPLIT_TRAIN ? plan->parts_before * plan->micro_batch : 0;
    const int end = (split == SPLIT_TRAIN ? parts - plan->parts_after : 1) * plan->micro_batch;
    const int count = max_int(1, min_int(end, plan->batch) - first);
    const int seats = cuda->backend.seats;
    int window =
        max_int(1, min_int(WINDOW_STEPS, (int)(WINDOW_BYTES / (count * row_bytes(cuda) * seats))));
    if (window > LARGEST_GRAPH) window -= window % LARGEST_GRAPH;
    if (window > MIDDLE_GRAPH && plan->parts_before + plan->parts_after > 0)
        window -= window % MIDDLE_GRAPH;
    window *= seats;
    Feed *feed = &cuda->feed[split];
    cuda_reset_feed(cuda, feed, 2 * (size_t)window * count, 1);
    feed->window = window;
    feed->first = first;
    feed->count = count;
}

Status cuda_attach(Backend *backend, Split split, const Rows *rows) {
    Cuda *cuda = cuda_of(backend);
    Feed *feed = &cuda->feed[split];
    const size_t count = (size_t)rows->count, width = (size_t)rows->bytes.width;
    TRY(cuda_check(cuda, cudaSetDevice(backend->plan.gpu)));
    if (cuda_feed_split(cuda, split) != split) return STATUS_OK;
    cuda_reset_feed(cuda, feed, 0, 0);
    size_t room = 0;
    TRY(find_room(cuda, &room));
    const bool own = backend->plan.own_targets;
    const int sets = own ? backend->seats : 1;
    const bool fits =
        rows->count <= backend->plan.batch || count * (x_bytes(cuda) + sets * y_bytes(cuda)) < room;
    const bool resident = fits && !(own && split == SPLIT_VALIDATE);
    for (int seat = 0; seat < backend->seats; seat++) cuda->seat_rows[seat] = *rows;
    if (resident) cuda_reset_feed(cuda, feed, count, sets);
    if (!resident) plan_windows(cuda, split);
    feed->rows = *rows;
    TRY(grow_staging(cuda, resident ? UPLOAD_BYTES : WINDOW_BYTES));
    const bool as_bytes = width && width < x_bytes(cuda) && count >= LEAST_BYTE_ROWS;
    if (as_bytes) TRY(send_levels(cuda, feed));
    if (as_bytes && !resident && count * width < room)
        feed->bytes = cuda_scratch(cuda, count * width);
    TRY(cuda_allocated(cuda));
    if (!resident && !feed->bytes) return STATUS_OK;
    const Payload payload = feed->bytes ? RESIDENT_BYTES : as_bytes ? BYTES : VALUES;
    const Step all = {.rows = rows->count};
    return upload(cuda, &(Transfer){feed, payload, &all, 0, rows->count, rows, 1}, rows->count, 0);
}

Status cuda_attach_targets(Cuda *cuda, int seat, const Rows *rows) {
    const Feed *feed = &cuda->feed[SPLIT_TRAIN];
    cuda->seat_rows[seat] = *rows;
    if (feed->window) return STATUS_OK;
    const Step all = {.rows = rows->count};
    return upload(cuda, &(Transfer){feed, TARGETS, &all, 0, rows->count, rows, 1}, rows->count,
                  (size_t)seat * (size_t)rows->count);
}
