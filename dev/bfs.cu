// Breadth-first search, the example of irregular memory. Each edge leads to a random vertex, and a
// look at its 4-byte label costs a 32-byte sector from memory. The rate counts only the graph and
// the labels, once each; the way up is to make the random accesses fewer, then smaller.
#include <omp.h>

#include <algorithm>

#include "base/clock.h"
#include "dev/harness/harness.cuh"

constexpr int DEGREE = 8, SOURCE = 0, UNSEEN = -1;

// Vertex v's edges lead to target[first_edge[v]] up to target[first_edge[v + 1] - 1]: CSR.
struct Search {
    int vertices;
    const int *first_edge, *target;
    int *label; // the fewest edges from SOURCE, or UNSEEN
    int *found; // how many vertices this level found
    int *frontier, *next;
    unsigned *seen, *fresh, *done; // a bit for each vertex

    __host__ __device__ int words() const { return (vertices + 31) / 32; }
};

// Degrees run from 0 to 2 x DEGREE. Host and device each build the graph from these two.
struct FirstEdge {
    __host__ __device__ int operator()(size_t v) const {
        return DEGREE * v + (v ? random_bits(1, v) % (DEGREE + 1) : 0);
    }
};
struct EdgeTarget {
    int vertices;
    __host__ __device__ int operator()(size_t edge) const {
        return uint64_t(random_bits(2, edge)) * vertices >> 32;
    }
};

template <class Value>
static std::unique_ptr<int[]> host_array(size_t count, Value value) {
    std::unique_ptr<int[]> array(new int[count]);
#pragma omp parallel for
    for (size_t i = 0; i < count; i++) array[i] = value(i);
    return array;
}

// Level by level on all cores. Threads that race for a label write the same number.
static void search_on_cpu(int *label, int vertices, const int *first_edge, const int *target) {
    label[SOURCE] = 0;
    for (int level = 0, found = 1; found; level++) {
        found = 0;
#pragma omp parallel for reduction(| : found)
        for (int v = 0; v < vertices; v++) {
            if (__atomic_load_n(label + v, __ATOMIC_RELAXED) != level) continue;
            for (int edge = first_edge[v]; edge < first_edge[v + 1]; edge++)
                if (__atomic_load_n(label + target[edge], __ATOMIC_RELAXED) == UNSEEN)
                    __atomic_store_n(label + target[edge], level + 1, __ATOMIC_RELAXED), found = 1;
        }
    }
}

static const int *labels_from_cpu(Bench &bench, int vertices) {
    const auto first_edge = host_array(vertices + 1, FirstEdge());
    const auto target = host_array(first_edge[vertices], EdgeTarget{vertices});
    const auto label = host_array(vertices, [](size_t) { return UNSEEN; });
    const double start = clock_now();
    search_on_cpu(label.get(), vertices, first_edge.get(), target.get());
    bench.note = text("The CPU's search takes %s on %d threads.",
                      duration(clock_now() - start).c_str(), omp_get_max_threads());
    return bench.upload(label.get(), vertices);
}

static Search prepare(Bench &bench, int vertices) {
    const int edges = FirstEdge()(vertices), words = ceil_div(vertices, 32);
    const int *truth = labels_from_cpu(bench, vertices);
    const auto expected = [=] __device__(size_t v) { return Expected{double(truth[v])}; };
    bench.shape = text("%d vertices, %d edges", vertices, edges);
    bench.bytes = 4.0 * edges + 8.0 * vertices;
    return {vertices,
            bench.input<int>(vertices + 1, FirstEdge()),
            bench.input<int>(edges, EdgeTarget{vertices}),
            bench.output<int>("label", vertices, expected),
            bench.scratch<int>(1),
            bench.scratch<int>(vertices),
            bench.scratch<int>(vertices),
            bench.scratch<unsigned>(words),
            bench.scratch<unsigned>(words),
            bench.scratch<unsigned>(words)};
}

// Calls expand(level, size of its frontier) until a level finds nothing.
static void level_by_level(const Search &s, const std::function<void(int, int)> &expand) {
    must(cudaMemsetAsync(s.label, 0xff, s.vertices * sizeof(int)));
    for_each_index(s.words(), [=] __device__(size_t word) {
        s.seen[word] = word == SOURCE / 32 ? 1U << SOURCE % 32 : 0;
        s.done[word] = 0;
        if (word == 0) s.label[SOURCE] = 0, s.frontier[0] = SOURCE;
    });
    for (int level = 0, found = 1; found > 0; level++) {
        must(cudaMemsetAsync(s.found, 0, sizeof found));
        expand(level, found);
        must(cudaMemcpy(&found, s.found, sizeof found, cudaMemcpyDeviceToHost));
    }
}

template <class Visit>
__device__ void each_neighbour(const Search &s, int v, Visit visit) {
    for (int edge = s.first_edge[v], end = s.first_edge[v + 1]; edge < end; edge++)
        visit(s.target[edge]);
}

// True for exactly one of the threads that reach an unseen vertex.
__device__ bool claim_label(const Search &s, int v, int level) {
    return atomicCAS(s.label + v, UNSEEN, level + 1) == UNSEEN;
}

