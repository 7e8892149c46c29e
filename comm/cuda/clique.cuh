// An all-reduce over peer memory, for GPUs that can address each other's buffers. Every rank
// launches it alike. Terms are combined in the order given, so both forms give the same bits.
#pragma once

#include "comm/cuda/clique.h"
#include "kernels/cuda/common/device.cuh"

constexpr int CLIQUE_THREADS = 512;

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

// One pack of the result. A load from a peer is slow, so a round of them is in flight at once.
template <class T, class Op>
__device__ inline Pack<T> fold_pack(const Terms &terms, size_t pack, size_t count) {
    Pack<T> stack[MAX_TREE_DEPTH], top = {};
    int depth = 0;
    for (int first = 0; first < terms.count; first += CLIQUE_RANKS) {
        uint4 loaded[CLIQUE_RANKS];
#pragma unroll
        for (int t = 0; t < CLIQUE_RANKS; t++)
            if (first + t < terms.count) loaded[t] = load_pack<T>(terms.at[first + t], pack, count);
#pragma unroll
        for (int t = 0; t < CLIQUE_RANKS; t++) {
            if (first + t >= terms.count) break;
            if (first + t > 0) stack[depth++] = top;
            memcpy(&top, &loaded[t], sizeof top);
#pragma unroll 1
            for (int closes = terms.closes[first + t]; closes > 0; closes--) {
                const Pack<T> left = stack[--depth];
#pragma unroll
                for (int i = 0; i < Pack<T>::SIZE; i++) top.at[i] = Op()(left.at[i], top.at[i]);
            }
        }
    }
    return top;
}

// Synchronizes this block with the block of the same number on every rank. Counts only grow, so
// none needs a reset. Once a wait has timed out no later one waits, so the queued kernels end.
__device__ inline void clique_barrier(const Clique &clique) {
    __syncthreads();
    if (const int peer = threadIdx.x; peer < clique.ranks) {
        Signals *own = clique.signals[clique.rank];
        const uint32_t count = ++own->sent[blockIdx.x][peer];
        asm volatile("st.release.sys.u32 [%0], %1;" ::"l"(
                         &clique.signals[peer]->arrived[blockIdx.x][clique.rank]),
                     "r"(count)
                     : "memory");
        volatile int *late = &own->late;
        for (const uint64_t start = nanoseconds();;) {
            uint32_t seen;
            asm volatile("ld.acquire.sys.u32 %0, [%1];"
                         : "=r"(seen)
                         : "l"(&own->arrived[blockIdx.x][peer])
                         : "memory");
            if (int32_t(seen - count) >= 0 || *late) break;
            if (nanoseconds() - start > clique.timeout_ns) *late = 1 + peer;
        }
    }
    __syncthreads();
}

// Every rank combines everything. It writes only once all have read, as `out` may be a term.
template <class T, class Op>
__global__ void __launch_bounds__(CLIQUE_THREADS, 2)
    clique_one_shot(const __grid_constant__ Clique clique, const __grid_constant__ Terms terms,
                    size_t count) {
    const size_t packs = packs_in<T>(count), stride = size_t(gridDim.x) * CLIQUE_THREADS;
    clique_barrier(clique);
    for (size_t first = size_t(blockIdx.x) * CLIQUE_THREADS; first < packs; first += stride) {
        const size_t pack = first + threadIdx.x;
        const Pack<T> result = pack < packs ? fold_pack<T, Op>(terms, pack, count) : Pack<T>{};
        clique_barrier(clique);
        if (pack < packs) store_pack(clique.out[clique.rank], pack, count, result);
    }
}

// Each rank combines its slice and writes it to all. One whose slice is empty still arrives.
template <class T, class Op>
__global__ void __launch_bounds__(CLIQUE_THREADS, 2)
    clique_split(const __grid_constant__ Clique clique, const __grid_constant__ Terms terms,
                 size_t count) {
    const size_t packs = packs_in<T>(count), each = (packs + clique.ranks - 1) / clique.ranks;
    const size_t first = each * clique.rank, end = min(first + each, packs);
    clique_barrier(clique);
    for (size_t pack = first + size_t(blockIdx.x) * CLIQUE_THREADS + threadIdx.x; pack < end;
         pack += size_t(gridDim.x) * CLIQUE_THREADS) {
        const Pack<T> result = fold_pack<T, Op>(terms, pack, count);
        for (int peer = 0; peer < clique.ranks; peer++)
            store_pack(clique.out[peer], pack, count, result);
    }
    clique_barrier(clique);
}

// `count` is at least 1. Ranks that share a card need room on it for all their blocks at once.
template <class T, class Op>
cudaError_t clique_reduce(cudaStream_t stream, const Clique &clique, const Terms &terms,
                          size_t count, CliqueForm form) {
    const size_t per_block = size_t(CLIQUE_THREADS) * (form == CLIQUE_SPLIT ? clique.ranks : 1);
    const size_t wanted = (packs_in<T>(count) + per_block - 1) / per_block;
    const cudaLaunchConfig_t config = {
        dim3(wanted < CLIQUE_BLOCKS ? unsigned(wanted) : unsigned(CLIQUE_BLOCKS)),
        dim3(CLIQUE_THREADS),
        0,
        stream,
        nullptr,
        0};
    return cudaLaunchKernelEx(&config,
                              form == CLIQUE_SPLIT ? clique_split<T, Op> : clique_one_shot<T, Op>,
                              clique, terms, count);
}
