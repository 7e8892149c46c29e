/* What the trainer asks of a device. kernels/cpu and kernels/cuda each implement it. */
#ifndef MLPC_KERNELS_BACKEND_H
#define MLPC_KERNELS_BACKEND_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/integers.h"
#include "model/dropout.h"
#include "model/net.h"
#include "model/objective.h"
#include "model/tree.h"
#include "optim/update.h"

/* A back end has one or more seats. Each holds one net's state, and all step together. With
 * more members than seats, two back ends share the device. */
enum { MAX_SEATS = 256, PAIRED_BACKENDS = 2 };
/* The most steps in one call of Ops.run, and the most for all seats together. The host goes through
 * those several times, so they should stay in its L2 cache. */
enum { MAX_RUN_STEPS = 4096, MAX_RUN_RECORDS = 4 * MAX_RUN_STEPS };

FORMULA int most_run_steps(int seats) { return min_int(MAX_RUN_STEPS, MAX_RUN_RECORDS / seats); }

/* A gradient slot is a flat array followed by PAD floats: the pass's share of the step's loss,
 * then zeros. Adding slots, here or across ranks, thus adds the losses too. */
FORMULA size_t slot_size(const Net *net) { return net->size + PAD; }

/* Floats of a flat array. */
typedef struct {
    size_t first, count;
} Range;

/* Ranks share a slot out in chunks, whose size follows from the net alone. The last is the loss. A
 * GPU sums each chunk's squares by itself, so the norm does not depend on which rank has which. */
enum { LEAST_CHUNK = 1024, MAX_CHUNKS = 2049 };
typedef struct {
    size_t size, floats; /* the net's, and a chunk's */
    int count;
} Chunks;

FORMULA Chunks chunks_of(const Net *net) {
    const size_t floats = ((net->size - 1) / LEAST_CHUNK / (MAX_CHUNKS - 1) + 1) * LEAST_CHUNK;
    const Chunks chunks = {net->size, floats, (int)((net->size - 1) / floats) + 2};
    return chunks;
}

FORMULA size_t chunk_start(Chunks chunks, int chunk) {
    if (chunk < chunks.count - 1) return (size_t)chunk * chunks.floats;
    return chunk < chunks.count ? chunks.size : chunks.size + PAD;
}

FORMULA Range chunk_range(Chunks chunks, Span span) {
    const size_t first = chunk_start(chunks, span.first);
    const Range range = {first, chunk_start(chunks, span.end) - first};
    return range;
}

/* The parameters that a rank updates, and keeps moments for. */
typedef struct {
    int count;
    Range range[MAX_LAYERS + 1];
} Shard;

typedef enum { PRECISION_FP32, PRECISION_TF32, PRECISION_BF16 } Precision;

/* All that stays the same through a run. A back end keeps its own copy, quantiles included. */
typedef struct {
    Net net;
    Objective objective;
    Dropout dropout; /* training only, like the smoothing */
    Rule rule;
    int batch;                     /* the most rows in a step, over all ranks */
    int micro_batch;               /* at most `batch` */
    int slots;                     /* gradient slots; at least 1 */
    bool layer_by_layer;           /* asks for Backend.layer_by_layer, which never changes a bit */
    int parts_before, parts_after; /* micro-batches at each end that other ranks take */
    Shard shard;                   /* unless its count is 0, asks for Backend.sharded */
    /* How many nets of this shape the whole run has, on all ranks; 0 counts as 1. The number of
     * seats and the order of sums may depend on it. */
    int members;
    bool own_targets; /* each seat will be given SeatPlan.rows */
    Precision precision;
    bool or_fp32;     /* `precision` is only a default, and Backend.plan says which was taken */
    int threads;      /* on the host; at least 1 */
    int gpu;          /* the CUDA device's number */
    const char *path; /* a path to force by name, or NULL to let the back end choose */
} Plan;

/* The same rows as they are stored, where each of the net's inputs follows from a single byte.
 * Input i of a row is levels[row[columns[i]]][i]. `describe` writes into zeros. */
enum { BYTE_LEVELS = 256 };
typedef struct {
    int width; /* bytes in a row; 0 if the rows have no such form */
    void (*describe)(const void *source, int32_t *columns /* [in_pad] */,
                     float *levels /* [BYTE_LEVELS, in_pad] */);
    /* As Rows.fill, but `x` is [n, width], and either array may be NULL. */
    void (*fill)(const void *source, const int32_t *rows, int n, uint8_t *x, void *y);
} ByteRows;

