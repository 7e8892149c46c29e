// What sharing a step among ranks adds to it. The ranks are streams on one card, so together they
// do a lone step's arithmetic, and any more time is the design's: its launches, its waits and the
// work that ranks repeat. A real link's latency and bandwidth come on top.
#include "dev/all_reduce.cuh"
#include "dev/harness/training.cuh"
#include "tests/stream_ranks.cuh"

constexpr int LONG_RUN = 4 * STEPS; // hides the start of the ranks' threads

struct RanksProblem {
    SharedProblem run;
    std::shared_ptr<StreamRanks> ranks; // only the last rung's, since queues are few
    std::shared_ptr<Backend> alone;
    int rung = 0;
    AllReduce all_reduce;
};
using Shared = std::shared_ptr<RanksProblem>;

static Shared prepare_ranks(Bench &bench, NetShape shape) {
    const Shared problem = std::make_shared<RanksProblem>();
    problem->run = prepare(bench, shape);
    std::vector<Step> &steps = problem->run->steps;
    for (int i = STEPS; i < LONG_RUN; i++) steps.push_back(steps[i % STEPS]);
    bench.steps = LONG_RUN;
    return problem;
}

static Status train_rank(StepProblem &run, Backend *backend, Reducer *reducer) {
    const int n = being_checked() ? CHECKED_STEPS : LONG_RUN;
    for (int i = 0; being_checked() && i < STATES; i++)
        TRY(backend->ops.write(backend, 0, State(i), run.start[i].data()));
    std::vector<StepResult> results(n);
    TRY(reducer ? walk_shared_steps(reducer, SPLIT_TRAIN, run.steps.data(), results.data(), n)
                : walk_steps(backend, SPLIT_TRAIN, run.steps.data(), results.data(), n));
    if (!being_checked() || (reducer && reducer->ranks->rank)) return STATUS_OK;
    for (int i = 0; i < n; i++) run.losses[i] = results[i].loss, run.norms[i] = results[i].norm;
    return backend->ops.read(backend, 0, STATE_PARAMS, run.params);
}

static Plan in_parts(const StepProblem &run, int parts) {
    Plan plan = run.plan;
    plan.micro_batch = ceil_div(plan.batch, parts);
    plan.slots = walk_slots(plan.batch, plan.micro_batch);
    return plan;
}

// 1. The whole batch on one stream.
// 2. The same in two micro-batches, side by side, which has the bits of two ranks.
template <int PARTS>
static void one_stream(const Shared &problem, int) {
    StepProblem &run = *problem->run;
    const Plan plan = in_parts(run, PARTS);
    if (!problem->alone || problem->alone->plan.micro_batch != plan.micro_batch) {
        Backend *backend;
        must(cuda_open(&backend, &plan));
        problem->alone.reset(backend, backend->ops.close);
        must(backend->ops.attach(backend, SPLIT_TRAIN, &run.rows));
    }
    must(train_rank(run, problem->alone.get(), nullptr));
}

static RanksProblem *current; // for a Transport, whose context is taken

static Status all_reduce_slots(Reducer *reducer, Range range) {
    AllReduce own = current->all_reduce;
    own.rank = reducer->ranks->rank;
    SumTerms terms = {reducer->routes.order, {}};
    for (int rank = 0; rank < own.ranks; rank++) terms.at[rank] = own.out[rank];
    return cuda_status(clique_reduce<float, AddOp>(cudaStream_t(reducer->backend->stream), own,
                                                   terms, range.count, CLIQUE_SPLIT));
}

static void switch_to_all_reduce(RanksProblem &problem, Signals *signals) {
    AllReduce &shared = problem.all_reduce = {};
    shared.ranks = problem.ranks->count, shared.timeout_ns = 1'000'000'000;
    shared.most_blocks = card().multiProcessorCount / shared.ranks;
    must(cudaMemset(signals, 0, CLIQUE_RANKS * sizeof *signals));
    must(cudaDeviceSynchronize());
    for (int r = 0; r < shared.ranks; r++) {
        const StreamRanks::Rank &rank = problem.ranks->rank[r];
        shared.signals[r] = signals + r;
        shared.out[r] = rank.backend->ops.slot(rank.backend, 0);
        rank.reducer->transport.finish = nullptr;
        rank.reducer->transport.all_reduce = all_reduce_slots;
    }
    current = &problem;
}

// 3. The usual design: an all-reduce, then each rank works out the norm and the whole update. With
//    the sum of the loss, that is three kernels more than a lone step.
// 4. One kernel in place of the update, in which each rank sums and updates only its slice.
template <int RANKS, bool FUSED>
static void on_ranks(const Shared &problem, int) {
    StepProblem &run = *problem->run;
    if (const int rung = 2 * RANKS + FUSED; problem->rung != rung) {
        one_stream<RANKS>(problem, 0); // loads the kernels
        problem->ranks = nullptr;
        problem->ranks = std::make_shared<StreamRanks>(RANKS);
        must(problem->ranks->open(in_parts(run, RANKS), run.rows, 3,
                                  FUSED ? REDUCE_CLIQUE : REDUCE_NCCL));
        static Signals *signals;
        if (!signals) must(cudaMalloc(&signals, CLIQUE_RANKS * sizeof *signals));
        if (!FUSED) switch_to_all_reduce(*problem, signals);
        problem->rung = rung;
    }
    must(problem->ranks->each(
        [&](StreamRanks::Rank &own) { return train_rank(run, own.backend, own.reducer); }));
}

int main(int argc, char **argv) {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", true);
    const std::vector<Variant<Shared>> variants = {
        {"a lone step", one_stream<1>, SHIPPED},
        {"2 micro-batches", one_stream<2>, SHIPPED},
        {"2 ranks, all-reduce", on_ranks<2, false>},
        {"2 ranks, one kernel", on_ranks<2, true>, SHIPPED},
        {"4 ranks, all-reduce", on_ranks<4, false>},
        {"4 ranks, one kernel", on_ranks<4, true>, SHIPPED},
        {"8 ranks, all-reduce", on_ranks<8, false>},
        {"8 ranks, one kernel", on_ranks<8, true>, SHIPPED},
    };
    const NetShape odd = {{301, 170, 37}, 104};
    const std::vector<NetShape> mnist = {odd, {{784, 256, 128, 10}, 256}};
    const std::vector<NetShape> table = {odd, {{128, 512, 512, 512, 16}, 1024}};
    return run_experiment(argc, argv,
                          {ladder("mnist", prepare_ranks, mnist, variants, BF16_CEILING),
                           ladder("table", prepare_ranks, table, variants, BF16_CEILING)});
}
