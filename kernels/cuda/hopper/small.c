/* The two paths for nets that fit in shared memory. `rows` runs a step as a few kernels: each
 * stage of the teams, the sum of their gradients, the update. `cluster` runs many steps in one
 * kernel, and shares the first of those for validation. */
#include "kernels/cuda/context.h"
#include "kernels/cuda/hopper/team.h"

typedef struct {
    TeamPlan plan, cluster;
    int teams;
    void *handed_down;
    float *partials;
    LossParts losses;
} Small;

static int row_tiles(const Cuda *cuda) { return ceil_div(cuda->backend.plan.micro_batch, TILE); }

/* Two runners hide each other's waits, but only pay once each of `teams` has a tile. */
static const char *plan_for(TeamPlan *plan, const Cuda *cuda, int teams) {
    const Plan *run = &cuda->backend.plan;
    const char *why = plan_teams(plan, run, 1);
    TeamPlan doubled;
    if (!why && row_tiles(cuda) > teams && !plan_teams(&doubled, run, 2) &&
        doubled.stages == plan->stages)
        *plan = doubled;
    return why;
}

/* More than this would finish no sooner. */
static int useful_teams(const TeamPlan *plan, const Cuda *cuda, int most) {
    const int turns = ceil_div(row_tiles(cuda), plan->runners);
    return ceil_div(turns, ceil_div(turns, most));
}

static TeamWork team_work(const Cuda *cuda, const TeamPlan *plan, Pass pass, int stage) {
    TeamWork work = {.net = plan->net,
                     .stage = plan->stage[stage],
                     .runners = plan->runners,
                     .handed_down = ((const Small *)cuda->own)->handed_down,
                     .batch = cuda_batch(cuda, pass),
                     .units = cuda_units(cuda, pass.split),
                     .objective = cuda_objective(cuda, pass.split),
                     .bf16_params = cuda->bf16_params,
                     .params = cuda->state[STATE_PARAMS]};
    if (pass.split != SPLIT_TRAIN) work.stage.moves = 0;
    return work;
}

/* Returns the squares of a training pass's gradient. */
static SquareParts through_teams(Cuda *cuda, Pass pass) {
    const Small *own = cuda->own;
    const size_t size = cuda->backend.plan.net.size;
    const int teams = own->teams;
    const bool training = pass.split == SPLIT_TRAIN;
    for (int stage = 0; stage < (training ? own->plan.stages : 1); stage++) {
        const TeamWork work = team_work(cuda, &own->plan, pass, stage);
        cuda_check(cuda, launch_rows(cuda->queue, &work, teams, own->partials, own->losses.part));
    }
    if (training)
        cuda_check(cuda, launch_sum(cuda->queue, cuda_slot(&cuda->backend, pass.slot),
                                    cuda->squares, own->partials, size, teams));
    return (SquareParts){cuda->squares, sum_parts(size, teams)};
}

static void fused_pass(Backend *backend, Pass pass) {
    Cuda *cuda = cuda_of(backend);
    through_teams(cuda, pass);
    cuda_finish_pass(cuda, pass, ((const Small *)cuda->own)->losses);
}

static void whole_step(Cuda *cuda) {
    const Small *own = cuda->own;
    const SquareParts squares = through_teams(cuda, (Pass){SPLIT_TRAIN, 0, 0});
    cuda_check(cuda, launch_update(cuda->queue, cuda_update(cuda, squares, own->losses),
                                   (Matrix){0}, (Batch){0}));
}

static Status open_rows(Cuda *cuda) {
    Small *own = cuda->own;
    (void)plan_for(&own->plan, cuda, cuda->queue.sms);
    own->teams = useful_teams(&own->plan, cuda, cuda->queue.sms);
    const size_t rows = (size_t)(row_tiles(cuda) + own->plan.runners - 1) * TILE;
    if (own->plan.stages > 1)
        own->handed_down = cuda_scratch(cuda, rows * (size_t)own->plan.net.width * 2);
    own->partials =
        cuda_scratch(cuda, (size_t)own->teams * cuda->backend.plan.net.size * sizeof(float));
    own->losses.count = 4 * own->teams * own->plan.runners;
    own->losses.part = cuda_scratch(cuda, (size_t)own->losses.count * sizeof(LossPart));
    cuda->backend.ops.fused_pass = fused_pass;
    cuda->whole_step = whole_step;
    return cuda_allocated(cuda);
}

static const char *rows_declines(const Cuda *cuda, bool forced) {
    TeamPlan plan;
    const char *why = plan_for(&plan, cuda, cuda->queue.sms);
    if (why || forced) return why;
    /* The layers path is faster until each SM gets this many tiles. */
    const int tiles_each = plan.stages - 1 + (plan.net.width > TILE);
    const bool few = row_tiles(cuda) <= tiles_each * cuda->queue.sms;
    return few ? "the batch is too small for a net of this size" : NULL;
}

const Path rows_path = {rows_declines, open_rows, NULL, sizeof(Small)};

static void queue_clusters(Cuda *cuda, int n, const void *context) {
    (void)context;
    const TeamPlan *plan = &((const Small *)cuda->own)->cluster;
    const TeamWork work = team_work(cuda, plan, (Pass){SPLIT_TRAIN, 0, 0}, 0);
    const int workers = useful_teams(plan, cuda, CLUSTER_WORKERS);
    Update update = cuda_update(cuda, (SquareParts){0}, (LossParts){0});
    for (; update.step.ahead < n; update.step.ahead += CLUSTER_STEPS)
        cuda_check(cuda, launch_cluster(cuda->queue, &work, update, workers,
                                        min_int(CLUSTER_STEPS, n - update.step.ahead),
                                        &cuda->pinned->stalled));
    cuda_check(cuda, launch_advance(cuda->queue, cuda->cursor, n));
}

static Status cluster_steps(Backend *backend, const Step *steps, StepResult *results, int n) {
    return cuda_run_queued(cuda_of(backend), SPLIT_TRAIN, steps, results, n, queue_clusters, NULL);
}

static Status open_cluster(Cuda *cuda) {
    (void)plan_for(&((Small *)cuda->own)->cluster, cuda, CLUSTER_WORKERS);
    cuda->backend.ops.fused_steps = cluster_steps;
    return open_rows(cuda);
}

static const char *cluster_declines(const Cuda *cuda, bool forced) {
    const Plan *run = &cuda->backend.plan;
    TeamPlan plan;
    const char *why = plan_for(&plan, cuda, CLUSTER_WORKERS);
    if (why) return why;
    if (run->micro_batch < run->batch) return "it takes no micro-batches";
    if (row_tiles(cuda) > 2 * CLUSTER_WORKERS) return "the batch is over 1024";
    if (plan.stages > 1) return "the gradient does not fit in one block's registers";
    if (!forced && plan.net.width > TILE) return "a layer is wider than 64";
    if (!forced && row_tiles(cuda) > plan.runners * CLUSTER_WORKERS)
        return "over 512 rows, and no room for two runners";
    return cluster_fits(&plan, useful_teams(&plan, cuda, CLUSTER_WORKERS))
               ? NULL
               : "shared memory or the card has no room for the cluster";
}

const Path cluster_path = {cluster_declines, open_cluster, NULL, sizeof(Small)};
