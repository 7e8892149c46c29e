// One problem of one size: its buffers, what they must hold after a run, and the work it takes.
#pragma once

#include <cuda_fp16.h>

#include <functional>
#include <string>
#include <vector>

#include "dev/harness/results.h"
#include "kernels/cuda/common/device.cuh"

// Thrown to end a variant's turn. The harness reports it and goes on to the next.
struct Stop {
    Grade outcome;
    std::string why;
};

inline void must(cudaError_t error) {
    if (error != cudaSuccess) throw Stop{FAILED, cudaGetErrorString(error)};
}

inline void must(Status status) {
    if (status != STATUS_OK) throw Stop{FAILED, error_message()};
}

// For a variant that cannot run on this machine or this shape.
[[noreturn]] inline void decline(const std::string &why) { throw Stop{SKIPPED, why}; }

// The true value of an output element, and the size against which a miss is measured.
struct Expected {
    double value, scale = 1;
};

// The same numbers on the host and on the device.
struct Uniform {
    uint32_t seed;
    float low = -1, high = 1;

    __host__ __device__ float operator()(size_t i) const {
        return fmaf(high - low, random_unit(random_mix(seed), uint32_t(i)), low);
    }
};

template <class Function>
__global__ void for_each_kernel(size_t count, Function function) {
    const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < count) function(i);
}

// Queues a thread for each index.
template <class Function>
void for_each_index(size_t count, Function function, int block = BLOCK) {
    if (count) for_each_kernel<<<ceil_div(count, block), block>>>(count, function);
}

template <class T, class Value>
struct Assign {
    T *to;
    Value value;
    __device__ void operator()(size_t i) const { to[i] = T(value(i)); }
};

enum class ElementType { FP64, FP32, FP16, BF16, INT32 };
constexpr ElementType number_of(const double *) { return ElementType::FP64; }
constexpr ElementType number_of(const float *) { return ElementType::FP32; }
constexpr ElementType number_of(const __half *) { return ElementType::FP16; }
constexpr ElementType number_of(const bf16 *) { return ElementType::BF16; }
constexpr ElementType number_of(const int32_t *) { return ElementType::INT32; }

// The miss that rounding to the output's type does not explain, in scales. NaN gives infinity.
__host__ __device__ inline double error_of(ElementType number, double got, Expected expected) {
    const int digits[] = {53, 24, 11, 8}, least_exponent[] = {-1022, -126, -14, -126};
    if (!isfinite(got)) return INFINITY;
    double miss = fabs(got - expected.value);
    if (number != ElementType::INT32)
        miss -= ldexp(1.0, max(ilogb(got), least_exponent[int(number)]) - digits[int(number)]);
    if (miss <= 0) return 0;
    const double error = miss / expected.scale;
    return error >= 0 ? error : INFINITY;
}

struct Inspection {
    double error;  // the worst of all outputs
    uint64_t bits; // a hash of all outputs
};

// Every buffer lies between guard bytes, and is freed with the bench.
class Bench {
  public:
    enum MemorySpace { DEVICE, PINNED, MANAGED };

    std::string shape, note;
    double bytes = 0, operations = 0; // the least that one step must move and compute
    int steps = 1;                    // in one run; times are for one step
    int gpu = 0;          // holds the buffers made from now on; GPU 0 must be able to address it
    double tolerance = 0; // the largest error_of that passes

    // Element i is value(i), worked out on the device. A variant fails if it changes an input.
    template <class T, class Value>
    const T *input(size_t count, Value value, MemorySpace place = DEVICE) {
        T *data = static_cast<T *>(add({INPUT, "an input", count, sizeof(T), place}).data);
        for_each_index(count, Assign<T, Value>{data, value});
        seal();
        return data;
    }

    template <class T>
    const T *upload(const T *host, size_t count) {
        void *data = add({INPUT, "an input", count, sizeof(T)}).data;
        must(cudaMemcpy(data, host, count * sizeof(T), cudaMemcpyHostToDevice));
        seal();
        return static_cast<T *>(data);
    }

    // Starts as NaN and must end as expected(i), which the device works out once, now.
    template <class T, class Reference>
    T *output(const char *name, size_t count, Reference expected, MemorySpace place = DEVICE) {
        GuardedBuffer &buffer = add({OUTPUT, name, count, sizeof(T), place});
        buffer.number = number_of(static_cast<T *>(buffer.data));
        for_each_index(count, Assign<Expected, Reference>{buffer.expected, expected});
        return static_cast<T *>(buffer.data);
    }

    // An output that starts as a copy of `initial`.
    template <class T, class Reference>
    T *in_place(const char *name, const T *initial, size_t count, Reference expected) {
        T *data = output<T>(name, count, expected);
        buffers.back().initial = initial;
        return data;
    }

    // Starts as NaN and may end as anything.
    template <class T>
    T *scratch(size_t count, MemorySpace place = DEVICE) {
        return static_cast<T *>(add({SCRATCH, "scratch", count, sizeof(T), place}).data);
    }

    // The rest is for the harness.
    void restore() const;
    // Poisons the outputs, calls `run`, and throws a Stop unless all is as it must be.
    Inspection check(const std::function<void()> &run, double allowed) const;

    Bench() = default;
    Bench(const Bench &) = delete;
    ~Bench();

  private:
    enum BufferRole { INPUT, OUTPUT, SCRATCH };
    struct GuardedBuffer {
        BufferRole role;
        const char *name;
        size_t count, item_bytes;
        MemorySpace place = DEVICE;
        void *data = nullptr;
        uint16_t poison = 0;
        uint64_t sealed = 0; // an input's hash
        ElementType number = {};
        const void *initial = nullptr;
        Expected *expected = nullptr;

        size_t bytes() const { return count * item_bytes; }
        uint64_t hash() const;
        void check_guards() const;
        double worst_error(double allowed) const;
    };
    std::vector<GuardedBuffer> buffers;

    GuardedBuffer &add(GuardedBuffer);
    void seal();
};

// True while a run is being checked rather than timed. It lets a variant that keeps its result in
// a form of its own hand it over without paying for that.
bool being_checked();
