/* What the files of the CPU back end share. */
#ifndef MLPC_KERNELS_CPU_CPU_H
#define MLPC_KERNELS_CPU_CPU_H

#include "kernels/cpu/bf16.h"
#include "kernels/cpu/thread_pool.h"

enum {
    BLOCK_ROWS = 256,    /* the most in a block of a layer's values */
    BLOCK_COLUMNS = 256, /* a multiple of every kernel's panel */
    SPAN = 2048,         /* floats of a flat array in one task */
};

typedef struct {
    double loss, hits;
} Score;

/* Some rows' values in every layer. */
typedef struct {
    Matrix value[MAX_LAYERS + 1]; /* layer l's inputs; last, the net's outputs */
    Matrix delta[MAX_LAYERS];     /* the gradient by layer l's sums; until then, their slopes */
    Matrix target;
    Score *score; /* each row's */

    /* In bf16 these stand in for the hidden layers' matrices. */
    Factor passing[2]; /* by turns, A for the next product forward or back */
    Factor rounded_value[MAX_LAYERS], rounded_delta[MAX_LAYERS]; /* for the weights' gradient */
} Workspace;

typedef struct {
    Backend backend;
    Memory memory;
    const Kernels *kernels;
    void (*multiply)(const Product *); /* the kernels' own, or OpenBLAS */
    const Bf16Kernels *bf16;           /* NULL in fp32 */

    float *state[STATE_KEPT + 1];
    float *packed; /* the parameters; NULL on the general path, and in bf16 */
    Factor forward_weights[MAX_LAYERS], backward_weights[MAX_LAYERS], ones; /* in bf16 */
    float **slots;
    double *span_squares;
    float *scratch;    /* two blocks for each worker */
    Workspace *spaces; /* one that all workers share, or one each if there are parts */
    int space_rows;

    int part_rows;         /* when the fused path cuts a pass into parts; else 0 */
    int group_parts;       /* in one task */
    float *part_gradients; /* a flat array for each part but the first */
    Score *part_scores;

    Rows rows[SPLITS];
    const Step *step; /* the one under way */
    StepResult *result;
    ThreadPool pool;
} Cpu;

/* The rows of a pass that are in a workspace. */
typedef struct {
    Cpu *cpu;
    const Workspace *space;
    Split split;
    int position, rows; /* in the step's batch */
    float *gradient;    /* a flat array */
    bool accumulate;    /* it holds the sum over earlier rows */
} Work;

/* Rounds a count of rows or units up to where the next block may start. In bf16 that is a whole
 * tile's depth, so every number of workers gets the same tiles, and so the same sums. */
FORMULA int whole_tiles(const Cpu *cpu, int count) {
    return cpu->bf16 ? round_up(count, TILE_DEPTH) : count;
}

/* blocks.c: the workspaces, and one thread's piece of a pass. */
void allocate_spaces(Cpu *cpu, int count, int rows);
void gather_rows(const Work *work, int row, int rows);
void forward_block(const Work *work, int layer, Block block, int worker);
void score_rows(const Work *work, int row, int rows);
void backward_block(const Work *work, int layer, Block block, int worker);
void gradient_block(const Work *work, int layer, Block block);
void add_scores(const Work *work, Score *score);

/* factors.c: what those pieces do otherwise in bf16. A block lies in the corner of each matrix. */
void allocate_factors(Cpu *cpu, int spaces);
void round_weights(const Cpu *cpu, int layer, int unit, int units);
void round_inputs(const Work *work, int layer, Block block, Matrix values, Matrix slopes);
void round_deltas(const Work *work, int layer, Block block, Matrix deltas);
void bf16_forward(const Work *work, int layer, Block block, Matrix sums);
void bf16_backward(const Work *work, int layer, Block block, Matrix scratch);
void bf16_gradient(const Work *work, int layer, Block block, Matrix weights, float *biases);

/* passes.c: the pool takes a workspace through one stage. */
Work pass_work(Cpu *cpu, Pass pass);
void pool_gather(const Work *work);
void pool_forward(const Work *work, int layer);
void pool_score(const Work *work);
void pool_backward(const Work *work, int layer);
void pool_gradients(const Work *work);
/* Reports the score, and zeroes the gradient of a pass without rows. */
void finish_pass(const Work *pass, Score score);

/* update.c. The two sums leave the total in the first array, and spoil the others. */
void add_in_pairs(const Cpu *cpu, float *const *arrays, int count, size_t first, size_t n);
void pool_add(Cpu *cpu, float *const *arrays, int count, size_t n);
void pool_update(Cpu *cpu);
void pack_params(Cpu *cpu);

/* general.c and fused.c: each fills in its Ops and allocates what it needs. */
Status general_open(Cpu *cpu);
void fused_open(Cpu *cpu);

#endif