/* Rows as the net takes them. The back end pulls the ones it wants, from many threads at once, so
 * the owner may keep them in any form. `x` is [n, in_pad]. `y` is [n, target_stride], as
 * model/objective.h draws it. `fill` writes the padding too, as zeros. */
typedef struct {
    int32_t count;
    const void *source;
    void (*fill)(const void *source, const int32_t *rows, int n, float *x, void *y);
    ByteRows bytes;
} Rows;

/* One step's rows in the caller's memory, with no padding. */
typedef struct {
    const float *x;
    const void *y;
    int targets;          /* in a row of `y`; each serves outputs / targets outputs in turn */
    const float *weights; /* if the objective is weighted */
    bool on_device;
    void *stream; /* if so, the cudaStream_t that the step is queued on */
} CallerRows;

/* A word of a caller's row's target record. A class is not a float, and is copied instead. */
FORMULA float caller_target(const CallerRows *given, const Objective *objective, size_t row,
                            int word) {
    if (word >= target_words(objective)) return 0;
    if (word == target_weight_at(objective)) return given->weights[row];
    return ((const float *)
                given->y)[row * given->targets + word / (objective->outputs / given->targets)];
}

typedef enum { SPLIT_TRAIN, SPLIT_VALIDATE, SPLITS } Split;

/* What may differ between the seats, besides their state and their steps. */
typedef struct {
    Rule rule;
    Dropout dropout;
    /* Under Plan.own_targets, these replace the rows of both splits, which were attached alike.
     * They have the same count and inputs as those, and differ only in their targets. */
    const Rows *rows;
} SeatPlan;

/* One step, worked out ahead by the trainer. A validation step has at most `micro_batch` rows. A
 * step of no rows changes nothing and has no result, so a seat can sit it out. */
typedef struct {
    int32_t first, rows; /* the batch is positions [first, first + rows) of the row order */
    uint32_t order_key;  /* names the row order; 0 is the rows' own */
    uint32_t dropout_key;
    int32_t gap_first, gap_rows; /* rows that the order leaves out: a fold's validation rows */
    Coefs coefs;
} Step;

typedef struct {
    double norm; /* training: before clipping; when not finite, the update was skipped */
    float loss;  /* the mean over the step's rows */
    float hits;  /* validation: the weight of the rows whose first largest output is their label */
} StepResult;

/* What became of the steps that were queued on CallerRows. */
typedef struct {
    StepResult last;
    int32_t skipped_before; /* how many steps in a row were skipped just before the last */
    int32_t bad_labels;     /* targets out of range since the last report; each skips its step */
} QueuedOutcome;

/* The row at `position` of a step's batch, in a split of `count` rows. */
FORMULA int32_t step_row(const Step *step, int position, int32_t count) {
    const uint32_t index = (uint32_t)(step->first + position),
                   kept = (uint32_t)(count - step->gap_rows);
    const int32_t row =
        (int32_t)(step->order_key ? random_permute(step->order_key, index, kept) : index);
    return row < step->gap_first ? row : row + step->gap_rows;
}

/* A micro-batch going through the net. A validation pass stops after the loss, which it writes
 * to the step's result. A training pass overwrites its slot, with zeros if it has no rows. */
typedef struct {
    Split split;
    int offset; /* the position in the step's batch of its first row */
    int slot;
    int beside; /* further micro-batches that go along, into the next slots */
} Pass;

FORMULA int pass_rows(const Step *step, int offset, int micro_batch) {
    const int left = step->rows - offset;
    return left < 0 ? 0 : left < micro_batch ? left : micro_batch;
}

/* The flat arrays that outlast a step. All start as zeros. STATE_KEPT is a copy of the parameters
 * that only Ops.keep and Ops.write change. */
typedef enum { STATE_PARAMS, STATE_MEAN, STATE_SQUARE, STATES, STATE_KEPT = STATES } State;

typedef struct Backend Backend;

/* One step's work, as calls of the void entries below. A GPU records it once for each split and
 * replays it, so it must make the same calls every time. */
typedef void (*StepBody)(Backend *backend, Split split, void *context);

