/* The types that all kernels share, and C functions that queue the kernels which run on any GPU. */
#ifndef MLPC_KERNELS_CUDA_COMMON_LAUNCH_H
#define MLPC_KERNELS_CUDA_COMMON_LAUNCH_H

#include <cuda_runtime_api.h>

#include "base/integers.h"
#include "kernels/cuda/common/card.h"

/* The seats that a launch serves, one for each blockIdx.y. All seats' buffers are laid out alike,
 * so a kernel is given seat 0's addresses, and adds `stride` bytes for each seat. A back end of one
 * seat has zeros here. */
typedef struct {
    int first, count;
    size_t stride;
} Seats;

/* Where and how kernels are launched. */
typedef struct {
    cudaStream_t stream;
    Card card; /* may be zeros for the kernels of this file that have no grid-stride loop */
    Seats seats;
} Queue;

/* A recorded graph has fixed arguments, so its kernels find their step through a cursor. */
typedef struct {
    const Step *steps;
    StepResult *results;
    const int *cursor; /* the record at which this graph launch starts */
    int ahead;         /* from there to the record of this kernel's step, for seat 0 */
    Seats seats;
    const SeatPlan *seat_plan; /* seat 0's rule and dropout */
} StepRef;

/* A split's rows on the device: x in the working precision, y as Rows.fill gives it. */
typedef struct {
    void *x, *y;
    int32_t count;
    size_t y_stride; /* in floats, if each seat has targets of its own */
} DeviceRows;

/* The rows that one pass takes. */
typedef struct {
    StepRef step;
    DeviceRows data;
    int offset, micro_batch;
} Batch;

/* A pass's activations or deltas at one layer. A delta is the gradient of the loss by a layer's
 * outputs before the activation. Rows past the batch's end have zero inputs and zero deltas. */
typedef enum { FORMAT_FP32, FORMAT_BF16, FORMAT_BF16_TILES } MatrixFormat;
typedef struct {
    void *data;
    int rows, width; /* width is a multiple of PAD */
    MatrixFormat format;
} DeviceMatrix;

/* FORMAT_BF16_TILES is what the fused kernels' tensor cores read: row-major tiles of TILE x TILE,
 * each stored as [TILE / 8 column chunks][TILE rows][8 columns]. The columns that fill up the last
 * tile may hold anything. */
enum { TILE = 64, TILE_BYTES = TILE * TILE * 2 };

/* Whether this build has the fused kernels in the form for a card. */
C_API bool fused_kernels_built(const Card *);

/* A kernel that times out on an mbarrier reports its layer, counted from 1, or this. */
enum { STALLED_IN_EXCHANGE = -1 };

typedef struct {
    Activation activation;
    Dropout dropout; /* with several seats, only whether any has dropout */
} UnitOptions;

/* In the fused kernels every register and instruction shows in a step's time. So each is compiled
 * once for the usual step: squared error or cross-entropy, with no row weights and one seat. A
 * second instance takes any step, and is a few percent slower. */
CONSTANT_FORMULA bool is_usual_loss(Loss loss) {
    return loss == LOSS_MSE || loss == LOSS_CROSS_ENTROPY;
}
FORMULA bool is_usual_step(const Objective *objective, const Batch *batch) {
    return is_usual_loss(objective->loss) && !objective->weighted && !batch->step.seats.stride;
}

/* A sum across blocks is left as one partial sum, or part, from each. The next kernel adds the
 * parts in a fixed order. */
typedef struct {
    float loss, hits;
} LossPart;
typedef struct {
    LossPart *part;
    int count;
} LossParts;
typedef struct {
    double *part;
    int count;
} SquareParts;

typedef struct {
    float *state[STATES];
    void *bf16_params; /* refreshed too, unless NULL */
    const float *gradient;
    size_t size, first_bias;
    Rule rule;
    StepRef step;
    SquareParts squares;
    LossParts losses;
} Update;

/* A copy of a step's first rows, which the step before makes as it ends; or none. */
typedef struct {
    DeviceMatrix x;
    Batch batch;
} NextRows;

/* elementwise.cu */
/* What the kernels that the current GPU would run were compiled for. It may be an earlier card. */
C_API cudaError_t kernels_architecture(int *);
C_API cudaError_t launch_gather(Queue, DeviceMatrix x, Batch);
/* out = dropout(activate(z + bias)). `z` holds a GEMM's result, and is overwritten with the slope:
 * the derivative of `out` by `z`, which is all that the backward pass needs. */
C_API cudaError_t launch_activate(Queue, DeviceMatrix out, void *z, const float *bias, UnitOptions,
                                  int layer, Batch);
/* Multiplies `delta` by `slope`, unless NULL, and leaves [bias_parts(rows), width] column sums. */
C_API cudaError_t launch_backward(Queue, DeviceMatrix delta, float *sums, const void *slope);
C_API int bias_parts(int rows);

/* loss.cu */
C_API cudaError_t launch_loss(Queue, DeviceMatrix delta, LossPart *parts /* [loss_parts(delta)] */,
                              const float *sums, const float *bias, Objective, Batch);
C_API int loss_parts(DeviceMatrix delta);
/* Writes the sum to `total`, or when that is NULL to the step's result. */
C_API cudaError_t launch_total_loss(Queue, float *total, LossParts, StepRef);

/* sum.cu */
enum { MAX_SQUARE_PARTS = 1056 };
/* Leaves square_parts(count) sums of squares, in an order set by `count` alone. */
C_API cudaError_t launch_squares(Queue, double *parts, const void *values, size_t count,
                                 MatrixFormat);
C_API int square_parts(size_t count);
/* sum = the `terms` arrays of `count` floats added in a fixed order, `count` a multiple of PAD.
 * Unless `squares` is NULL, it gets sum_parts(count, terms) sums of the result's squares. There may
 * be `beside` more such sums: their arrays follow on, and their results are `count + PAD` apart. */
C_API cudaError_t launch_sum(Queue, float *sum, double *squares, const float *arrays, size_t count,
                             int terms, int beside);
C_API int sum_parts(size_t count, int terms);

/* The loss parts of a pass's micro-batches, each of which has yet to be added up into its slot. */
typedef struct {
    LossParts first; /* the others follow */
    int leaves;      /* 0 if there are none */
    float *slot;     /* the first's */
} PassLosses;

/* A sum in the tree's order, over some chunks. */
typedef struct {
    Chunks chunks;
    Span span;
    float *out; /* at the span's start, like the terms, one of which it may be */
    /* Unless NULL, gets each chunk's sum of squares, and for the last chunk a LossPart. */
    double *squares;
    PassLosses losses;
} Fold;
C_API cudaError_t launch_fold(Queue, Fold, const SumTerms *);

/* update.cu */
/* Unless `next_x.data` is NULL, extra blocks gather the rows of `next` into it meanwhile. */
C_API cudaError_t launch_update(Queue, Update, DeviceMatrix next_x, Batch next);
C_API cudaError_t launch_round(Queue, void *bf16, const float *from, size_t count);
C_API cudaError_t launch_advance(Queue, int *cursor, int records);
typedef struct {
    bool marked[MAX_SEATS];
} SeatMarks;
/* Copies `count` floats, a multiple of PAD, in each marked seat. */
C_API cudaError_t launch_copy(Queue, float *to, const float *from, size_t count, const SeatMarks *);

#endif
