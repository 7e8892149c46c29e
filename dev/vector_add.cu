// The tutorial: sum = a + b. There is one addition for every 12 bytes moved, so the only question
// is how to keep the memory busy. Start here, and copy this file to begin an experiment.
#include <cub/device/device_transform.cuh>

#include "dev/harness/harness.cuh"

struct Vectors {
    float *sum;
    const float *a, *b;
    size_t n;
};

// With the default tolerance of 0, a sum must be correctly rounded.
static Vectors make_vectors(Bench &bench, size_t n, Bench::MemorySpace place) {
    const float *a = bench.input<float>(n, Uniform{1}, place);
    const float *b = bench.input<float>(n, Uniform{2}, place);
    const auto exact = [=] __device__(size_t i) { return Expected{double(a[i]) + b[i]}; };
    bench.shape = text("%zu floats", n);
    bench.bytes = 12.0 * n;
    return {bench.output<float>("sum", n, exact, place), a, b, n};
}

static Vectors prepare(Bench &bench, size_t n) { return make_vectors(bench, n, Bench::DEVICE); }

// 1. The CPU's loop. A GPU thread is slow alone: it waits for each load with nothing else to do.
__global__ void one_thread_kernel(Vectors v) {
    for (size_t i = 0; i < v.n; i++) v.sum[i] = v.a[i] + v.b[i];
}

static void one_thread(const Vectors &v, int) { one_thread_kernel<<<1, 1>>>(v); }

// 2. Neighbouring threads take neighbouring elements, so the 32 loads of a warp become one request.
// But a block lives on one multiprocessor (SM), and the card has a hundred or so.
__global__ void one_block_kernel(Vectors v) {
    for (size_t i = threadIdx.x; i < v.n; i += blockDim.x) v.sum[i] = v.a[i] + v.b[i];
}

static void one_block(const Vectors &v, int block) { one_block_kernel<<<1, block>>>(v); }

// 3. Enough blocks to fill every SM. Each thread steps by the whole grid, so any grid fits any n.
__global__ void grid_stride_kernel(Vectors v) {
    const size_t stride = size_t(gridDim.x) * blockDim.x;
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < v.n; i += stride)
        v.sum[i] = v.a[i] + v.b[i];
}

static void grid_stride(const Vectors &v, int block) {
    grid_stride_kernel<<<resident_blocks(block), block>>>(v);
}

// 4. Bandwidth is bytes in flight over latency, and the card has no more threads to give. So each
// asks for 16 bytes at a time. The last n % 4 elements go one by one.
__global__ void wide_loads_kernel(Vectors v) {
    const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x, fours = v.n / 4;
    if (i < fours) {
        const float4 a = reinterpret_cast<const float4 *>(v.a)[i];
        const float4 b = reinterpret_cast<const float4 *>(v.b)[i];
        reinterpret_cast<float4 *>(v.sum)[i] = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
    }
    if (const size_t last = 4 * fours + i; last < v.n) v.sum[last] = v.a[last] + v.b[last];
}

static void wide_loads(const Vectors &v, int block) {
    wide_loads_kernel<<<ceil_div(v.n, 4 * block), block>>>(v);
}

static void with_cub(const Vectors &v, int) {
    must(cub::DeviceTransform::Transform(cuda::std::tuple(v.a, v.b), v.sum, v.n,
                                         cuda::std::plus<float>()));
}

// The second ladder keeps the kernel and changes where the data lives. Each run takes a and b from
// the host's memory and leaves the sum there, so the bus sets the pace.
struct RoundTrip {
    Vectors host;
    float *plain, *managed; // each holds the sum, a and b
    size_t stride;

    Vectors in(float *memory) const {
        return {memory, memory + stride, memory + 2 * stride, host.n};
    }
    size_t bytes() const { return host.n * sizeof(float); }
};

static RoundTrip prepare_trip(Bench &bench, size_t n) {
    const size_t stride = (n + 3) / 4 * 4;
    return {make_vectors(bench, n, Bench::PINNED), bench.scratch<float>(3 * stride),
            bench.scratch<float>(3 * stride, Bench::MANAGED), stride};
}

// 1. Managed memory has one address for both sides. A page moves when the other side faults on it.
// 2. A prefetch moves a whole range ahead of its use, in place of many faults.
template <bool PREFETCH>
static void managed(const RoundTrip &trip, int) {
    const auto move_to = [&](cudaMemLocationType side) {
        if (PREFETCH) must(cudaMemPrefetchAsync(trip.managed, 12 * trip.stride, {side, 0}, 0));
    };
    memcpy(trip.managed + trip.stride, trip.host.a, trip.bytes());
    memcpy(trip.managed + 2 * trip.stride, trip.host.b, trip.bytes());
    move_to(cudaMemLocationTypeDevice);
    wide_loads(trip.in(trip.managed), BLOCK);
    move_to(cudaMemLocationTypeHost);
    must(cudaDeviceSynchronize());
    memcpy(trip.host.sum, trip.managed, trip.bytes());
}

// 3. Plain allocations, and copies from pinned memory: no page ever changes hands.
static void copies(const RoundTrip &trip, int) {
    must(cudaMemcpyAsync(trip.plain + trip.stride, trip.host.a, trip.bytes(), cudaMemcpyDefault));
    must(cudaMemcpyAsync(trip.plain + 2 * trip.stride, trip.host.b, trip.bytes(),
                         cudaMemcpyDefault));
    wide_loads(trip.in(trip.plain), BLOCK);
    must(cudaMemcpy(trip.host.sum, trip.plain, trip.bytes(), cudaMemcpyDefault));
}

int main(int argc, char **argv) {
    // CUB keeps the tile size of its first call, so a tiny first size would slow it for good.
    const Ladder kernels = ladder("on the device", prepare, {10'007, 1, 250'007, 1 << 26},
                                  {
                                      {"one thread", one_thread, SLOW},
                                      {"one block", one_block, SLOW},
                                      {"grid-stride loop", grid_stride, BLOCK_SIZES},
                                      {"16-byte loads", wide_loads, BLOCK_SIZES},
                                      {"cub::DeviceTransform", with_cub, LIBRARY},
                                  });
    const Ladder memory = ladder("from the host and back", prepare_trip, {1023, 1 << 18},
                                 {
                                     {"managed", managed<false>},
                                     {"managed, with prefetch", managed<true>},
                                     {"cudaMalloc and copies", copies},
                                 });
    return run_experiment(argc, argv, {kernels, memory});
}