typedef struct {
    void (*close)(Backend *);
    Status (*write)(Backend *, int seat, State, const float *from /* [net.size] */);
    Status (*read)(Backend *, int seat, State, float *to /* [net.size] */);
    /* Copies the parameters of each marked seat to its STATE_KEPT, without waiting. */
    Status (*keep)(Backend *, const bool *marked /* [seats] */);
    /* Call it after `attach`. Until then a seat has the plan's rule and dropout. */
    Status (*assign)(Backend *, int seat, const SeatPlan *);
    /* `rows` is copied. Its source must stay valid and unchanged until it is replaced. */
    Status (*attach)(Backend *, Split, const Rows *rows);
    /* Runs n steps and waits for them. Steps and results are [n, seats]. Neither how steps are
     * grouped into calls, nor a net's seat or its neighbours, ever changes a bit. */
    Status (*run)(Backend *, Split, const Step *steps, StepResult *results, int n, StepBody body,
                  void *context);
    /* The slot's address on the device, for collectives. */
    float *(*slot)(Backend *, int slot);

    /* These work on the current step inside a StepBody. `run` reports their first failure. */
    void (*gather)(Backend *, Pass);
    void (*forward)(Backend *, Pass, int layer);
    void (*loss)(Backend *, Pass);
    void (*backward)(Backend *, Pass, int layer);
    void (*add_slot)(Backend *, int into, int from);
    void (*update)(Backend *); /* from slot 0: norm, clip, optimizer and the step's result */

    /* Optional, in place of add_slot. It follows every pass of a step that has several
     * micro-batches. `whole` says that the result is the step's gradient. */
    void (*sum_slots)(Backend *, SlotSum, bool whole);
    /* Optional, and used when set: gather to the last backward in one call. */
    void (*fused_pass)(Backend *, Pass);
    /* Optional, and only set when micro_batch == batch: n whole training steps, in place of `run`
     * with a body of one pass and an update. */
    Status (*fused_steps)(Backend *, const Step *steps, StepResult *results, int n);

    /* Optional, in place of `attach`. From then on, training takes one step a call, on the rows
     * set last, and returns with no result once it is queued. `synchronize` waits for all. */
    Status (*set_rows)(Backend *, const CallerRows *);
    Status (*synchronize)(Backend *, QueuedOutcome *);
} Ops;

/* The first member of each back end's own struct. */
struct Backend {
    Ops ops;
    Plan plan;
    int seats;
    char device[128];    /* "NVIDIA H100 80GB HBM3", "CPU, 8 threads, AVX-512" */
    const char *path;    /* the name that Plan.path takes */
    char declined[384];  /* why each faster path was passed over; may be empty */
    bool layer_by_layer; /* `backward` leaves its layer's gradient in the slot before the next */
    bool sharded;        /* `update` takes only Plan.shard */
    int most_beside;     /* for Pass.beside, which never changes a bit */
    void *stream;        /* the cudaStream_t that the work is queued on; NULL on the CPU */
    /* Set by the owner when `stream` waits on other ranks: `run` then ends with wait(waiter). */
    Status (*wait)(void *waiter);
    /* If sharded, Ops.read ends with this for the moments, and so all ranks must read together. */
    Status (*gather_moments)(void *waiter, float *values /* [net.size] */);
    void *waiter;
};

/* Forcing a path that cannot serve the plan is STATUS_USAGE, with the reason. */
C_API Status cpu_open(Backend **backend, const Plan *plan);
C_API Status cuda_open(Backend **backend, const Plan *plan);

C_API bool cpu_has_bf16(void);

/* Each back end's path names, ending in NULL. Both have "general", which takes any plan. */
C_API const char *const cpu_paths[];
C_API const char *const cuda_paths[];

/* Drops a CUDA back end's recordings of StepBody, and with them its hold on what they queued. */
C_API void cuda_forget_steps(Backend *backend);

/* Starts the CUDA driver. When it returns 0, error_message() says why. */
C_API int cuda_device_count(void);

/* Checks that the GPU exists and is new enough. Unlike cuda_start, it takes none of its memory. */
C_API Status cuda_check_gpu(int gpu);

/* Checks that the GPU exists and will do, and makes it the calling thread's. */
C_API Status cuda_start(int gpu);

#endif
