// The three reductions between processes that share one GPU, then the clique kernel on streams.
#include <sys/wait.h>
#include <unistd.h>

#include "comm/cuda/clique.h"
#include "dev/reduce_error.h"
#include "model/net.h"
#include "tests/parts.h"

extern "C" {
#include "comm/reduce.h"
#include "tests/unit.h"
}

#include "tests/gpu.h"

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

// ---- Processes ----

constexpr int PROCESSES = 5, PARTS = 4; // so one has nothing to add
constexpr int NO_GPU = 77;

static Status reduce_once(Reducer *reducer) {
    Backend *backend = reducer->backend;
    const size_t count = slot_size(&backend->plan.net);
    float *slot = part_on_gpu(backend->ops.slot(backend, 0), reducer->ranks->rank, count);
    TRY(ranks_meet(reducer->ranks));
    reducer_finish(reducer);
    TRY(backend->wait(backend->waiter));
    const size_t wrong = count_wrong(slot, count, PARTS, reducer->reduction != REDUCE_NCCL);
    if (!wrong) return STATUS_OK;
    return fail(STATUS_DATA, "reduction %d got %zu sums wrong", reducer->reduction, wrong);
}

static Status try_reductions(Ranks *ranks) {
    const int widths[] = {500, 500};
    Plan plan = {};
    TRY(net_layout(&plan.net, widths, 1, ACTIVATION_RELU));
    plan.batch = PARTS, plan.micro_batch = plan.threads = 1, plan.precision = PRECISION_BF16;
    reducer_plan(&plan, ranks);
    Backend *backend = nullptr;
    TRY(cuda_open(&backend, &plan));
    Status status = STATUS_OK;
    for (int kind = REDUCE_CLIQUE; kind >= REDUCE_ORDERED && !status; kind--) {
        Reducer *reducer = nullptr;
        status = reducer_open(&reducer, ranks, backend, Reduction(kind));
        status = ranks_settle(ranks, status ? status : reduce_once(reducer));
        reducer_close(reducer);
    }
    backend->ops.close(backend);
    return status;
}

static int be_rank(int rank, const int *sockets) {
    if (!cuda_device_count()) return NO_GPU;
    const char host[] = {char('a' + rank), 0};
    setenv("NCCL_HOSTID", host, 1);
    Ranks ranks = {};
    ranks.timeout = 60;
    Status status = ranks_join_sockets(&ranks, rank, PROCESSES, sockets);
    if (!status) status = try_reductions(&ranks);
    if (status) fprintf(stderr, "rank %d: %s\n", rank, error_message());
    ranks_leave(&ranks);
    return status;
}

// This comes first: a process cannot use CUDA if its parent had started it.
static void test_reductions_between_processes(void **) {
    int sockets[TEST_RANKS][TEST_RANKS] = {}, statuses[PROCESSES] = {};
    assert_int_equal(connect_all(sockets, PROCESSES), 0);
    for (int rank = 0; rank < PROCESSES; rank++)
        if (fork() == 0) _exit(be_rank(rank, sockets[rank]));
    for (int &status : statuses) assert_true(wait(&status) > 0);
    need_gpu();
    for (int status : statuses) assert_int_equal(status, 0);
}

// ---- Streams ----

// Rank r holds parts 2r and 2r + 1 as two terms, and gets the result over the first.
struct Streams {
    static constexpr size_t MOST = 300016;
    Clique clique = {};
    Terms terms = {};
    cudaStream_t stream[CLIQUE_RANKS];

    Streams(int ranks, uint64_t timeout_ns) {
        clique.ranks = ranks, clique.timeout_ns = timeout_ns, terms.count = 2 * ranks;
        for (int r = 0; r < ranks; r++) {
            assert_int_equal(cudaStreamCreateWithFlags(&stream[r], cudaStreamNonBlocking), 0);
            assert_int_equal(cudaMalloc(&clique.out[r], 2 * MOST * sizeof(float)), 0);
            assert_int_equal(cudaMalloc(&clique.signals[r], sizeof(Signals)), 0);
            assert_int_equal(cudaMemset(clique.signals[r], 0, sizeof(Signals)), 0);
        }
        for (int t = 0; t < terms.count; t++) {
            terms.at[t] = part(t);
            terms.closes[t] = uint8_t(tree_closes(terms.count, 0, Span{t, t + 1}));
        }
    }
    ~Streams() {
        for (int r = 0; r < clique.ranks; r++)
            cudaStreamDestroy(stream[r]), cudaFree(clique.out[r]), cudaFree(clique.signals[r]);
    }
    float *part(int t) const { return static_cast<float *>(clique.out[t / 2]) + t % 2 * MOST; }

    void reduce(int arriving, size_t count, CliqueForm form) {
        for (int t = 0; t < terms.count; t++) part_on_gpu(part(t), t, count + 1);
        for (clique.rank = 0; clique.rank < arriving; clique.rank++)
            assert_int_equal(launch_clique(stream[clique.rank], &clique, &terms, count, form), 0);
        assert_int_equal(cudaDeviceSynchronize(), cudaSuccess);
    }
    int late(int rank) const {
        int value = -1;
        cudaMemcpy(&value, &clique.signals[rank]->late, sizeof value, cudaMemcpyDeviceToHost);
        return value;
    }
};

static void test_clique_on_streams(void **) {
    need_gpu();
    const size_t counts[] = {1, 13, 4096, 300001};        // the first two leave some slices empty
    for (int ranks = 1; ranks <= CLIQUE_RANKS; ranks++) { // one rank loads the kernels
        Streams streams(ranks, 10'000'000'000);
        for (int form = CLIQUE_ONE_SHOT; form <= CLIQUE_SPLIT; form++)
            for (size_t count : counts) {
                streams.reduce(ranks, count, CliqueForm(form));
                for (int r = 0; r < ranks; r++) {
                    float next = 0;
                    cudaMemcpy(&next, streams.part(2 * r) + count, 4, cudaMemcpyDeviceToHost);
                    assert_true(next == part_value(2 * r, count));
                    assert_int_equal(streams.late(r), 0);
                    assert_int_equal(count_wrong(streams.part(2 * r), count, 2 * ranks, true), 0);
                }
            }
    }
}

static void test_clique_names_a_missing_rank(void **) {
    need_gpu();
    Streams streams(3, 200'000'000);
    streams.reduce(2, 16, CLIQUE_SPLIT);
    for (int r = 0; r < 2; r++) assert_int_equal(streams.late(r), 1 + 2);
}

int main() {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1); // a queue for each stream
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    const CMUnitTest tests[] = {
        cmocka_unit_test(test_reductions_between_processes),
        cmocka_unit_test(test_clique_on_streams),
        cmocka_unit_test(test_clique_names_a_missing_rank),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
