/* The pieces of a pass. Each is done by one thread, and writes nothing that another piece does. */
#include <string.h>

#include "kernels/cpu/cpu.h"

static Matrix allocate_matrix(Cpu *cpu, int rows, size_t stride) {
    return (Matrix){memory_scratch(&cpu->memory, (size_t)rows * stride, sizeof(float)), stride};
}

void allocate_spaces(Cpu *cpu, int count, int rows) {
    const Plan *plan = &cpu->backend.plan;
    const Net *net = &plan->net;
    cpu->space_rows = rows;
    cpu->spaces = memory_zeros(&cpu->memory, (size_t)count, sizeof(Workspace));
    for (int i = 0; i < count && cpu->spaces; i++) {
        Workspace *space = &cpu->spaces[i];
        space->value[0] = allocate_matrix(cpu, rows, (size_t)net->layer[0].in_pad);
        for (int l = cpu->bf16 ? net->layers - 1 : 0; l < net->layers; l++) {
            space->value[l + 1] = allocate_matrix(cpu, rows, stride_for(net->layer[l].out_pad));
            space->delta[l] = allocate_matrix(cpu, rows, stride_for(net->layer[l].out_pad));
        }
        space->target = allocate_matrix(cpu, rows, (size_t)target_stride(&plan->objective));
        space->score = memory_scratch(&cpu->memory, (size_t)rows, sizeof(Score));
    }
    if (cpu->bf16 && cpu->spaces) allocate_factors(cpu, count);
}

static Matrix scratch_of(const Cpu *cpu, int worker, int which, Block block) {
    const size_t index = 2 * (size_t)worker + (size_t)which;
    return (Matrix){cpu->scratch + index * BLOCK_ROWS * stride_for(BLOCK_COLUMNS),
                    stride_for(block.columns)};
}

void gather_rows(const Work *work, int row, int rows) {
    const Cpu *cpu = work->cpu;
    const Rows *from = &cpu->rows[work->split];
    int32_t numbers[BLOCK_ROWS];
    const Step step = *cpu->step;
    for (int r = 0; r < rows; r++)
        numbers[r] = step_row(&step, work->position + row + r, from->count);

    const Matrix inputs = matrix_from(work->space->value[0], row, 0);
    from->fill(from->source, numbers, rows, inputs.at, matrix_from(work->space->target, row, 0).at);
    if (cpu->bf16)
        round_inputs(work, 0, (Block){row, rows, 0, (int)inputs.stride}, inputs, (Matrix){0});
}

void forward_block(const Work *work, int layer, Block block, int worker) {
    const Cpu *cpu = work->cpu;
    const Plan *plan = &cpu->backend.plan;
    const Matrix *value = work->space->value;
    const Matrix sums = value[layer + 1].at ? matrix_from(value[layer + 1], block.row, block.column)
                                            : scratch_of(cpu, worker, 0, block);
    if (cpu->bf16) {
        bf16_forward(work, layer, block, sums);
    } else {
        const float *weights = cpu->packed ? cpu->packed : cpu->state[STATE_PARAMS];
        const Product product = forward_product(&plan->net.layer[layer], weights, value[layer + 1],
                                                value[layer], block);
        cpu->multiply(&product);
    }
    if (layer == plan->net.layers - 1) return;

    Units units = {.rows = block.rows,
                   .columns = block.columns,
                   .value = sums,
                   .activation = plan->net.activation,
                   .dropout_key = cpu->step->dropout_key,
                   .layer = layer,
                   .position = work->position + block.row,
                   .unit = block.column};
    if (work->split == SPLIT_TRAIN) {
        units.slope = cpu->bf16 ? scratch_of(cpu, worker, 1, block)
                                : matrix_from(work->space->delta[layer], block.row, block.column);
        units.dropout = plan->dropout;
    }
    cpu->kernels->activate(&units);
    if (cpu->bf16) round_inputs(work, layer + 1, block, sums, units.slope);
}

static int first_largest(const float *values, int n) {
    int best = 0;
    for (int i = 1; i < n; i++)
        if (values[i] > values[best]) best = i;
    return best;
}