// 1. At each level, a thread for every vertex asks whether it is that level's turn.
__global__ void all_vertices_kernel(Search s, int level) {
    const int v = blockIdx.x * blockDim.x + threadIdx.x;
    bool found = false;
    if (v < s.vertices && s.label[v] == level)
        each_neighbour(s, v, [&](int neighbour) { found |= claim_label(s, neighbour, level); });
    if (__syncthreads_or(found) && threadIdx.x == 0) *s.found = 1;
}

static void all_vertices(const Search &s, int block) {
    level_by_level(s, [&](int level, int) {
        all_vertices_kernel<<<ceil_div(s.vertices, block), block>>>(s, level);
    });
}

// 2. A level queues what it finds, and the next starts threads for those alone. It loses: a
// random graph has few levels, so few threads idled before. Now all append through one counter, and
// the queue's order scatters the reads of the graph.
__global__ void queue_kernel(Search s, int level, int size) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    each_neighbour(s, s.frontier[i], [&](int neighbour) {
        if (claim_label(s, neighbour, level)) s.next[atomicAdd(s.found, 1)] = neighbour;
    });
}

// 3. Each block fills a queue of its own in shared memory, and moves it out with one atomic.
template <bool (*CLAIM)(const Search &, int, int)>
__global__ void private_queue_kernel(Search s, int level, int size) {
    extern __shared__ int queue[];
    __shared__ int count, start;
    const int room = DEGREE * blockDim.x;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    if (const int i = blockIdx.x * blockDim.x + threadIdx.x; i < size)
        each_neighbour(s, s.frontier[i], [&](int neighbour) {
            if (!CLAIM(s, neighbour, level)) return;
            const int place = atomicAdd(&count, 1);
            (place < room ? queue[place] : s.next[atomicAdd(s.found, 1)]) = neighbour;
        });
    __syncthreads();
    const int kept = min(count, room);
    if (threadIdx.x == 0) start = atomicAdd(s.found, kept);
    __syncthreads();
    for (int i = threadIdx.x; i < kept; i += blockDim.x) s.next[start + i] = queue[i];
}

template <void (*KERNEL)(Search, int, int), int QUEUED_PER_THREAD = DEGREE>
static void with_queues(const Search &search, int block) {
    Search s = search;
    level_by_level(search, [&](int level, int size) {
        KERNEL<<<ceil_div(size, block), block, QUEUED_PER_THREAD * block * sizeof(int)>>>(s, level,
                                                                                          size);
        std::swap(s.frontier, s.next);
    });
}

// 4. Seven edges in eight lead to a vertex already seen. A bit for each vertex says so: 12.5 MB,
// which the L2 cache holds, where the labels are 400. A stale read only costs a needless atomic.
__device__ bool is_set(const unsigned *bits, int v) { return bits[v / 32] >> v % 32 & 1; }

__device__ bool claim_bit(const Search &s, int v, int level) {
    const unsigned bit = 1U << v % 32;
    if (is_set(s.seen, v) || atomicOr(s.seen + v / 32, bit) & bit) return false;
    s.label[v] = level + 1;
    return true;
}

// 5. The frontier as a bitmap too. Vertices then come in order, so the graph is read and the labels
// are written as streams, and only the bitmap is touched at random. Nobody needs to win a vertex,
// so the atomic's answer is not waited for.
__global__ void fresh_kernel(Search s) {
    const int word = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned fresh = 0;
    if (word < s.words()) {
        s.fresh[word] = fresh = s.seen[word] & ~s.done[word];
        s.done[word] |= fresh;
    }
    if (__syncthreads_or(fresh != 0) && threadIdx.x == 0) *s.found = 1;
}

// A warp takes 32 words, and gives its lanes the vertices of each that is not empty.
__global__ void bitmap_kernel(Search s, int level) {
    const int lane = threadIdx.x % WARP, word = blockIdx.x * blockDim.x + threadIdx.x;
    const unsigned own = word < s.words() ? s.fresh[word] : 0;
    for (unsigned left = __ballot_sync(ALL_LANES, own); left; left &= left - 1) {
        const int turn = __ffs(left) - 1, v = (word - lane + turn) * 32 + lane;
        if (!(__shfl_sync(ALL_LANES, own, turn) >> lane & 1)) continue;
        s.label[v] = level;
        each_neighbour(s, v, [&](int neighbour) {
            if (!is_set(s.seen, neighbour)) atomicOr(s.seen + neighbour / 32, 1U << neighbour % 32);
        });
    }
}

static void bitmaps_only(const Search &s, int block) {
    level_by_level(s, [&](int level, int) {
        fresh_kernel<<<ceil_div(s.words(), block), block>>>(s);
        bitmap_kernel<<<ceil_div(s.words(), block), block>>>(s, level);
    });
}

int main(int argc, char **argv) {
    const VariantKind blocks = {OURS, "block", {128, 512}};
    const Ladder searches =
        ladder("breadth-first search", prepare, {1, 1001, 300'007, 100'000'000},
               {
                   {"all vertices at each level", all_vertices, blocks},
                   {"frontier queues", with_queues<queue_kernel, 0>, blocks},
                   {"block-private queues", with_queues<private_queue_kernel<claim_label>>, blocks},
                   {"visited bitmap", with_queues<private_queue_kernel<claim_bit>>, blocks},
                   {"frontier bitmap", bitmaps_only, blocks},
               });
    return run_experiment(argc, argv, {searches});
}
