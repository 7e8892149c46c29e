/* The fused path: our own products, and a tile of rows kept in one core's cache through all the
 * layers and back. Only the parts affect the bits, so all else may suit the number of workers. */
#include "kernels/cpu/cpu.h"

enum {
    TILE_ROWS = 132,
    FEWEST_TILE_ROWS = 32,
    TILE_STEP = 4,
    CHUNK_ROWS = 1024,
    CHUNK_FLOATS = 1 << 26,

    MOST_PARTS = 64,
    ENOUGH_PARTS = 16,
    SHORT_PART_ROWS = 32,
    LONG_PART_ROWS = 128,
    GROUP_ROWS = 512,        /* beyond this, evening out the workers' loads saves more */
    CACHED_FLOATS = 1 << 17, /* what a core's second-level cache keeps with ease */
};

static Block tile_block(int row, int rows, int column, int width) {
    return (Block){row, rows, column, min_int(BLOCK_COLUMNS, width - column)};
}

static void tile_forward_and_back(const Work *work, int row, int rows, int worker) {
    const Net *net = &work->cpu->backend.plan.net;
    gather_rows(work, row, rows);
    for (int l = 0; l < net->layers; l++)
        for (int column = 0; column < net->layer[l].out_pad; column += BLOCK_COLUMNS)
            forward_block(work, l, tile_block(row, rows, column, net->layer[l].out_pad), worker);
    score_rows(work, row, rows);
    if (work->split != SPLIT_TRAIN) return;
    for (int l = net->layers - 1; l > 0; l--)
        for (int column = 0; column < net->layer[l].in_pad; column += BLOCK_COLUMNS)
            backward_block(work, l, tile_block(row, rows, column, net->layer[l].in_pad), worker);
}

/* The rows of `whole` from `row` on that fit a workspace. */
static Work chunk_from(const Work *whole, int row) {
    Work chunk = *whole;
    chunk.position += row;
    chunk.rows = min_int(whole->cpu->space_rows, whole->rows - row);
    chunk.accumulate = row > 0;
    return chunk;
}

static float *part_gradient(const Work *pass, int index) {
    const Cpu *cpu = pass->cpu;
    return index ? cpu->part_gradients + (size_t)(index - 1) * cpu->backend.plan.net.size
                 : pass->gradient;
}

/* A small net: a worker takes a part of the rows all the way to a gradient of its own. */
static void run_part(const Work *pass, int index, int worker) {
    Work part = *pass;
    const Cpu *cpu = part.cpu;
    const Net *net = &cpu->backend.plan.net;
    part.space = &cpu->spaces[worker];
    part.position += index * cpu->part_rows;
    part.rows = min_int(cpu->part_rows, part.rows - index * cpu->part_rows);
    part.gradient = part_gradient(pass, index);

    Score score = {0};
    for (int row = 0; row < part.rows; row += cpu->space_rows) {
        const Work tile = chunk_from(&part, row);
        tile_forward_and_back(&tile, 0, tile.rows, worker);
        add_scores(&tile, &score);
        for (int l = 0; l < net->layers && part.split == SPLIT_TRAIN; l++)
            gradient_block(&tile, l, (Block){0, net->layer[l].out_pad, 0, net->layer[l].in_pad});
    }
    cpu->part_scores[index] = score;
}

/* Parts are added in pairs, then pairs of pairs. So a group of a power of two can be added up in
 * one core's cache, to the same bits, and only its sum need travel. */
static void group_task(const void *context, int group, int worker) {
    const Work *pass = context;
    const Cpu *cpu = pass->cpu;
    const int first = group * cpu->group_parts;
    const int count = min_int(cpu->group_parts, ceil_div(pass->rows, cpu->part_rows) - first);
    float *gradients[MOST_PARTS];
    for (int i = 0; i < count; i++) {
        run_part(pass, first + i, worker);
        gradients[i] = part_gradient(pass, first + i);
    }
    if (pass->split == SPLIT_TRAIN)
        add_in_pairs(cpu, gradients, count, 0, cpu->backend.plan.net.size);
}

static void pass_in_parts(Backend *backend, Pass pass) {
    Cpu *cpu = (Cpu *)backend;
    const Work work = pass_work(cpu, pass);
    const int parts = ceil_div(work.rows, cpu->part_rows);
    const int groups = ceil_div(parts, cpu->group_parts);
    pool_run(&cpu->pool, groups, group_task, &work);
    float *sums[MOST_PARTS];
    for (int i = 0; i < groups; i++) sums[i] = part_gradient(&work, i * cpu->group_parts);
    if (pass.split == SPLIT_TRAIN) pool_add(cpu, sums, groups, backend->plan.net.size);
    Score score = {0};
    for (int i = 0; i < parts; i++) {
        score.loss += cpu->part_scores[i].loss;
        score.hits += cpu->part_scores[i].hits;
    }
    finish_pass(&work, score);
}

