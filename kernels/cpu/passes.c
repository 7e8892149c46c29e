/* One stage of a pass at a time, cut into blocks for the pool. */
#include <string.h>

#include "kernels/cpu/cpu.h"

enum { TASK_ROWS = 16, SMALLEST_SIDE = 64, BLOCKS_A_WORKER = 4 };

typedef struct {
    const Work *work;
    int layer;
    int rows, columns; /* of the whole */
    int block_rows, block_columns;
} Grid;

static int grid_blocks(const Grid *grid) {
    return ceil_div(grid->rows, grid->block_rows) * ceil_div(grid->columns, grid->block_columns);
}

/* Large blocks reuse more, and small ones keep more workers busy. OpenBLAS rounds differently in
 * blocks of another size, so its blocks must not depend on the number of workers. */
static Grid grid_of(const Work *work, int layer, int rows, int columns) {
    const Cpu *cpu = work->cpu;
    const bool ours = cpu->multiply == cpu->kernels->multiply;
    const int wanted = BLOCKS_A_WORKER * (ours ? cpu->pool.workers : 2);
    Grid grid = {work, layer, rows, columns, BLOCK_ROWS, BLOCK_COLUMNS};
    while (grid_blocks(&grid) < wanted && grid.block_rows > SMALLEST_SIDE) {
        if (grid.block_columns == grid.block_rows)
            grid.block_columns /= 2;
        else
            grid.block_rows /= 2;
    }
    return grid;
}

static Grid rows_grid(const Work *work) {
    return (Grid){work, 0, work->rows, 1, whole_tiles(work->cpu, TASK_ROWS), 1};
}

static Block grid_block(const Grid *grid, int index) {
    const int across = ceil_div(grid->columns, grid->block_columns);
    const int row = index / across * grid->block_rows;
    const int column = index % across * grid->block_columns;
    return (Block){row, min_int(grid->block_rows, grid->rows - row), column,
                   min_int(grid->block_columns, grid->columns - column)};
}

static void run_grid(Grid grid, PoolTask task) {
    pool_run(&grid.work->cpu->pool, grid_blocks(&grid), task, &grid);
}

static const Layer *layer_of(const Work *work, int layer) {
    return &work->cpu->backend.plan.net.layer[layer];
}

Work pass_work(Cpu *cpu, Pass pass) {
    return (Work){.cpu = cpu,
                  .space = cpu->spaces,
                  .split = pass.split,
                  .position = pass.offset,
                  .rows = pass_rows(cpu->step, pass.offset, cpu->backend.plan.micro_batch),
                  .gradient = cpu->slots[pass.slot]};
}

static void gather_task(const void *context, int task, int worker) {
    (void)worker;
    const Grid *grid = context;
    const Block block = grid_block(grid, task);
    gather_rows(grid->work, block.row, block.rows);
}

void pool_gather(const Work *work) { run_grid(rows_grid(work), gather_task); }

static void forward_task(const void *context, int task, int worker) {
    const Grid *grid = context;
    forward_block(grid->work, grid->layer, grid_block(grid, task), worker);
}

void pool_forward(const Work *work, int layer) {
    run_grid(grid_of(work, layer, work->rows, layer_of(work, layer)->out_pad), forward_task);
}

static void score_task(const void *context, int task, int worker) {
    (void)worker;
    const Grid *grid = context;
    const Block block = grid_block(grid, task);
    score_rows(grid->work, block.row, block.rows);
}

void pool_score(const Work *work) { run_grid(rows_grid(work), score_task); }

static void backward_task(const void *context, int task, int worker) {
    const Grid *grid = context;
    backward_block(grid->work, grid->layer, grid_block(grid, task), worker);
}

void pool_backward(const Work *work, int layer) {
    run_grid(grid_of(work, layer, work->rows, layer_of(work, layer)->in_pad), backward_task);
}

/* The context is every layer's grid, and the tasks count through them. */
static void gradient_task(const void *context, int task, int worker) {
    (void)worker;
    const Grid *grid = context;
    for (; task >= grid_blocks(grid); grid++) task -= grid_blocks(grid);
    gradient_block(grid->work, grid->layer, grid_block(grid, task));
}

void pool_gradients(const Work *work) {
    if (work->rows == 0) return;
    Grid grids[MAX_LAYERS];
    int tasks = 0;
    for (int l = 0; l < work->cpu->backend.plan.net.layers; l++) {
        grids[l] = grid_of(work, l, layer_of(work, l)->out_pad, layer_of(work, l)->in_pad);
        tasks += grid_blocks(&grids[l]);
    }
    pool_run(&work->cpu->pool, tasks, gradient_task, grids);
}

void finish_pass(const Work *pass, Score score) {
    if (pass->split == SPLIT_VALIDATE) {
        *pass->cpu->result = (StepResult){.loss = (float)score.loss, .hits = (float)score.hits};
        return;
    }
    const size_t size = pass->cpu->backend.plan.net.size;
    if (pass->rows == 0) memset(pass->gradient, 0, size * sizeof(float));
    memset(pass->gradient + size, 0, PAD * sizeof(float));
    pass->gradient[size] = (float)score.loss;
}
