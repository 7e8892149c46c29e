/* The factors of a step in bf16: where each is kept, and which two each product takes. A block is
 * rounded as soon as it is made, so no hidden layer's floats leave a worker's scratch. */
#include "kernels/cpu/cpu.h"

static const Factor NO_FACTOR;

static Factor allocate_factor(Cpu *cpu, int outer, int depth, bool is_b) {
    const size_t stride = (size_t)ceil_div(depth, TILE_DEPTH);
    return (Factor){memory_scratch(&cpu->memory, (size_t)(outer / PAD) * stride, sizeof(Bf16Tile)),
                    stride, is_b};
}

void allocate_factors(Cpu *cpu, int spaces) {
    const Net *net = &cpu->backend.plan.net;
    const int rows = cpu->space_rows;
    int widest[2] = {net->layer[0].in_pad, 0};
    for (int l = 0; l < net->layers; l++) {
        const int in = net->layer[l].in_pad, out = net->layer[l].out_pad;
        widest[(l + 1) % 2] = max_int(widest[(l + 1) % 2], out);
        cpu->forward_weights[l] = allocate_factor(cpu, out, in, true);
        if (l > 0) cpu->backward_weights[l] = allocate_factor(cpu, in, out, true);
        for (int i = 0; i < spaces; i++) {
            cpu->spaces[i].rounded_value[l] = allocate_factor(cpu, in, rows, true);
            cpu->spaces[i].rounded_delta[l] = allocate_factor(cpu, out, rows, false);
        }
    }
    for (int i = 0; i < 2 * spaces; i++)
        cpu->spaces[i / 2].passing[i % 2] = allocate_factor(cpu, rows, widest[i % 2], false);

    float ones[PAD];
    for (int i = 0; i < PAD; i++) ones[i] = 1;
    cpu->ones = allocate_factor(cpu, PAD, rows, true);
    if (cpu->ones.at)
        cpu->bf16->round(NO_FACTOR, cpu->ones, (Matrix){ones, 0}, (Block){0, rows, 0, PAD});
}

void round_weights(const Cpu *cpu, int layer, int unit, int units) {
    const Layer *shape = &cpu->backend.plan.net.layer[layer];
    const Matrix weights = {cpu->state[STATE_PARAMS] + shape->weight, (size_t)shape->in_pad};
    cpu->bf16->round(cpu->forward_weights[layer], cpu->backward_weights[layer],
                     matrix_from(weights, unit, 0), (Block){unit, units, 0, shape->in_pad});
}

/* Slopes wait where their deltas will go. As a B they need no transpose. */
static Factor slopes_of(const Work *work, int layer) {
    Factor slopes = work->space->rounded_delta[layer];
    slopes.is_b = true;
    return slopes;
}

void round_inputs(const Work *work, int layer, Block block, Matrix values, Matrix slopes) {
    const Workspace *space = work->space;
    const Bf16Kernels *bf16 = work->cpu->bf16;
    const Factor kept = work->split == SPLIT_TRAIN ? space->rounded_value[layer] : NO_FACTOR;
    bf16->round(space->passing[layer % 2], kept, values, block);
    if (slopes.at) bf16->round(NO_FACTOR, slopes_of(work, layer - 1), slopes, block);
}

void round_deltas(const Work *work, int layer, Block block, Matrix deltas) {
    const Workspace *space = work->space;
    work->cpu->bf16->round(layer > 0 ? space->passing[(layer + 1) % 2] : NO_FACTOR,
                           space->rounded_delta[layer], deltas, block);
}

static void multiply(const Work *work, Matrix c, Matrix start, Factor a, Factor b, Block block,
                     int depth) {
    const Bf16Product product = {.rows = block.rows,
                                 .columns = block.columns,
                                 .depth = depth,
                                 .c = c,
                                 .start = start,
                                 .a = factor_from(a, block.row, 0),
                                 .b = factor_from(b, block.column, 0)};
    work->cpu->bf16->multiply(&product);
}

void bf16_forward(const Work *work, int layer, Block block, Matrix sums) {
    const Cpu *cpu = work->cpu;
    const Layer *shape = &cpu->backend.plan.net.layer[layer];
    const Matrix biases = {cpu->state[STATE_PARAMS] + shape->bias + block.column, 0};
    multiply(work, sums, biases, work->space->passing[layer % 2], cpu->forward_weights[layer],
             block, shape->in);
}

void bf16_backward(const Work *work, int layer, Block block, Matrix scratch) {
    const Cpu *cpu = work->cpu;
    multiply(work, scratch, (Matrix){0}, work->space->passing[(layer + 1) % 2],
             cpu->backward_weights[layer], block, cpu->backend.plan.net.layer[layer].out);
    cpu->bf16->scale(scratch, slopes_of(work, layer - 1), block);
    round_deltas(work, layer - 1, block, scratch);
}

/* The biases' gradient is the deltas times a column of ones, and a product has at least 16. */
void bf16_gradient(const Work *work, int layer, Block block, Matrix weights, float *biases) {
    const Factor deltas = work->space->rounded_delta[layer];
    multiply(work, weights, work->accumulate ? weights : (Matrix){0}, deltas,
             work->space->rounded_value[layer], block, work->rows);
    for (int done = 0; biases && done < block.rows; done += BLOCK_ROWS) {
        _Alignas(CACHE_LINE) float columns[BLOCK_ROWS][PAD];
        const Matrix sums = {columns[0], PAD};
        const Block units = {block.row + done, min_int(BLOCK_ROWS, block.rows - done), 0, PAD};
        for (int r = 0; r < units.rows && work->accumulate; r++)
            for (int i = 0; i < PAD; i++) columns[r][i] = biases[done + r];
        multiply(work, sums, work->accumulate ? sums : (Matrix){0}, deltas, work->cpu->ones, units,
                 work->rows);
        for (int r = 0; r < units.rows; r++) biases[done + r] = columns[r][0];
    }
}
