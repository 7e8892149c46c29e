// Every rank ends with the sum, product, least or greatest of all ranks' arrays, through a
// kernel on peer memory (all_reduce.cuh). With several GPUs each rank has its own, and NCCL
// runs beside it. With one, the ranks are streams on that card: the logic is the same, but the
// times are those of its memory and say nothing of NVLink.
#include <dlfcn.h>

#include <array>

#include "dev/all_reduce.cuh"
#include "dev/harness/harness.cuh"
#include "dev/reduce_error.h"

enum Operation { SUM, PRODUCT, LEAST, GREATEST, OPERATIONS };
constexpr const char *OPERATION_NAMES[] = {"sum", "product", "min", "max"};

template <Operation OPERATION>
struct Combine {
    template <class T>
    __device__ T operator()(T a, T b) const {
        if constexpr (OPERATION == SUM)
            return a + b;
        else if constexpr (OPERATION == PRODUCT)
            return a * b;
        else
            return (a < b) == (OPERATION == LEAST) ? a : b;
    }
};

struct Size {
    int ranks;
    size_t count;
    Operation operation = SUM;
    int repeats = 1;
};

template <class T>
struct ReduceProblem {
    Size size;
    AllReduce clique;
    SumTerms terms;
};

// The clique needs every GPU to address every other. If some cannot, the ranks share the first.
static int usable_gpus() {
    const int count = min_int(cuda_device_count(), CLIQUE_RANKS);
    for (int gpu = 0; gpu < count; gpu++)
        for (int peer = 0, can = 0; peer < count; peer++)
            if (peer != gpu && (cudaDeviceCanAccessPeer(&can, gpu, peer) != cudaSuccess || !can))
                return 1;
    return count;
}

static int gpus() {
    static const int count = usable_gpus();
    return count;
}

static int most_ranks() { return gpus() > 1 ? gpus() : CLIQUE_RANKS; }

// A stream for each rank, on a GPU that can address all the others.
struct RankSet {
    int count = most_ranks(), gpu[CLIQUE_RANKS];
    cudaStream_t stream[CLIQUE_RANKS];
    cudaEvent_t start, done[CLIQUE_RANKS];

    RankSet() {
        for (int rank = count - 1; rank >= 0; rank--) {
            must(cudaSetDevice(gpu[rank] = gpus() > 1 ? rank : 0));
            must(cudaStreamCreateWithFlags(&stream[rank], cudaStreamNonBlocking));
            must(cudaEventCreateWithFlags(&done[rank], cudaEventDisableTiming));
            for (int peer = 0; peer < gpus(); peer++)
                if (peer != gpu[rank]) must(cudaDeviceEnablePeerAccess(peer, 0));
        }
        must(cudaEventCreateWithFlags(&start, cudaEventDisableTiming));
    }

    // The streams branch from the default one and join it again, which is where the harness times.
    void run(Size size, const std::function<void()> &all_reduce) const {
        must(cudaEventRecord(start));
        for (int rank = 0; rank < size.ranks; rank++)
            must(cudaStreamWaitEvent(stream[rank], start));
        for (int i = 0; i < size.repeats; i++) all_reduce();
        must(cudaSetDevice(0));
        for (int rank = 0; rank < size.ranks; rank++) {
            must(cudaEventRecord(done[rank], stream[rank]));
            must(cudaStreamWaitEvent(nullptr, done[rank]));
        }
    }
};

static const RankSet &all_ranks() {
    static const RankSet ranks;
    return ranks;
}

// Of either sign, and of a size that keeps a product of eight within every type.
template <class T>
struct Term {
    uint32_t rank;
    __device__ T operator()(size_t i) const {
        const double random = Uniform{rank + 1}(i);
        return std::is_integral_v<T> ? T(9 * random) : T(copysign(0.6, random) + random / 0.9);
    }
};

template <class T>
struct ReduceReference {
    Size size;
    __device__ Expected operator()(size_t i) const {
        double result = double(Term<T>{0}(i)), magnitudes = fabs(result);
        for (uint32_t rank = 1; rank < size.ranks; rank++) {
            const double term = double(Term<T>{rank}(i));
            const double combined[] = {result + term, result * term, fmin(result, term),
                                       fmax(result, term)};
            result = combined[size.operation], magnitudes += fabs(term);
        }
        return {result, size.operation == PRODUCT ? fabs(result) : magnitudes};
    }
};

// Sums take theirs from dev/reduce_error.cu, for the sequential order, since NCCL's is not known.
// A product gains half a last place with each factor. In fp64 the reference errs as much again.
template <class T>
static double tolerance(Size size) {
    if (std::is_integral_v<T> || size.operation >= LEAST) return 0;
    const ErrorType type = sizeof(T) > 2             ? ERROR_FP32
                           : std::is_same_v<T, bf16> ? ERROR_BF16
                                                     : ERROR_FP16;
    double bound = reduce_error_bound(type, ERROR_SEQUENTIAL, size.ranks, 1);
    if (size.operation == PRODUCT)
        bound *= size.ranks / 2.0 / reduce_error_ulps(type, ERROR_SEQUENTIAL, size.ranks);
    return sizeof(T) == 8 ? 2 * bound * DBL_EPSILON / FLT_EPSILON : bound;
}

