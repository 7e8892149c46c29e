// What all kernels share: launching, the current step, sums in a fixed order, 16-byte accesses.
#pragma once

#include <cuda_bf16.h>

#include "kernels/cuda/common/launch.h"

using bf16 = __nv_bfloat16;

constexpr int WARP = 32, BLOCK = 256;
constexpr unsigned ALL_LANES = 0xffffffffU;

// For __launch_bounds__: `wanted` blocks of BLOCK threads to an SM, or as many as it has room for.
constexpr int blocks_in_sm(int wanted) {
#if __CUDA_ARCH__ == 750
    constexpr int MOST = 1024 / BLOCK;
#elif __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
    constexpr int MOST = 2048 / BLOCK;
#else
    constexpr int MOST = 1536 / BLOCK;
#endif
    return wanted < MOST ? wanted : MOST;
}

struct LaunchShape {
    dim3 blocks;
    int threads = BLOCK, shared_bytes = 0, cluster = 1;
    // Under PDL, blocks start wherever the previous kernel first leaves room, and so crowd onto a
    // few SMs. This asks for enough shared memory that no SM can take more than its share. With
    // seats it does nothing, since their branches run side by side and share the SMs.
    bool spread = false;
};

struct Launch {
    cudaLaunchAttribute attributes[2] = {};
    cudaLaunchConfig_t config;

    // If the runtime refuses an attribute, the launch reports it.
    template <class Kernel>
    Launch(Queue queue, LaunchShape grid, Kernel kernel)
        : config{grid.blocks,  dim3(grid.threads), size_t(grid.shared_bytes),
                 queue.stream, attributes,         0} {
        if (queue.seats.count) config.gridDim.y = queue.seats.count;
        if (queue.card.pdl)
            add(cudaLaunchAttributeProgrammaticStreamSerialization)
                .programmaticStreamSerializationAllowed = 1;
        if (grid.cluster > 1)
            add(cudaLaunchAttributeClusterDimension).clusterDim = {unsigned(grid.cluster), 1, 1};
        if (grid.cluster > 8)
            cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
        if (grid.shared_bytes) // always the most, as other threads may launch other sizes
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 queue.card.shared_bytes);
        if (grid.spread && queue.card.pdl && !queue.seats.count) spread(queue.card, grid, kernel);
    }
    template <class Kernel>
    void spread(const Card &card, const LaunchShape &grid, Kernel kernel) {
        const int share = ceil_div(grid.blocks.x * grid.blocks.z, card.sms);
        config.dynamicSmemBytes = max_int(grid.shared_bytes, card.shared_bytes / (share + 1));
        if (!grid.shared_bytes) // not the most, which would leave no room for static arrays
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 card.shared_bytes / 2);
    }
    cudaLaunchAttributeValue &add(cudaLaunchAttributeID id) {
        attributes[config.numAttrs].id = id;
        return attributes[config.numAttrs++].val;
    }
};

template <class... Params, class... Args>
cudaError_t launch(Queue queue, LaunchShape grid, void (*kernel)(Params...), const Args &...args) {
    const Launch ready(queue, grid, kernel);
    return cudaLaunchKernelEx(&ready.config, kernel, args...);
}

// Enough blocks for a grid-stride loop over `items`, and no more than the card holds at once.
inline int striding_blocks(Queue queue, size_t items) {
    return min_int(ceil_div(items, BLOCK), 8 * queue.card.sms);
}

// Under programmatic dependent launch (PDL), the next kernel in the stream may start once every
// block of this one has called this function or ended.
__device__ inline void pdl_launch_dependents() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Waits until the previous kernel has ended and its writes are visible.
__device__ inline void pdl_wait_only() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Does that, then lets the next kernel start. At least one block of every kernel calls this, so
// only two kernels ever overlap. Code above the call may therefore read anything that the previous
// kernel does not write.
__device__ inline void pdl_wait() {
    pdl_wait_only();
    pdl_launch_dependents();
}

__device__ inline int seat_of(const Seats &seats) {
    return seats.stride ? seats.first + blockIdx.y : 0;
}

// This block's seat's counterpart of an address in seat 0.
template <class T>
__device__ inline T *in_seat(const Seats &seats, T *address) {
    return (T *)((const char *)address + seat_of(seats) * seats.stride);
}

// The same for a kernel that works out its seat's offset once, ahead of its waits.
struct SeatOffset {
    unsigned units; // of 256 bytes, which keeps it to one register

    __device__ explicit SeatOffset(const Seats &seats)
        : units(seat_of(seats) * unsigned(seats.stride / 256)) {}
};
template <class T>
__device__ inline T *in_seat(SeatOffset offset, T *address) {
    return (T *)((const char *)address + size_t(offset.units) * 256);
}

// These are safe before pdl_wait: the cursor, the steps and the rows change only between graphs.
__device__ inline int step_index(const StepRef &ref) {
    return *ref.cursor + ref.ahead + seat_of(ref.seats);
}
__device__ inline Step current_step(const StepRef &ref) { return ref.steps[step_index(ref)]; }

// For a launch that takes all the seats.
__device__ inline int records_in_step(const StepRef &ref) {
    return ref.seats.stride ? ref.seats.count : 1;
}

// Whether this block's seat sits the step out, beside others that do not.
__device__ inline bool seat_is_idle(const StepRef &ref) {
    return ref.seats.stride && current_step(ref).rows == 0;
}

__device__ inline Dropout seat_dropout(const UnitOptions &units, const StepRef &ref) {
    return ref.seats.stride ? in_seat(ref.seats, ref.seat_plan)->dropout : units.dropout;
}

