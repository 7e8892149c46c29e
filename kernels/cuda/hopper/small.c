/* The two paths for nets that fit in shared memory. `rows` runs a step as a few kernels: each
 * stage of the teams, the sum of their gradients, the update. `cluster` runs many steps in one
 * kernel, and shares the first of those for validation. */
#include "kernels/cuda/context.h"
#include "kernels/cuda/hopper/team.h"

typedef struct {
    TeamPlan plan;
    int teams;
    void *handed_down;
    float *partials;
    LossParts losses;
} Small;

static int row_tiles(const Cuda *cuda) { return ceil_div(cuda->backend.plan.micro_batch, TILE); }

/* Two teams on an SM hide each other's waits, but only pay once every SM has a tile. */
static const char *plan_rows(TeamPlan *plan, const Cuda *cuda) {
    const Plan *run = &cuda->backend.plan;
    if (row_tiles(cuda) > cuda->queue.sms && !plan_teams(plan, run, 2)) return NULL;
    return plan_teams(plan, run, 1);
}

static TeamWork team_work(const Cuda *cuda, Pass pass, int stage) {
    const Small *own = cuda->own;
    return (TeamWork){.net = own->plan.net,
                      .stage = own->plan.stage[stage],
                      .handed_down = own->handed_down,
                      .batch = cuda_batch(cuda, pass),
                      .units = cuda_units(cuda, pass.split),
                      .objective = cuda_objective(cuda, pass.split),
                      .bf16_params = cuda->bf16_params,
                      .params = cuda->state[STATE_PARAMS]};
}

/* Returns the squares of a training pass's gradient. */
static SquareParts through_teams(Cuda *cuda, Pass pass) {
    const Small *own = cuda->own;
    const size_t size = cuda->backend.plan.net.size;
    const int teams = own->teams;
    float *partials = pass.split == SPLIT_TRAIN ? own->partials : NULL;
    for (int stage = 0; stage < (partials ? own->plan.stages : 1); stage++) {
        const TeamWork work = team_work(cuda, pass, stage);
        cuda_check(cuda, launch_rows(cuda->queue, &work, teams, partials, own->losses.part));
    }
    if (partials)
        cuda_check(cuda, launch_sum(cuda->queue, cuda_slot(&cuda->backend, pass.slot),
                                    cuda->squares, partials, size, teams));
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
    (void)plan_rows(&own->plan, cuda);
    const int tiles = row_tiles(cuda);
    const int rounds = ceil_div(tiles, (int64_t)cuda->queue.sms * own->plan.teams_per_sm);
    own->teams = ceil_div(tiles, rounds); /* more would finish no sooner */
    const size_t teams = (size_t)own->teams;
    if (own->plan.stages > 1)
        own->handed_down =
            cuda_scratch(cuda, (size_t)tiles * TILE * (size_t)own->plan.net.width * 2);
    own->partials = cuda_scratch(cuda, teams * cuda->backend.plan.net.size * sizeof(float));
    own->losses = (LossParts){cuda_scratch(cuda, 4 * teams * sizeof(LossPart)), 4 * (int)teams};
    cuda->backend.ops.fused_pass = fused_pass;
    cuda->whole_step = whole_step;
    return cuda_allocated(cuda);
}

static const char *rows_declines(const Cuda *cuda, bool forced) {
    (void)forced;
    TeamPlan plan;
    return plan_rows(&plan, cuda);
}

const Path rows_path = {"rows", rows_declines, open_rows, NULL, sizeof(Small)};

static int cluster_workers(const Cuda *cuda) {
    return ceil_div(row_tiles(cuda), ceil_div(row_tiles(cuda), CLUSTER_WORKERS));
}

static void queue_clusters(Cuda *cuda, int n, const void *context) {
    (void)context;
    const TeamWork work = team_work(cuda, (Pass){SPLIT_TRAIN, 0, 0}, 0);
    Update update = cuda_update(cuda, (SquareParts){0}, (LossParts){0});
    for (; update.step.ahead < n; update.step.ahead += CLUSTER_STEPS)
        cuda_check(cuda, launch_cluster(cuda->queue, &work, update, cluster_workers(cuda),
                                        min_int(CLUSTER_STEPS, n - update.step.ahead),
                                        &cuda->pinned->stalled));
    cuda_check(cuda, launch_advance(cuda->queue, cuda->cursor, n));
}

static Status cluster_steps(Backend *backend, const Step *steps, StepResult *results, int n) {
    return cuda_run_queued(cuda_of(backend), SPLIT_TRAIN, steps, results, n, queue_clusters, NULL);
}

static Status open_cluster(Cuda *cuda) {
    cuda->backend.ops.fused_steps = cluster_steps;
    return open_rows(cuda);
}

static const char *cluster_declines(const Cuda *cuda, bool forced) {
    (void)forced;
    const Plan *run = &cuda->backend.plan;
    TeamPlan plan;
    const char *why = plan_teams(&plan, run, 1);
    if (why) return why;
    if (run->micro_batch < run->batch) return "micro-batches take the rows path";
    if (row_tiles(cuda) > 2 * CLUSTER_WORKERS) return "the batch is over 1024";
    if (plan.stages > 1) return "the gradient does not fit in one block's registers";
    return cluster_fits(&plan, cluster_workers(cuda)) ? NULL
                                                      : "the card has no room for the cluster";
}

const Path cluster_path = {"cluster", cluster_declines, open_cluster, NULL, sizeof(Small)};
