/* The CUDA back end's state, and the kernel arguments that follow from it. Calls run one way:
 *
 *   backend.c -> paths, seats.c -> slots.c, steps.c -> caller_rows.c -> feed.c -> graphs.c,
 * memory.c
 *   -> context.c
 */
#ifndef MLPC_KERNELS_CUDA_RUNTIME_CONTEXT_H
#define MLPC_KERNELS_CUDA_RUNTIME_CONTEXT_H

#include "kernels/cuda/runtime/convert.h"
#include "kernels/cuda/runtime/device.h"

typedef struct Cuda Cuda;

/* One way to run a step. */
typedef struct {
    /* Why it cannot serve the plan, or unless `forced` why it would be slow; else NULL. An empty
     * reason is not shown. */
    const char *(*declines)(const Cuda *, bool forced);
    /* Fills in Cuda.own, which starts as `own_bytes` zeros, and the path's entries of Ops. */
    Status (*open)(Cuda *);
    void (*close)(Cuda *); /* optional; device memory is freed anyway */
    size_t own_bytes;
    int (*seats)(const Cuda *); /* NULL for one */
} Path;

C_API const Path cluster_path, rows_path, tiles_path, layers_path, general_path;

typedef struct Allocation Allocation;
typedef struct {
    Allocation *list;
    size_t missing; /* bytes asked for since memory ran out */
    bool checked;
    /* While several seats are laid out, buffers are cut from seat 0's slice, from here on. */
    char *next_in_seat;
} DeviceMemory;

typedef struct {
    /* The host's rows, and where the kernels find them. */
    Rows rows;
    DeviceRows data;
    int window; /* Step records that each half of `data` holds when streaming; 0 if resident */
    int first, count; /* the positions in each step's batch that a window holds */
    Levels levels;    /* for rows that travel as bytes */
    uint8_t *bytes;   /* those rows, if they fit on the GPU only as bytes; else NULL */
} Feed;

/* Two pinned buffers, so that the host fills one while the other travels. */
typedef struct {
    char *buffer[2];
    void *packed; /* on the device: bytes or row indices, before they are widened */
    size_t bytes;
    int turn;
    cudaStream_t stream;
    cudaEvent_t copied[2], consumed[2];
} Staging;

/* For steps on the caller's rows. */
typedef struct {
    CallerRows given;
    float *x;               /* the device's copy of rows that are in host memory */
    QueuedOutcome *outcome; /* on the device */
    cudaEvent_t done;       /* recorded after the last step, on that step's stream */
} CallerSteps;

typedef enum { RECORD_TRAIN, RECORD_VALIDATE, RECORD_WHOLE_STEP, RECORDINGS } Recording;
enum { GRAPH_SIZES = 3, LARGEST_GRAPH = 32, MIDDLE_GRAPH = 4, MOST_BRANCHES = 4 };

struct Cuda {
    Backend backend;
    Queue queue;
    Status status; /* the first failure */
    DeviceMemory memory;

    float *state[STATE_KEPT + 1];
    void *bf16_params; /* NULL unless the precision is bf16 */
    float *slots;
    double *squares; /* [MAX_CHUNKS] */

    SeatPlan seat_plans[MAX_SEATS];
    Rows seat_rows[MAX_SEATS]; /* under Plan.own_targets */

    Feed feed[SPLITS];
    Staging staging;
    CallerSteps caller;

    struct {
        QueuedOutcome outcome;
        int stalled; /* set by a kernel that gave up on a barrier */
        int late;    /* a copy of the clique's */
    } * pinned;
    Step *pinned_steps; /* these two follow it in the same allocation */
    StepResult *pinned_results;
    int *cursor;
    StepRef step;      /* `ahead` counts up while a graph is recorded */
    int graph_records; /* where it will stop */
    int shared_steps;  /* the most in a graph of steps that ranks share */
    NextRows next_rows;
    PassLosses losses;
    cudaStream_t side_streams[MOST_BRANCHES - 1];
    cudaEvent_t branch_event;
    cudaGraphExec_t graphs[RECORDINGS][GRAPH_SIZES];

    const Path *path;
    void *own;
    void (*whole_step)(Cuda *); /* what cuda_whole_steps records */
};

static inline Cuda *cuda_of(Backend *backend) { return (Cuda *)backend; }

/* The host's counterpart of in_seat. */
static inline void *cuda_in_seat(const Cuda *cuda, int seat, const void *in_first_seat) {
    return (char *)in_first_seat + (size_t)seat * cuda->step.seats.stride;
}

/* How many back ends of several seats the trainer runs side by side. */
static inline int cuda_pairing(const Cuda *cuda) {
    const int seats = cuda->backend.seats;
    return seats > 1 && cuda->backend.plan.members > seats ? PAIRED_BACKENDS : 1;
}

/* A seat's share of the card. */
static inline int cuda_seat_sms(const Cuda *cuda) {
    return max_int(1, cuda->queue.card.sms / (cuda->backend.seats * cuda_pairing(cuda)));
}

/* Folds validate on other rows of the training split, which then need no second copy. */
static inline Split cuda_feed_split(const Cuda *cuda, Split split) {
    const bool shares = cuda->backend.plan.own_targets && !cuda->feed[SPLIT_TRAIN].window;
    return shares ? SPLIT_TRAIN : split;
}

/* Queues `n` steps, starting at the cursor and moving it on. */
typedef void (*QueueSteps)(Cuda *, int n, const void *context);

/* Keeps the first failure, which is also what it returns. */
Status cuda_check(Cuda *, cudaError_t error);
MatrixFormat cuda_format(const Cuda *);
float *cuda_slot(Backend *, int slot);
Batch cuda_batch(const Cuda *, Pass);
UnitOptions cuda_units(const Cuda *, Split);
Objective cuda_objective(const Cuda *, Split);
/* An update from slot 0. */
Update cuda_update(const Cuda *, SquareParts, LossParts);
/* Queues that update. With `gathers` it also makes cuda_next_rows. */
void cuda_queue_update(Cuda *, Update, bool gathers);
/* Gathers the pass's rows in bf16, unless the step before in this graph has done so. */
void cuda_gather(Cuda *, Pass, DeviceMatrix x);
NextRows cuda_next_rows(const Cuda *);
/* Adds up the pass's loss: into its slot when training, else into the step's result. Among several
 * micro-batches it leaves that to their sum. `losses` are the first micro-batch's. */
void cuda_finish_pass(Cuda *, Pass, LossParts losses);

#endif