template <class T>
static ReduceProblem<T> prepare(Bench &bench, Size size) {
    ReduceProblem<T> r = {size, {}, {}};
    r.clique.ranks = size.ranks;
    r.clique.timeout_ns = 1'000'000'000;
    for (int rank = 0; rank < size.ranks; rank++) {
        bench.gpu = all_ranks().gpu[rank];
        r.terms.at[rank] = bench.input<T>(size.count, Term<T>{uint32_t(rank)});
        tree_push(&r.terms.order, tree_closes(size.ranks, 0, {rank, rank + 1}));
        r.clique.out[rank] = bench.output<T>("result", size.count, ReduceReference<T>{size});
        r.clique.signals[rank] = bench.scratch<Signals>(1);
    }
    bench.shape = text("%s of %zu values over %d ranks on %s", OPERATION_NAMES[size.operation],
                       size.count, size.ranks, gpus() > 1 ? "as many GPUs" : "one GPU");
    bench.bytes = 2.0 * size.ranks * size.count * sizeof(T);
    bench.steps = size.repeats;
    bench.tolerance = tolerance<T>(size);
    return r;
}

// 1. One-shot: each rank reads everything and writes only its own result. Traffic grows as ranks^2.
// 2. Split: each reads one slice of everything, and writes that slice to all.
template <class T, CliqueForm FORM>
static void with_clique(const ReduceProblem<T> &r, int) {
    const RankSet &ranks = all_ranks();
    const std::array reduce = {clique_reduce<T, Combine<SUM>>, clique_reduce<T, Combine<PRODUCT>>,
                               clique_reduce<T, Combine<LEAST>>,
                               clique_reduce<T, Combine<GREATEST>>};
    for (int rank = 0; being_checked() && rank < r.size.ranks; rank++)
        must(cudaMemsetAsync(r.clique.signals[rank], 0, sizeof(Signals)));
    ranks.run(r.size, [&] {
        for (AllReduce own = r.clique; own.rank < own.ranks; own.rank++) {
            must(cudaSetDevice(ranks.gpu[own.rank]));
            must(
                reduce[r.size.operation](ranks.stream[own.rank], own, r.terms, r.size.count, FORM));
        }
    });
    for (int rank = 0, late; being_checked() && rank < r.size.ranks; rank++) {
        must(cudaMemcpy(&late, &r.clique.signals[rank]->late, sizeof late, cudaMemcpyDefault));
        if (late) throw Stop{FAILED, text("rank %d missed a barrier", late - 1)};
    }
}

#if __has_include(<nccl.h>)
#include <nccl.h>

// NCCL is loaded on first use, so that the program starts without it.
static void *nccl_function(const char *name) {
    static void *library = dlopen("libnccl.so.2", RTLD_LAZY);
    void *function = library ? dlsym(library, name) : nullptr;
    if (!function) decline("cannot load libnccl.so.2");
    return function;
}
#define NCCL(name) reinterpret_cast<decltype(&nccl##name)>(nccl_function("nccl" #name))

static void must(ncclResult_t result) {
    if (result != ncclSuccess) throw Stop{FAILED, NCCL(GetErrorString)(result)};
}

static ncclComm_t communicator(int ranks, int rank) {
    static ncclComm_t made[CLIQUE_RANKS + 1][CLIQUE_RANKS];
    if (!made[ranks][0]) must(NCCL(CommInitAll)(made[ranks], ranks, nullptr));
    return made[ranks][rank];
}

template <class T>
static void with_nccl(const ReduceProblem<T> &r, int) {
    if (gpus() < r.size.ranks) decline("needs a GPU for each rank, with peer access");
    constexpr ncclDataType_t TYPES[] = {ncclFloat64, ncclFloat32, ncclFloat16, ncclBfloat16,
                                        ncclInt32};
    constexpr ncclRedOp_t OPERATORS[] = {ncclSum, ncclProd, ncclMin, ncclMax};
    communicator(r.size.ranks, 0); // not inside a group
    all_ranks().run(r.size, [&] {
        must(NCCL(GroupStart)());
        for (int rank = 0; rank < r.size.ranks; rank++)
            must(NCCL(AllReduce)(r.terms.at[rank], r.clique.out[rank], r.size.count,
                                 TYPES[int(number_of(static_cast<T *>(nullptr)))],
                                 OPERATORS[r.size.operation], communicator(r.size.ranks, rank),
                                 all_ranks().stream[rank]));
        must(NCCL(GroupEnd)());
    });
}
#else
template <class T>
static void with_nccl(const ReduceProblem<T> &, int) {
    decline("built without NCCL");
}
#endif

// Every number of ranks meets every operation. A count of 1 leaves most ranks an empty slice.
template <class T>
static Ladder reductions(const char *title) {
    constexpr size_t COUNTS[] = {1, 1021, 300'007};
    std::vector<Size> sizes;
    for (int ranks = 2; ranks <= most_ranks(); ranks++)
        for (int operation = 0; operation < OPERATIONS; operation++)
            sizes.push_back({ranks, COUNTS[(ranks + operation) % 3], Operation(operation)});
    sizes.push_back({most_ranks(), (16 << 20) / sizeof(T), SUM, 8});
    return ladder(title, prepare<T>, sizes,
                  {
                      {"one-shot", with_clique<T, CLIQUE_ONE_SHOT>},
                      {"split", with_clique<T, CLIQUE_SPLIT>},
                      {"ncclAllReduce", with_nccl<T>, LIBRARY},
                  });
}

int main(int argc, char **argv) {
    // Ranks on one card wait for each other, so none may queue behind another or stop to load code.
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", true);
    setenv("CUDA_MODULE_LOADING", "EAGER", true);
    return run_experiment(argc, argv,
                          {reductions<double>("fp64"), reductions<float>("fp32"),
                           reductions<__half>("fp16"), reductions<bf16>("bf16"),
                           reductions<int32_t>("int32")});
}