// The seat's target record for a row that source_row gave.
__device__ inline const float *target_record(const Objective &objective, const Batch &batch,
                                             int source) {
    return static_cast<const float *>(batch.data.y) +
           seat_of(batch.step.seats) * batch.data.y_stride +
           size_t(max(source, 0)) * target_stride(&objective);
}

// The data row behind row `row` of the pass, or -1 past the batch's end.
__device__ inline int source_row(const Batch &batch, const Step &step, int row) {
    if (row >= pass_rows(&step, batch.offset, batch.micro_batch)) return -1;
    return step_row(&step, batch.offset + row, batch.data.count);
}

// For a value that is the same in all lanes. The shuffle proves that to the compiler, which can
// then keep it in the warp's uniform registers.
__device__ inline int warp_uniform(int value) { return __shfl_sync(ALL_LANES, value, 0); }

// Hides where `value` came from. Otherwise the compiler hoists all that follows from it out of a
// loop, and those dozens of constants take the registers that the loop needs.
__device__ inline int opaque(int value) {
    asm volatile("" : "+r"(value));
    return value;
}

// Tests `choice == constant`, for a chain of such tests. ptxas would make a jump table of plain
// comparisons, and a small step would then wait for the table's entry to load.
__device__ inline bool is_chosen(int choice, int constant) {
    return opaque(1 << choice) & 1 << constant;
}

__device__ inline uint32_t shared_address(const void *pointer) {
    return __cvta_generic_to_shared(pointer);
}

// The same, for an address that a loop uses. The compiler would otherwise recompute it at each use,
// from a slow special register. The shuffle hides where it came from.
__device__ inline uint32_t uniform_shared_address(const void *pointer) {
    return warp_uniform(shared_address(pointer));
}

__device__ inline uint64_t nanoseconds() {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// Calls add(from[i * stride]) for i from `first` up to `end` by `step`, and may then add zeros. A
// short sum is nearly all latency, so IN_FLIGHT loads start before the first is used.
template <int IN_FLIGHT, class Term, class Add>
__device__ __forceinline__ void add_terms(const Term *from, size_t stride, int first, int end,
                                          int step, Add add) {
    from += first * stride;
#pragma unroll 1
    for (int i = first; i < end;) {
        Term terms[IN_FLIGHT];
#pragma unroll
        for (Term &term : terms) term = i < end ? *from : Term{}, i += step, from += step * stride;
#pragma unroll
        for (const Term &term : terms) add(term);
    }
}

// Reduces over aligned groups of `lanes` lanes. The butterfly gives every lane the same bits.
template <class T, class Combine>
__device__ inline T shuffle_reduce(T value, int lanes, Combine combine) {
    for (int distance = 1; distance < lanes; distance *= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

template <class T>
__device__ inline T warp_sum(T value) {
    return shuffle_reduce(value, WARP, [](T a, T b) { return a + b; });
}

// Every thread of a block of BLOCK threads gets the sum.
template <class T>
__device__ inline T block_sum(T value) {
    __shared__ T of_warp[BLOCK / WARP];
    value = warp_sum(value);
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    T sum = 0;
    for (T part : of_warp) sum += part;
    __syncthreads();
    return sum;
}

__device__ inline double add_square(double sum, float value) {
    return fma(double(value), double(value), sum);
}

__device__ inline double add_squares(double sum, float4 v) {
    return add_square(add_square(add_square(add_square(sum, v.x), v.y), v.z), v.w);
}

__device__ inline float4 operator+(float4 a, float4 b) {
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

__device__ inline uint32_t pack_bf16(float low, float high) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t &>(pair);
}

// Eight neighbouring values of either precision, worked on as floats.
struct Eight {
    float at[8];
};

__device__ inline Eight load_eight(const float *from) {
    const float4 a = reinterpret_cast<const float4 *>(from)[0];
    const float4 b = reinterpret_cast<const float4 *>(from)[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

__device__ inline Eight load_eight(const bf16 *from) {
    const uint4 packed = *reinterpret_cast<const uint4 *>(from);
    const uint32_t pairs[4] = {packed.x, packed.y, packed.z, packed.w};
    Eight values;
    for (int i = 0; i < 4; i++) {
        values.at[2 * i] = __uint_as_float(pairs[i] << 16);
        values.at[2 * i + 1] = __uint_as_float(pairs[i] & 0xffff0000U);
    }
    return values;
}

__device__ inline void store_eight(float *to, const Eight &v) {
    reinterpret_cast<float4 *>(to)[0] = {v.at[0], v.at[1], v.at[2], v.at[3]};
    reinterpret_cast<float4 *>(to)[1] = {v.at[4], v.at[5], v.at[6], v.at[7]};
}

__device__ inline void store_eight(bf16 *to, const Eight &v) {
    *reinterpret_cast<uint4 *>(to) = {pack_bf16(v.at[0], v.at[1]), pack_bf16(v.at[2], v.at[3]),
                                      pack_bf16(v.at[4], v.at[5]), pack_bf16(v.at[6], v.at[7])};
}

// Unsigned, which spares the kernels ceil_div's 64-bit arithmetic.
__device__ inline unsigned tiles_across(unsigned width) { return (width + TILE - 1) / TILE; }

// The address of eight neighbouring values; `column` is a multiple of 8.
template <class T>
__device__ inline T *eight_at(const DeviceMatrix &matrix, int row, int column) {
    T *data = static_cast<T *>(matrix.data);
    if (matrix.format != FORMAT_BF16_TILES) return data + size_t(row) * matrix.width + column;
    const size_t tile_row = size_t(row / TILE) * tiles_across(matrix.width) * TILE * TILE;
    return data + tile_row + size_t(column) * TILE + row % TILE * 8;
}
