/* The cluster path, which trains with one persistent kernel and validates as the rows path does. */
#include "kernels/cuda/rows/path.h"
#include "kernels/cuda/cluster/cluster.h"
#include "kernels/cuda/runtime/seats.h"
#include "kernels/cuda/runtime/steps.h"

typedef struct {
    RowsPath rows;
    RowsPlan plan;
} ClusterPath;

static void queue_clusters(Cuda *cuda, int n, const void *context) {
    (void)context;
    const RowsPlan *plan = &((const ClusterPath *)cuda->own)->plan;
    RowsArgs args = rows_args(cuda, plan, (Pass){.split = SPLIT_TRAIN}, 0);
    const int workers = rows_useful_blocks(plan, cuda, CLUSTER_WORKERS),
              seats = cuda->backend.seats;
    const Update update = cuda_update(cuda, (SquareParts){0}, (LossParts){0});
    for (int first = 0; first < n; first += CLUSTER_STEPS) {
        args.batch.step.ahead = first * seats;
        cuda_check(cuda, launch_cluster(cuda->queue, &args, update, workers,
                                        min_int(CLUSTER_STEPS, n - first), &cuda->pinned->stalled));
    }
    cuda_check(cuda, launch_advance(cuda->queue, cuda->cursor, n * seats));
}

static Status cluster_steps(Backend *backend, const Step *steps, StepResult *results, int n) {
    return cuda_run_queued(cuda_of(backend), SPLIT_TRAIN, steps, results, n, queue_clusters, NULL);
}

static Status open_cluster(Cuda *cuda) {
    (void)rows_plan_for(&((ClusterPath *)cuda->own)->plan, cuda, CLUSTER_WORKERS);
    cuda->backend.ops.fused_steps = cluster_steps;
    return rows_open(cuda);
}

static const char *cluster_declines(const Cuda *cuda, bool forced) {
    const Plan *run = &cuda->backend.plan;
    if (!cuda->queue.card.clusters) return forced ? "it needs an H100 or H200" : "";
    RowsPlan plan;
    const char *why = rows_plan_for(&plan, cuda, CLUSTER_WORKERS);
    if (why) return why;
    if (run->micro_batch < run->batch) return "it takes no micro-batches";
    if (rows_tiles(cuda) > 2 * CLUSTER_WORKERS) return "the batch is over 1024";
    if (plan.segments > 1) return "the gradient does not fit in one block's registers";
    if (!forced && plan.net.width > TILE) return "a layer is wider than 64";
    if (!forced && rows_tiles(cuda) > plan.row_consumers * CLUSTER_WORKERS)
        return "over 512 rows, and no room for two row consumers";
    const RowsArgs args = rows_args(cuda, &plan, (Pass){.split = SPLIT_TRAIN}, 0);
    const int clusters = clusters_at_once(&cuda->queue.card, &args,
                                          rows_useful_blocks(&plan, cuda, CLUSTER_WORKERS));
    if (!clusters) return "shared memory or the card has no room for the cluster";
    enum { MOST_SEATS = 14 }; /* two rounds of clusters; from there the rows path is faster */
    return !forced && run->members > MOST_SEATS ? "too many nets for a cluster each" : NULL;
}

const Path cluster_path = {cluster_declines, open_cluster, NULL, sizeof(ClusterPath), cuda_seats};
