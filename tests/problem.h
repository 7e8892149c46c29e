/* The training problems that every back end is tried on, and the reference's answers to them. */
#ifndef MLPC_TESTS_PROBLEM_H
#define MLPC_TESTS_PROBLEM_H

#include "tests/reference.h"

/* The defaults are cross-entropy, erf GELU and AdamW. */
#define WITH_LOSS(loss) (((loss) + 1) << 16)
#define WITH_ACTIVATION(activation) ((activation) << 24)
enum {
    WITH_MSE = WITH_LOSS(LOSS_MSE),
    WITH_RELU = WITH_ACTIVATION(ACTIVATION_RELU),
    WITH_GELU_TANH = WITH_ACTIVATION(ACTIVATION_GELU_TANH),
    WITH_SGD = 1 << 0,
    WITH_DROPOUT = 1 << 1,
    WITH_SMOOTHING = 1 << 2,
    WITH_WEIGHTS = 1 << 3,
    WITH_CLIP = 1 << 4,
    WITH_BIAS_DECAY = 1 << 5,
    WITHOUT_SHUFFLE = 1 << 6,
    QUICK = 1 << 7, /* in the subset for sanitizers */
    HEAVY = 1 << 8, /* takes fewer steps */
    REGULARISED = WITH_DROPOUT | WITH_SMOOTHING | WITH_WEIGHTS,
};

typedef struct {
    const char *name;
    int widths[9]; /* ends in 0 */
    int batch;
    int flags;
    int micro_batch; /* 0 is the batch */
} Case;

/* Ends in one with no name. */
C_API const Case problem_cases[];

/* Rows that are made from their numbers when asked for. */
typedef struct {
    const Plan *plan;
    int32_t count;
    uint32_t key;
    const int32_t *labels; /* or NULL for random ones */
    float target_scale, weight_scale;
    int32_t bad_row; /* -1, or a row whose last input is `bad_value` */
    float bad_value;
} Synthetic;

Rows synthetic_rows(const Synthetic *source);
float synthetic_weight(const Synthetic *source, int32_t row);

enum { PROBLEM_STEPS = 10, SOLVED_STEPS = 3, VALIDATION_STEPS = 2 };

typedef struct {
    const Case *spec;
    Plan plan;
    Synthetic source[SPLITS];
    float *quantiles;
    float *start[STATES];
    Step steps[PROBLEM_STEPS]; /* an epoch is a whole batch, the short last one, then a whole one */
    Step validation[VALIDATION_STEPS];

    /* From problem_solve, which also fits the moments, the clip and the step sizes to the first
     * gradient, so that each has a visible effect. */
    double *gradient; /* of the first step */
    double *end[STATES];
    int solved_steps;
    StepResult results[SOLVED_STEPS];
    double validation_loss[VALIDATION_STEPS];
    double *validation_outputs; /* [rows, out_pad], from the starting parameters */
    int32_t *validation_labels;
} Problem;

/* The problem points into itself, so it must stay where it is. */
void problem_open(Problem *problem, const Case *spec);
void problem_solve(Problem *problem);
void problem_close(Problem *problem);

/* The caller frees the copy. */
double *doubles_from(const float *values, size_t n);

/* Tensor 2l is layer l's weights, and 2l + 1 its biases, as one row. */
typedef struct {
    size_t first;
    int rows, columns, padded_rows, padded_columns;
} TensorShape;

TensorShape tensor_shape(const Net *net, int tensor);

#endif
