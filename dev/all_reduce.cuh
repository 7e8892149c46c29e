// An all-reduce over peer memory, with the trainer's barrier and order of sums. Every rank launches
// it alike. Terms are combined in the order given, so both forms give the same bits.
#pragma once

#include "comm/cuda/barrier.cuh"
#include "kernels/cuda/common/fold.cuh"

constexpr int CLIQUE_THREADS = 512;
enum CliqueForm { CLIQUE_ONE_SHOT, CLIQUE_SPLIT };

struct AllReduce : Clique {
    void *out[CLIQUE_RANKS];
    int most_blocks = 32;
};

// Sixteen bytes of elements. Every array starts at a multiple of that, and may end anywhere.
template <class T>
struct alignas(16) Pack {
    static constexpr int SIZE = 16 / sizeof(T);
    T at[SIZE];
};

template <class T>
__host__ __device__ inline size_t packs_in(size_t count) {
    return (count + Pack<T>::SIZE - 1) / Pack<T>::SIZE;
}

// Loads a pack as four words, since 16-bit elements would each take a whole register while the load
// is in flight.
template <class T>
__device__ inline uint4 load_pack(const void *array, size_t pack, size_t count) {
    const size_t first = pack * Pack<T>::SIZE;
    if (first + Pack<T>::SIZE <= count) return static_cast<const uint4 *>(array)[pack];
    Pack<T> tail = {};
#pragma unroll
    for (int i = 0; i < Pack<T>::SIZE; i++)
        if (first + i < count) tail.at[i] = static_cast<const T *>(array)[first + i];
    uint4 words;
    memcpy(&words, &tail, sizeof words);
    return words;
}

template <class T>
__device__ inline void store_pack(void *array, size_t pack, size_t count, const Pack<T> &values) {
    const size_t first = pack * Pack<T>::SIZE;
    if (first + Pack<T>::SIZE <= count) {
        static_cast<Pack<T> *>(array)[pack] = values;
        return;
    }
#pragma unroll
    for (int i = 0; i < Pack<T>::SIZE; i++)
        if (first + i < count) static_cast<T *>(array)[first + i] = values.at[i];
}

struct AddOp {
    template <class T>
    __device__ T operator()(T a, T b) const {
        return a + b;
    }
};

// One pack of the result.
template <class T, class Op>
__device__ inline Pack<T> fold_pack(const SumTerms &terms, size_t pack, size_t count) {
    const auto unpack = [](uint4 words) {
        Pack<T> values;
        memcpy(&values, &words, sizeof values);
        return values;
    };
    const auto combine = [&](uint4 left, uint4 right) {
        Pack<T> a = unpack(left), b = unpack(right);
#pragma unroll
        for (int i = 0; i < Pack<T>::SIZE; i++) a.at[i] = Op()(a.at[i], b.at[i]);
        memcpy(&left, &a, sizeof left);
        return left;
    };
    return unpack(fold_terms(
        terms.order, [&](int t) { return load_pack<T>(terms.at[t], pack, count); }, combine));
}

// Every rank combines everything. It writes only once all have read, as `out` may be a term.
template <class T, class Op>
__global__ void __launch_bounds__(CLIQUE_THREADS, 2)
    clique_one_shot(const __grid_constant__ AllReduce clique,
                    const __grid_constant__ SumTerms terms, size_t count) {
    CliqueBarrier barrier = {clique};
    const size_t packs = packs_in<T>(count), stride = size_t(gridDim.x) * CLIQUE_THREADS;
    barrier.sync();
    for (size_t first = size_t(blockIdx.x) * CLIQUE_THREADS; first < packs; first += stride) {
        const size_t pack = first + threadIdx.x;
        const Pack<T> result = pack < packs ? fold_pack<T, Op>(terms, pack, count) : Pack<T>{};
        barrier.sync();
        if (pack < packs) store_pack(clique.out[clique.rank], pack, count, result);
    }
}

// Each rank combines its slice and writes it to all. One whose slice is empty still arrives.
template <class T, class Op>
__global__ void __launch_bounds__(CLIQUE_THREADS, 2)
    clique_split(const __grid_constant__ AllReduce clique, const __grid_constant__ SumTerms terms,
                 size_t count) {
    CliqueBarrier barrier = {clique};
    const size_t packs = packs_in<T>(count), each = (packs + clique.ranks - 1) / clique.ranks;
    const size_t first = each * clique.rank, end = min(first + each, packs);
    barrier.sync();
    for (size_t pack = first + size_t(blockIdx.x) * CLIQUE_THREADS + threadIdx.x; pack < end;
         pack += size_t(gridDim.x) * CLIQUE_THREADS) {
        const Pack<T> result = fold_pack<T, Op>(terms, pack, count);
        for (int peer = 0; peer < clique.ranks; peer++)
            store_pack(clique.out[peer], pack, count, result);
    }
    barrier.sync();
}

// `count` is at least 1. Ranks that share a card need room on it for all their blocks at once.
template <class T, class Op>
cudaError_t clique_reduce(cudaStream_t stream, const AllReduce &clique, const SumTerms &terms,
                          size_t count, CliqueForm form) {
    const size_t per_block = size_t(CLIQUE_THREADS) * (form == CLIQUE_SPLIT ? clique.ranks : 1);
    const size_t wanted = (packs_in<T>(count) + per_block - 1) / per_block;
    const cudaLaunchConfig_t config = {
        dim3(min_size(wanted, clique.most_blocks)), dim3(CLIQUE_THREADS), 0, stream, nullptr, 0};
    return cudaLaunchKernelEx(&config,
                              form == CLIQUE_SPLIT ? clique_split<T, Op> : clique_one_shot<T, Op>,
                              clique, terms, count);
}
