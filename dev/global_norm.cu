// The sum of a gradient's squares, which clipping needs at every step. Each value is read once, so
// the memory's speed is the limit; what differs is how the threads' sums come together.
//
// Sums are in double, where no square of a float overflows. That costs nothing while the kernel
// waits for memory. Watch the `bits` column: atomics add in whatever order the threads arrive.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/device/device_reduce.cuh>

#include "dev/harness/harness.cuh"

namespace cg = cooperative_groups;

constexpr int MAX_PARTS = 1 << 16, H100_SMS = 132;

template <class T>
struct Gradient {
    double *total;
    const T *values;
    size_t n;
    double *parts; // [MAX_PARTS]
};

template <class T>
static Gradient<T> prepare(Bench &bench, size_t n) {
    const Uniform random = {1};
    long double sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (size_t i = 0; i < n; i++) sum += pow(double(float(T(random(i)))), 2);
    const Expected exact = {double(sum), double(sum)};
    bench.shape = text("%zu values", n);
    bench.bytes = double(n) * sizeof(T);
    bench.tolerance = 1e-12;
    return {bench.output<double>("total", 1, [=] __device__(size_t) { return exact; }),
            bench.input<T>(n, random), n, bench.scratch<double>(MAX_PARTS)};
}

// What rungs 1 to 4 start with: a grid-stride loop, one value at a time.
template <class T>
__device__ double thread_sum(const Gradient<T> &g) {
    const size_t stride = size_t(gridDim.x) * blockDim.x;
    double sum = 0;
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < g.n; i += stride)
        sum = add_square(sum, float(g.values[i]));
    return sum;
}

// 1. Cooperative groups do the shuffling. Warps meet in shared memory for one atomic a block.
template <class T>
__global__ void groups_kernel(Gradient<T> g) {
    __shared__ double of_warp[WARP];
    const cg::thread_block block = cg::this_thread_block();
    const auto warp = cg::tiled_partition<WARP>(block);
    double sum = cg::reduce(warp, thread_sum(g), cg::plus<double>());
    if (warp.thread_rank() == 0) of_warp[warp.meta_group_rank()] = sum;
    block.sync();
    if (warp.meta_group_rank() > 0) return;
    sum = warp.thread_rank() < warp.meta_group_size() ? of_warp[warp.thread_rank()] : 0;
    sum = cg::reduce(warp, sum, cg::plus<double>());
    if (warp.thread_rank() == 0) atomicAdd(g.total, sum);
}

// After five exchanges, at distances of 16 lanes down to 1, every lane has the warp's sum.
__device__ double warp_sum(double value) {
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

// 2. No shared memory and no barrier, but thousands of atomics queue up at one address.
template <class T>
__global__ void warp_atomic_kernel(Gradient<T> g) {
    const double sum = warp_sum(thread_sum(g));
    if (threadIdx.x % WARP == 0) atomicAdd(g.total, sum);
}

__device__ double whole_block_sum(double value) {
    __shared__ double of_warp[WARP];
    const unsigned lane = threadIdx.x % WARP;
    value = warp_sum(value);
    if (lane == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    return warp_sum(lane < blockDim.x / WARP ? of_warp[lane] : 0);
}

// 3. Rung 1 by hand, which shows that the groups cost nothing.
template <class T>
__global__ void block_atomic_kernel(Gradient<T> g) {
    const double sum = whole_block_sum(thread_sum(g));
    if (threadIdx.x == 0) atomicAdd(g.total, sum);
}

template <class T, void (*KERNEL)(Gradient<T>)>
static void with_atomics(const Gradient<T> &g, int block) {
    must(cudaMemsetAsync(g.total, 0, sizeof *g.total));
    KERNEL<<<resident_blocks(block), block>>>(g);
}

// 4. No atomics: each block leaves a part, and a second kernel adds the parts in a fixed order. The
// bits now repeat, until the grid changes. The second kernel loops, so any number of parts will do.
template <class T>
__global__ void parts_kernel(Gradient<T> g) {
    const double sum = whole_block_sum(thread_sum(g));
    if (threadIdx.x == 0) g.parts[blockIdx.x] = sum;
}

__global__ void total_kernel(double *total, const double *parts, int count) {
    pdl_wait(); // for rung 5
    double sum = 0;
    for (int i = threadIdx.x; i < count; i += blockDim.x) sum += parts[i];
    sum = whole_block_sum(sum);
    if (threadIdx.x == 0) *total = sum;
}

template <class T>
static void two_kernels(const Gradient<T> &g, int block) {
    parts_kernel<<<resident_blocks(block), block>>>(g);
    total_kernel<<<1, 1024>>>(g.total, g.parts, resident_blocks(block));
}

// 5. kernels/cuda/common/sum.cu loads 16 bytes at a time, and cuts the parts by n rather than by
// the grid. Blocks take whole parts, so a card with another number of SMs gives the same bits. The
// trainer adds the parts inside its update kernel, which like this one is launched while the first
// ends.
template <class T>
static void shipped(const Gradient<T> &g, int sms) {
    const MatrixFormat format = sizeof(T) == 2 ? FORMAT_BF16 : FORMAT_FP32;
    Queue queue = default_queue();
    queue.card.sms = sms;
    must(launch_squares(queue, g.parts, g.values, g.n, format));
    must(launch(queue, {1, 1024}, total_kernel, g.total, g.parts, square_parts(g.n)));
}

struct Square {
    __device__ double operator()(float value) const { return double(value) * value; }
};

template <class T>
static void with_cub(const Gradient<T> &g, int) {
    size_t room = MAX_PARTS * sizeof *g.parts;
    must(cub::DeviceReduce::TransformReduce(g.parts, room, g.values, g.total, int(g.n),
                                            cuda::std::plus<double>(), Square(), 0.0));
}

template <class T>
static Ladder norms(const char *title) {
    VariantKind any_grid = {SHIPPED_KERNEL, "SMs", {}};
    for (int sms = 1; sms <= H100_SMS; sms++) any_grid.settings.push_back(sms);
    return ladder(title, prepare<T>, {1, 2047, 1'000'003, 70'778'880},
                  {
                      {"cooperative groups", with_atomics<T, groups_kernel<T>>, BLOCK_SIZES},
                      {"an atomic per warp", with_atomics<T, warp_atomic_kernel<T>>, BLOCK_SIZES},
                      {"an atomic per block", with_atomics<T, block_atomic_kernel<T>>, BLOCK_SIZES},
                      {"parts and a second kernel", two_kernels<T>, BLOCK_SIZES},
                      {"16-byte loads, fixed parts", shipped<T>, any_grid},
                      {"cub::DeviceReduce", with_cub<T>, LIBRARY},
                  });
}

int main(int argc, char **argv) {
    return run_experiment(argc, argv, {norms<float>("fp32"), norms<bf16>("bf16")});
}