/* Equal tiles, as large as they may be with the same number for each worker. */
static int tile_rows(const Work *chunk) {
    const int workers = chunk->cpu->pool.workers;
    const int most = chunk->cpu->bf16 ? BLOCK_ROWS : TILE_ROWS; /* its rows are half the size */
    const int tiles = ceil_div(chunk->rows, (int64_t)workers * most) * workers;
    return ceil_div(chunk->rows, (int64_t)tiles * TILE_STEP) * TILE_STEP;
}

static void tile_task(const void *context, int index, int worker) {
    const Work *chunk = context;
    const int rows = whole_tiles(chunk->cpu, tile_rows(chunk));
    tile_forward_and_back(chunk, index * rows, min_int(rows, chunk->rows - index * rows), worker);
}

/* Each tile reads every weight. When that is a trip to memory for a few rows, the workers do
 * better to share out each layer's columns. */
static void chunk_forward_and_back(const Work *chunk) {
    const Net *net = &chunk->cpu->backend.plan.net;
    const int rows = tile_rows(chunk);
    if (rows >= FEWEST_TILE_ROWS || net->size <= CACHED_FLOATS) {
        pool_run(&chunk->cpu->pool, ceil_div(chunk->rows, whole_tiles(chunk->cpu, rows)), tile_task,
                 chunk);
        return;
    }
    pool_gather(chunk);
    for (int l = 0; l < net->layers; l++) pool_forward(chunk, l);
    pool_score(chunk);
    for (int l = net->layers - 1; l > 0 && chunk->split == SPLIT_TRAIN; l--)
        pool_backward(chunk, l);
}

/* A larger net: the workers share out a chunk's rows, then the blocks of the one gradient. */
static void pass_in_chunks(Backend *backend, Pass pass) {
    Cpu *cpu = (Cpu *)backend;
    const Work work = pass_work(cpu, pass);
    Score score = {0};
    for (int row = 0; row < work.rows; row += cpu->space_rows) {
        const Work chunk = chunk_from(&work, row);
        chunk_forward_and_back(&chunk);
        add_scores(&chunk, &score);
        if (pass.split == SPLIT_TRAIN) pool_gradients(&chunk);
    }
    finish_pass(&work, score);
}

/* The largest power of two, up to MOST_PARTS, of parts that have `part_rows` each. */
static int parts_of(int rows, int part_rows) {
    int parts = 1;
    while (parts < MOST_PARTS && rows >= 2 * parts * part_rows) parts *= 2;
    return parts;
}

/* Parts pay when there are enough to share out, and adding up their gradients is little work: the
 * parts are long, or all their gradients stay in the cache. Returns 0 otherwise. */
static int count_parts(const Plan *plan) {
    const int long_parts = parts_of(plan->micro_batch, LONG_PART_ROWS);
    const int short_parts = min_int(parts_of(plan->micro_batch, SHORT_PART_ROWS), ENOUGH_PARTS);
    if (long_parts >= ENOUGH_PARTS) return plan->net.size <= CACHED_FLOATS ? long_parts : 0;
    return short_parts >= ENOUGH_PARTS / 2 && short_parts * plan->net.size <= CACHED_FLOATS
               ? short_parts
               : 0;
}

/* The largest groups that leave no worker more parts than it would have without them. */
static int parts_in_a_group(const Cpu *cpu, int parts) {
    const int each = ceil_div(parts, cpu->pool.workers);
    int group = 1;
    while (each % (2 * group) == 0 && 2 * group * cpu->part_rows <= GROUP_ROWS) group *= 2;
    return group;
}

/* The size of equal pieces of `rows` that have at most `most` each. */
static int even_rows(const Cpu *cpu, int rows, int most) {
    return whole_tiles(cpu, ceil_div(rows, ceil_div(rows, most)));
}

void fused_open(Cpu *cpu) {
    const Plan *plan = &cpu->backend.plan;
    const Net *net = &plan->net;
    Memory *memory = &cpu->memory;
    cpu->multiply = cpu->kernels->multiply;
    if (!cpu->bf16) cpu->packed = memory_zeros(memory, net->size, sizeof(float));

    const int parts = count_parts(plan);
    if (parts) {
        cpu->backend.ops.fused_pass = pass_in_parts;
        cpu->part_rows = whole_tiles(cpu, ceil_div(plan->micro_batch, parts));
        cpu->group_parts = parts_in_a_group(cpu, parts);
        cpu->part_gradients =
            memory_scratch(memory, (size_t)(parts - 1) * net->size, sizeof(float));
        cpu->part_scores = memory_scratch(memory, (size_t)parts, sizeof(Score));
        allocate_spaces(cpu, cpu->pool.workers, even_rows(cpu, cpu->part_rows, TILE_ROWS));
        return;
    }
    const int row_floats = net->layer[0].in_pad + 2 * (int)(net->size - net->first_bias);
    const int most = min_int(max_int(CHUNK_ROWS, cpu->pool.workers * TILE_ROWS),
                             max_int(CHUNK_FLOATS / row_floats, FEWEST_TILE_ROWS));
    cpu->backend.ops.fused_pass = pass_in_chunks;
    allocate_spaces(cpu, 1, even_rows(cpu, plan->micro_batch, most));
}
