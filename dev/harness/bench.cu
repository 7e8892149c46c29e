// The checks run on the device, so that every element of the timed size can be looked at.
#include "dev/harness/bench.cuh"

constexpr size_t GUARD_BYTES = 64 << 10;
constexpr int CHECK_BLOCKS = 1024;

using Count = unsigned long long;

struct ErrorTally {
    Count sum = 0, first = ~0ULL, worst = 0; // `worst` holds a double's bits, which sort as it does
};
static __device__ ErrorTally tally;

template <class... Params, class... Args>
static ErrorTally tally_of(void (*kernel)(Params...), size_t count, Args... args) {
    ErrorTally result;
    must(cudaMemcpyToSymbol(tally, &result, sizeof result));
    kernel<<<min_int(ceil_div(count + 1, BLOCK), CHECK_BLOCKS), BLOCK>>>(count, args...);
    must(cudaGetLastError());
    must(cudaMemcpyFromSymbol(&result, tally, sizeof result));
    return result;
}

template <class Visit>
static __device__ void stride_over(size_t count, Visit visit) {
    for (size_t i = blockIdx.x * BLOCK + threadIdx.x; i < count; i += gridDim.x * BLOCK) visit(i);
}

static __global__ void hash_kernel(size_t count, const uint16_t *data) {
    Count sum = 0;
    stride_over(count, [&](size_t i) { sum += random_bits(random_mix(i), data[i]); });
    sum = block_sum(sum);
    if (threadIdx.x == 0) atomicAdd(&tally.sum, sum);
}

static __global__ void guard_kernel(size_t count, const uint16_t *before, const uint16_t *after,
                                    uint16_t poison) {
    stride_over(count, [&](size_t i) {
        if (before[i] != poison) atomicMin(&tally.first, 0);
        if (after[i] != poison) atomicMin(&tally.first, 1);
    });
}

static __host__ __device__ double read_number(ElementType number, const void *data, size_t i) {
    switch (number) {
    case ElementType::FP64: return static_cast<const double *>(data)[i];
    case ElementType::FP32: return static_cast<const float *>(data)[i];
    case ElementType::FP16: return float(static_cast<const __half *>(data)[i]);
    case ElementType::BF16: return float(static_cast<const bf16 *>(data)[i]);
    default: return static_cast<const int32_t *>(data)[i];
    }
}

static __global__ void compare_kernel(size_t count, ElementType number, const void *data,
                                      const Expected *expected, double allowed) {
    ErrorTally own;
    stride_over(count, [&](size_t i) {
        const double error = error_of(number, read_number(number, data, i), expected[i]);
        own.worst = max(own.worst, Count(__double_as_longlong(error)));
        if (!(error <= allowed)) own.sum++, own.first = min(own.first, Count(i));
    });
    if (own.worst) atomicMax(&tally.worst, own.worst);
    if (own.sum) atomicAdd(&tally.sum, own.sum), atomicMin(&tally.first, own.first);
}

static void fill(void *data, size_t bytes, uint16_t pattern) {
    uint16_t *halves = static_cast<uint16_t *>(data);
    for_each_index(bytes / 2, [=] __device__(size_t i) { halves[i] = pattern; });
}

uint64_t Bench::GuardedBuffer::hash() const {
    return tally_of(hash_kernel, bytes() / 2, static_cast<const uint16_t *>(data)).sum;
}

void Bench::GuardedBuffer::check_guards() const {
    uint16_t *start = static_cast<uint16_t *>(data);
    uint16_t *before = start - GUARD_BYTES / 2, *after = start + (bytes() + 1) / 2;
    const Count side = tally_of(guard_kernel, GUARD_BYTES / 2, before, after, poison).first;
    if (side > 1) return;
    throw Stop{FAILED, text("wrote %s of %s", side ? "past the end" : "before the start", name)};
}

double Bench::GuardedBuffer::worst_error(double allowed) const {
    const ErrorTally found = tally_of(compare_kernel, count, number, data, expected, allowed);
    double worst, got;
    memcpy(&worst, &found.worst, sizeof worst);
    if (!found.sum) return worst;
    Expected wanted;
    must(cudaMemcpy(&wanted, expected + found.first, sizeof wanted, cudaMemcpyDefault));
    must(cudaMemcpy(&got, static_cast<char *>(data) + found.first * item_bytes, item_bytes,
                    cudaMemcpyDefault));
    throw Stop{FAILED, text("%s[%llu] is %.9g, not %.9g; %llu of %zu wrong, worst error %.2g, "
                            "allowed %.2g",
                            name, found.first, read_number(number, &got, 0), wanted.value,
                            found.sum, count, worst, allowed)};
}

Bench::GuardedBuffer &Bench::add(GuardedBuffer wanted) {
    const size_t bytes = (wanted.bytes() + 1) / 2 * 2 + 2 * GUARD_BYTES;
    char *memory = nullptr;
    must(cudaSetDevice(gpu));
    const cudaError_t error = wanted.place == DEVICE   ? cudaMalloc(&memory, bytes)
                              : wanted.place == PINNED ? cudaMallocHost(&memory, bytes)
                                                       : cudaMallocManaged(&memory, bytes);
    must(cudaSetDevice(0));
    must(error);
    wanted.data = memory + GUARD_BYTES;
    // Repeated, this is a NaN in every width. It differs between buffers, so that copying past the
    // end of one to past the end of another shows.
    wanted.poison = 0xfff0 + buffers.size() % 15;
    fill(memory, bytes, wanted.poison);
    GuardedBuffer &buffer = buffers.emplace_back(wanted);
    if (buffer.role == OUTPUT) must(cudaMalloc(&buffer.expected, buffer.count * sizeof(Expected)));
    return buffer;
}

void Bench::seal() { buffers.back().sealed = buffers.back().hash(); }

Bench::~Bench() {
    for (const GuardedBuffer &buffer : buffers) {
        void *memory = static_cast<char *>(buffer.data) - GUARD_BYTES;
        buffer.place == PINNED ? cudaFreeHost(memory) : cudaFree(memory);
        cudaFree(buffer.expected);
    }
}

void Bench::restore() const {
    for (const GuardedBuffer &buffer : buffers)
        if (buffer.initial)
            must(cudaMemcpyAsync(buffer.data, buffer.initial, buffer.bytes(), cudaMemcpyDefault));
}

static bool checking;
bool being_checked() { return checking; }

Inspection Bench::check(const std::function<void()> &run, double allowed) const {
    for (const GuardedBuffer &buffer : buffers)
        if (buffer.role != INPUT) fill(buffer.data, buffer.bytes(), buffer.poison);
    restore();
    must(cudaDeviceSynchronize());
    {
        struct Checking {
            Checking() { checking = true; }
            ~Checking() { checking = false; }
        } until_it_returns;
        run();
    }
    must(cudaGetLastError());
    must(cudaDeviceSynchronize());

    for (const GuardedBuffer &buffer : buffers) buffer.check_guards();
    Inspection found = {0, 0};
    for (const GuardedBuffer &buffer : buffers)
        if (buffer.role == INPUT && buffer.hash() != buffer.sealed)
            throw Stop{FAILED, "changed an input"};
    for (const GuardedBuffer &buffer : buffers) {
        if (buffer.role != OUTPUT) continue;
        found.error = fmax(found.error, buffer.worst_error(allowed));
        found.bits = 31 * found.bits + buffer.hash();
    }
    return found;
}
