// The reductions between processes that share one GPU: their sums, and what they cost a rank.
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <initializer_list>

#include "dev/reduce_error.h"
#include "model/net.h"
#include "model/walk.h"
#include "tests/parts.h"

extern "C" {
#include "comm/reduce.h"
#include "kernels/cuda/runtime/steps.h"
#include "tests/problem.h"
#include "tests/unit.h"
}

#include "tests/gpu.h"

// A rank cannot use cmocka's assertions, which would jump into its copy of the runner.
#define REQUIRE(condition)                                                                         \
    TRY((condition) ? STATUS_OK : fail(STATUS_DATA, "line %d: not %s", __LINE__, #condition))

constexpr int NO_GPU = 77;
using Work = Status (*)(Ranks *);

static int be_rank(Work work, int rank, int count, const int *sockets) {
    if (!cuda_device_count()) return NO_GPU;
    const char host[] = {char('a' + rank), 0};
    setenv("NCCL_HOSTID", host, 1); // NCCL refuses two ranks of one host on one GPU
    Ranks ranks = {};
    ranks.timeout = 60;
    Status status = ranks_join_sockets(&ranks, rank, count, sockets);
    if (!status) status = ranks_settle(&ranks, work(&ranks));
    if (status) fprintf(stderr, "rank %d: %s\n", rank, error_message());
    ranks_leave(&ranks);
    fflush(stdout);
    return status;
}

// This process leaves a working GPU alone, or its children could not use it.
static void on_processes(int count, Work work) {
    int sockets[TEST_RANKS][TEST_RANKS] = {}, statuses[TEST_RANKS] = {};
    assert_int_equal(connect_all(sockets, count), 0);
    fflush(stdout);
    for (int rank = 0; rank < count; rank++)
        if (fork() == 0) _exit(be_rank(work, rank, count, sockets[rank]));
    for (int rank = 0; rank < count; rank++) assert_true(wait(&statuses[rank]) > 0);
    if (WEXITSTATUS(*statuses) == NO_GPU) need_gpu();
    for (int status : statuses) assert_int_equal(status, 0);
}

// One rank's back end, with rows and weights of no importance.
struct Rank {
    Plan plan = {};
    Synthetic source = {&plan, 0, 1, nullptr, 1, 1, -1, 0};
    Backend *backend = nullptr;
    Reducer *reducer = nullptr;

    // `ranks` is NULL for a lone step.
    Status open(const Case &spec, const Ranks *ranks, Reduction reduction) {
        int layers = 0;
        while (spec.widths[layers + 1]) layers++;
        TRY(net_layout(&plan.net, spec.widths, layers, ACTIVATION_RELU));
        plan.objective.loss = LOSS_MSE, plan.objective.outputs = spec.widths[layers];
        plan.dropout = dropout_of(0);
        plan.batch = source.count = spec.batch;
        plan.micro_batch = ranks ? spec.micro_batch : spec.batch;
        plan.slots = plan.threads = 1, plan.precision = PRECISION_BF16;
        if (ranks) reducer_plan(&plan, ranks, reduction);
        TRY(cuda_open(&backend, &plan));
        const Rows rows = synthetic_rows(&source);
        return backend->ops.attach(backend, SPLIT_TRAIN, &rows);
    }
    Status connect(Ranks *ranks, Reduction reduction) {
        return reducer_open(&reducer, ranks, backend, reduction);
    }
    // Rank 1 offers an array that it cannot share, so all must do without a clique.
    Status connect_without_peer_access(Ranks *ranks, Reduction reduction) {
        void *&weights = cuda_of(backend)->bf16_params, *real = weights;
        if (ranks->rank == 1) weights = &plan;
        const Status status = connect(ranks, reduction);
        weights = real;
        return status;
    }
    Status train(int n) const {
        Step steps[MIDDLE_GRAPH] = {};
        StepResult results[MIDDLE_GRAPH];
        for (Step &step : steps) step.rows = plan.batch;
        return reducer ? walk_shared_steps(reducer, SPLIT_TRAIN, steps, results, n)
                       : walk_steps(backend, SPLIT_TRAIN, steps, results, n);
    }
    ~Rank() {
        reducer_close(reducer);
        if (backend) backend->ops.close(backend);
    }
};

// ---- Sums ----

constexpr int PARTS = 4;
constexpr Case SQUARE = {"square", {500, 500}, PARTS, 0, 1};

static float *part_on_gpu(float *to, int part, size_t count) {
    float *values = static_cast<float *>(malloc(count * sizeof(float)));
    for (size_t i = 0; i < count; i++) values[i] = part_value(part, i);
    cudaMemcpy(to, values, count * sizeof(float), cudaMemcpyHostToDevice);
    cudaStreamSynchronize(nullptr);
    free(values);
    return to;
}

// The elements that are not the tree's sum, or unless `exact` not near a double-precision one.
static size_t count_wrong(const float *on_gpu, size_t count, int parts, bool exact) {
    float *got = static_cast<float *>(calloc(count, sizeof(float)));
    cudaMemcpy(got, on_gpu, count * sizeof(float), cudaMemcpyDeviceToHost);
    size_t wrong = 0;
    for (size_t i = 0; i < count; i++) {
        double sum = 0, magnitudes = 0;
        for (int part = 0; part < parts; part++)
            sum += part_value(part, i), magnitudes += fabs(part_value(part, i));
        const double bound = reduce_error_bound(ERROR_FP32, ERROR_SEQUENTIAL, parts, magnitudes);
        wrong += exact ? got[i] != parts_sum(0, parts, i) : !(fabs(got[i] - sum) <= bound);
    }
    free(got);
    return wrong;
}

static Status reduce_once(Reducer *reducer) {
    Backend *backend = reducer->backend;
    const size_t count = slot_size(&backend->plan.net);
    float *slot = part_on_gpu(backend->ops.slot(backend, 0), reducer->ranks->rank, count);
    TRY(ranks_meet(reducer->ranks));
    reducer_start(reducer, 0);
    TRY(backend->wait(backend->waiter));
    const size_t wrong = count_wrong(slot, count, PARTS, reducer->reduction != REDUCE_NCCL);
    if (!wrong) return STATUS_OK;
    return fail(STATUS_DATA, "reduction %d got %zu sums wrong", reducer->reduction, wrong);
}

static Status try_reductions(Ranks *ranks) {
    for (Reduction reduction : {REDUCE_NCCL, REDUCE_AUTO}) {
        Rank own;
        TRY(own.open(SQUARE, ranks, REDUCE_ORDERED)); // unsharded, so each gets the whole sum
        TRY(own.connect_without_peer_access(ranks, reduction));
        if (reduction == REDUCE_AUTO) {
            REQUIRE(own.reducer->reduction == REDUCE_ORDERED);
            REQUIRE(strstr(own.reducer->why_no_clique, "rank 1: the driver cannot share memory"));
        }
        TRY(ranks_settle(ranks, reduce_once(own.reducer)));
    }
    return STATUS_OK;
}

static void test_sums_through_nccl(void **) {
    on_processes(PARTS + 1, try_reductions); // one has nothing to add
}

static Status fail_in_nccl_too(Ranks *ranks) {
    setenv("NCCL_HOSTID", "the same", 1);
    Rank own;
    TRY(own.open(SQUARE, ranks, REDUCE_AUTO));
    REQUIRE(own.connect_without_peer_access(ranks, REDUCE_AUTO) == STATUS_DEVICE);
    if (ranks->rank == 0) printf("%s\n", error_message());
    for (const char *words : {"NCCL failed", "cannot share memory", "NCCL_P2P_DISABLE=1"})
        REQUIRE(strstr(error_message(), words));
    return STATUS_OK;
}

static void test_a_failed_fallback_gives_both_reasons(void **) {
    on_processes(2, fail_in_nccl_too);
}

// ---- Kernels ----

// The Makefile wraps this call, since cudaGraphExecGetFlags leaves the priority flag out.
static unsigned long long last_graph_flags;
extern "C" decltype(::cudaGraphInstantiateWithFlags) __real_cudaGraphInstantiate;
extern "C" cudaError_t __wrap_cudaGraphInstantiate(cudaGraphExec_t *ready, cudaGraph_t graph,
                                                   unsigned long long flags) {
    return __real_cudaGraphInstantiate(ready, graph, last_graph_flags = flags);
}

static int kernels_so_far[MIDDLE_GRAPH]; // after each step of the graph being captured

static void count_captured_kernels(Cuda *cuda) {
    cudaStreamCaptureStatus capturing;
    cudaGraph_t graph = nullptr;
    cudaGraphNode_t nodes[256];
    size_t count = sizeof nodes / sizeof *nodes;
    if (cuda_check(cuda,
                   cudaStreamGetCaptureInfo(cuda->queue.stream, &capturing, nullptr, &graph)) ||
        cuda_check(cuda, cudaGraphGetNodes(graph, nodes, &count)))
        return;
    int &kernels = kernels_so_far[cuda->step.ahead] = 0;
    for (cudaGraphNodeType type; count--; kernels += type == cudaGraphNodeTypeKernel)
        if (cuda_check(cuda, cudaGraphNodeGetType(nodes[count], &type))) return;
}

static Status run_counted(Backend *backend, Split split, const Step *steps, StepResult *results,
                          int n, StepBody body, void *context) {
    static StepBody real;
    real = body;
    const auto counted = [](Backend *backend, Split split, void *context) {
        real(backend, split, context);
        count_captured_kernels(cuda_of(backend));
    };
    return cuda_run(backend, split, steps, results, n, counted, context);
}

// A graph's first step has one more, which gathers its rows.
static Status kernels_in_a_step(const Rank &own, int *kernels) {
    static void (*whole_step)(Cuda *);
    Cuda *cuda = cuda_of(own.backend);
    whole_step = cuda->whole_step;
    cuda->whole_step = [](Cuda *cuda) { whole_step(cuda), count_captured_kernels(cuda); };
    own.backend->ops.run = run_counted;
    memset(kernels_so_far, 0, sizeof kernels_so_far);
    TRY(own.train(MIDDLE_GRAPH));
    *kernels = kernels_so_far[2] - kernels_so_far[1];
    REQUIRE(*kernels > 0);
    return STATUS_OK;
}

static Status count_kernels_of(Ranks *ranks, const Case &spec) {
    const struct {
        const char *name;
        Reduction reduction;
        int most_added; // the clique's one is the gate
    } designs[] = {
        {"clique", REDUCE_CLIQUE, 1}, {"ordered", REDUCE_ORDERED, 4}, {"nccl", REDUCE_NCCL, 3}};
    Rank alone;
    int lone = 0, shared = 0;
    TRY(alone.open(spec, nullptr, REDUCE_AUTO));
    TRY(kernels_in_a_step(alone, &lone));
    for (const auto &design : designs) {
        Rank own;
        TRY(own.open(spec, ranks, design.reduction));
        TRY(own.connect(ranks, design.reduction));
        TRY(kernels_in_a_step(own, &shared));
        if (ranks->rank == 0)
            printf("%s: %d kernels alone, %d under %s\n", spec.name, lone, shared, design.name);
        REQUIRE(last_graph_flags & cudaGraphInstantiateFlagUseNodePriority);
        REQUIRE(shared <= lone + design.most_added);
    }
    return STATUS_OK;
}

static Status count_kernels(Ranks *ranks) {
    TRY(count_kernels_of(ranks, {"mnist", {784, 256, 128, 10}, 256, 0, 128}));
    return count_kernels_of(ranks, {"table", {128, 512, 512, 512, 16}, 1024, 0, 512});
}

static void test_a_rank_adds_few_kernels(void **) { on_processes(2, count_kernels); }

// ---- Shards ----

static size_t bytes_sent;

static void count_bytes_sent(Reducer *reducer) {
    static Exchange real;
    real = reducer->transport.exchange;
    reducer->transport.exchange = [](Reducer *reducer, Message *messages, int n) {
        cudaStreamCaptureStatus in_a_step; // and not after the call's last
        TRY(cuda_status(cudaStreamIsCapturing(cudaStream_t(reducer->backend->stream), &in_a_step)));
        for (int i = 0; in_a_step && i < n; i++)
            bytes_sent += messages[i].send ? messages[i].bytes : 0;
        return real(reducer, messages, n);
    };
}

static Status allocated_bytes(const void *array, size_t *bytes) {
    decltype(cuMemGetAddressRange) *address_range = nullptr;
    TRY(find_in_driver("cuMemGetAddressRange", reinterpret_cast<void **>(&address_range)));
    REQUIRE(address_range(nullptr, bytes, CUdeviceptr(array)) == CUDA_SUCCESS);
    return STATUS_OK;
}

static Status shard_wide(Ranks *ranks) {
    for (Reduction reduction : {REDUCE_CLIQUE, REDUCE_ORDERED}) {
        Rank own;
        TRY(own.open({"wide", {1024, 4096, 4096, 4096, 1024}, 8192, 0, 2048}, ranks, reduction));
        const double whole = double(own.plan.net.size) * sizeof(float);
        for (State moment : {STATE_MEAN, STATE_SQUARE}) {
            size_t held = 0;
            TRY(allocated_bytes(cuda_of(own.backend)->state[moment], &held));
            if (moment == STATE_MEAN)
                printf("rank %d holds %.4f of the moments\n", ranks->rank, held / whole);
            REQUIRE(fabs(held / whole - 0.25) < 0.002);
        }
        TRY(own.connect(ranks, reduction));
        if (reduction == REDUCE_ORDERED) count_bytes_sent(own.reducer);
        TRY(own.train(1));
        if (reduction == REDUCE_CLIQUE) continue; // its kernel writes to the peers directly
        const double all_reduce = 2 * whole * (ranks->count - 1) / ranks->count;
        printf("rank %d sends %.4f of an all-reduce's bytes\n", ranks->rank,
               bytes_sent / all_reduce);
        REQUIRE(fabs(bytes_sent / all_reduce - 0.75) < 0.005);
    }
    return STATUS_OK;
}

static void test_four_ranks_shard_a_wide_net(void **) { on_processes(4, shard_wide); }

int main(int argc, char **argv) {
    setenv("MLPC_CHECK_MEMORY", "1", 0);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    const CMUnitTest tests[] = {
        cmocka_unit_test(test_sums_through_nccl),
        cmocka_unit_test(test_a_failed_fallback_gives_both_reasons),
        cmocka_unit_test(test_a_rank_adds_few_kernels),
        cmocka_unit_test(test_four_ranks_shard_a_wide_net),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