void score_rows(const Work *work, int row, int rows) {
    const Plan *plan = &work->cpu->backend.plan;
    const Kernels *kernels = work->cpu->kernels;
    const Workspace *space = work->space;
    const int last = plan->net.layers - 1;
    const bool training = work->split == SPLIT_TRAIN;
    const Objective objective = training ? plan->objective : without_smoothing(plan->objective);
    const float row_share = loss_scale(&objective, work->cpu->step->rows);

    for (int r = row; r < row + rows; r++) {
        float *delta = matrix_from(space->delta[last], r, 0).at;
        const float *output = matrix_from(space->value[last + 1], r, 0).at;
        const float *target = matrix_from(space->target, r, 0).at;
        const float weight = objective.weighted ? target[target_weight_at(&objective)] : 1;
        const float scale = row_share * weight;
        if (!target_is_label(&objective)) {
            const float loss = kernels->elementwise_loss(delta, output, target, &objective, scale);
            space->score[r] = (Score){.loss = (double)scale * loss};
            continue;
        }
        int32_t label = 0;
        memcpy(&label, target, sizeof label);
        const float loss = kernels->cross_entropy(delta, output, objective.outputs, label,
                                                  objective.smoothing, scale);
        const bool hit = !training && first_largest(output, objective.outputs) == label;
        space->score[r] = (Score){(double)scale * loss, hit ? weight : 0};
    }
    if (work->cpu->bf16 && training)
        round_deltas(work, last, (Block){row, rows, 0, plan->net.layer[last].out_pad},
                     matrix_from(space->delta[last], row, 0));
}

void add_scores(const Work *work, Score *score) {
    Score sum = *score;
    for (int r = 0; r < work->rows; r++) {
        sum.loss += work->space->score[r].loss;
        sum.hits += work->space->score[r].hits;
    }
    *score = sum;
}

/* Turns a block of the slopes of the layer before into its deltas. */
void backward_block(const Work *work, int layer, Block block, int worker) {
    const Cpu *cpu = work->cpu;
    const Matrix *delta = work->space->delta;
    const Matrix scratch = scratch_of(cpu, worker, 0, block);
    if (cpu->bf16) {
        bf16_backward(work, layer, block, scratch);
        return;
    }
    const Product product =
        backward_product(&cpu->backend.plan.net.layer[layer], cpu->state[STATE_PARAMS], scratch,
                         delta[layer], block);
    cpu->multiply(&product);
    cpu->kernels->scale(matrix_from(delta[layer - 1], block.row, block.column), scratch, block.rows,
                        block.columns);
}

/* A block of the gradient by a layer's weights. Those of the first columns do the biases too. */
void gradient_block(const Work *work, int layer, Block block) {
    const Cpu *cpu = work->cpu;
    const Layer *shape = &cpu->backend.plan.net.layer[layer];
    const Matrix weights = matrix_from(
        (Matrix){work->gradient + shape->weight, (size_t)shape->in_pad}, block.row, block.column);
    float *biases = block.column == 0 ? work->gradient + shape->bias + block.row : NULL;
    if (cpu->bf16) {
        bf16_gradient(work, layer, block, weights, biases);
        return;
    }
    const Matrix inputs = matrix_from(work->space->value[layer], 0, block.column);
    const Matrix deltas = matrix_from(work->space->delta[layer], 0, block.row);
    Product product = {.rows = block.rows,
                       .columns = block.columns,
                       .depth = work->rows,
                       .c = weights,
                       .a = {deltas.at, 1, deltas.stride},
                       .b = {inputs.at, 1, inputs.stride}};
    if (work->accumulate) product.start = product.c;
    /* The padding's gradient is zero, and most of an output layer may be padding. OpenBLAS would
     * round fewer rows differently. */
    if (cpu->packed) product.rows = min_int(block.rows, shape->out - block.row);
    for (int r = product.rows; r < block.rows && !work->accumulate; r++)
        memset(matrix_from(product.c, r, 0).at, 0, (size_t)block.columns * sizeof(float));
    cpu->multiply(&product);
    if (!biases) return;

    static const float one = 1;
    product = (Product){.rows = 1,
                        .columns = block.rows,
                        .depth = work->rows,
                        .c = {biases, 0},
                        .a = {&one, 0, 0},
                        .b = product.a};
    if (work->accumulate) product.start = product.c;
    cpu->kernels->multiply(&product);
}
