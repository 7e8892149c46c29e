// The element-wise work of the fused kernels: bias, activation, dropout and loss. It is done on
// accumulator fragments, in the registers where the tensor cores left them.
#pragma once

#include <type_traits>

#include "kernels/cuda/common/activation.cuh"
#include "kernels/cuda/common/loss.cuh"
#include "kernels/cuda/fused/bf16x2.cuh"
#include "kernels/cuda/fused/multiply.cuh"

constexpr int GROUPS = TILE / 16; // how many groups of 16 columns a tile has

__device__ inline Bf16Fragment pack_fragment(const float *sum) {
    return {{pack_bf16(sum[0], sum[1]), pack_bf16(sum[2], sum[3]), pack_bf16(sum[4], sum[5]),
             pack_bf16(sum[6], sum[7])}};
}

__device__ inline Bf16Fragment operator*(Bf16Fragment a, const Bf16Fragment &b) {
#pragma unroll
    for (int i = 0; i < 4; i++) a.at[i] = multiply_bf16x2(a.at[i], b.at[i]);
    return a;
}

template <int COUNT>
__device__ inline void start_at_zero(float (&sum)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) sum[i] = 0;
}

// Starting at the bias spares adding it. Columns from `width` on start at zero.
template <int COUNT>
__device__ inline void start_at_bias(float (&sum)[COUNT], const float *bias, int width) {
    const float2 *pairs = reinterpret_cast<const float2 *>(bias + fragment_column());
#pragma unroll
    for (int j = 0; j < COUNT / 4; j++) {
        const float2 pair = j / 2 * 16 < width ? pairs[4 * j] : float2{0, 0};
        sum[4 * j] = sum[4 * j + 2] = pair.x;
        sum[4 * j + 1] = sum[4 * j + 3] = pair.y;
    }
}

// Subtracts the first `width` of `values` from one of this thread's two rows.
template <int COUNT>
__device__ inline void subtract_row(float (&sum)[COUNT], int half, const float *values, int width) {
    const float2 *pairs = reinterpret_cast<const float2 *>(values + fragment_column());
#pragma unroll
    for (int j = 0; j < COUNT / 4; j++) {
        const float2 pair = j / 2 * 16 < width ? pairs[4 * j] : float2{0, 0};
        sum[4 * j + 2 * half] -= pair.x, sum[4 * j + 2 * half + 1] -= pair.y;
    }
}

// Two of a kernel's arguments. For the usual step they are copies, in which the compiler sees
// constants and so drops the code for seats and weights.
template <bool USUAL>
struct KnownArgs {
    const Batch &batch;
    const Objective &objective;
};
template <>
struct KnownArgs<true> {
    Batch batch;
    Objective objective;

    __device__ KnownArgs(const Batch &given, const Objective &wanted)
        : batch(given), objective(wanted) {
        batch.step.seats = {}, objective.weighted = false;
    }
};

// Calls work(kind), where `kind` has the activation and dropout as compile-time constants. That
// keeps branches out of the arithmetic.
template <class Fast, bool HAS_DROPOUT>
struct UnitKind {
    static __device__ __forceinline__ Activated unit(GateCurve curve, Dropout dropout,
                                                     uint32_t row_key, int unit, float sum) {
        if (!HAS_DROPOUT) return Fast::of(curve, sum);
        dropout.gain *= Fast::PLAIN_FACTOR;
        return Fast::of(curve, sum, dropout_factor(dropout, row_key, unit));
    }
};
template <class Fast, bool MAY_DROP = true, class Work>
__device__ __forceinline__ void with_dropout(const UnitOptions &units, Work work) {
    MAY_DROP &&units.dropout.threshold ? work(UnitKind<Fast, MAY_DROP>{})
                                       : work(UnitKind<Fast, false>{});
}
template <class Work>
__device__ __forceinline__ void with_kind(const UnitOptions &units, Work work) {
    with_activation(units.activation,
                    [&](auto fast) { with_dropout<decltype(fast)>(units, work); });
}

// Activation and dropout for one layer's accumulator, which starts at row `position` of the batch
// and at `first_unit`. The keys count units from this thread's first, so that each is a constant.
template <class Kind>
struct Activator {
    GateCurve curve;
    Dropout dropout;
    uint32_t row_key[2];

    __device__ Activator(Kind, Activation activation, Dropout dropout, uint32_t key, int layer,
                         int position, int first_unit = 0)
        : curve(gate_curve(activation)), dropout(dropout) {
#pragma unroll
        for (int half = 0; half < 2; half++)
            row_key[half] =
                dropout_key_from(dropout_row_key(key, layer, position + fragment_row() + 8 * half),
                                 first_unit + fragment_column());
    }

    // Turns the group of sums at the accumulator's `column` into values. Returns their slopes.
    __device__ __forceinline__ Bf16Fragment operator()(float *sum, int column) const {
        float slope[8];
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const Activated unit =
                Kind::unit(curve, dropout, row_key[i / 2 % 2], column + i / 4 * 8 + i % 2, sum[i]);
            sum[i] = unit.value, slope[i] = unit.slope;
        }
        return pack_fragment(slope);
    }
};

// A column of a result, and the index of its value in this thread's accumulator. Comparisons go by
// the constant offset, or the compiler would keep every column's number in a register.
struct FragmentColumn {
    int first, offset, index;

    __device__ operator int() const { return first + offset; }
    __device__ bool operator<(int end) const { return offset < end - first; }
    __device__ bool operator==(int column) const { return offset == column - first; }
};

// For a loss that needs the target itself, whose negative is laid out like the accumulator.
struct FragmentTarget : Target {
    const float *negated;

    __device__ float value(Loss, FragmentColumn at, int) const { return -negated[at.index]; }
};

// One of this thread's two rows, with the interface of common/loss.cuh. Four lanes share a row.
template <int COUNT, int HALF>
struct FragmentRow : RowInWarp<4> {
    float *sum;
    int first_column;

    template <class Visit>
    __device__ void each(Visit visit) const {
        // A shuffle that moves nothing keeps ptxas from saving one pass's comparisons for the next.
        // A long row has no registers for them.
        const int first =
            COUNT > TILE / 2 ? __shfl_sync(ALL_LANES, first_column, threadIdx.x) : first_column;
#pragma unroll
        for (int i = 0; i < COUNT / 2; i++) {
            const int index = i / 2 * 4 + 2 * HALF + i % 2;
            visit(FragmentColumn{first, i / 2 * 8 + i % 2, index}, sum[index]);
        }
    }
    template <class Visit>
    __device__ void replace(Visit visit) const {
        each([&](FragmentColumn column, float &output) { output = visit(column, output); });
    }
};

template <int COUNT, int BY>
__device__ __forceinline__ void rotate_left(float *values) {
    float rotated[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++) rotated[i] = values[(i + BY) % COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++) values[i] = rotated[i];
}

// Turns the first COUNT values of `sum` into deltas, and adds their share of the loss to `part`.
// With USUAL, the loss must be one of the usual two.
template <int COUNT, bool USUAL, class AnyTarget>
__device__ __forceinline__ void
fragment_loss(LossPart &part, float *sum, const Objective &objective, const AnyTarget (&target)[2],
              int batch_rows, int first_column = 0) {
    const auto take_whole = [&](auto take) {
        const int column = opaque(first_column + fragment_column());
        take(part, FragmentRow<COUNT, 0>{{}, sum, column}, target[0]);
        take(part, FragmentRow<COUNT, 1>{{}, sum, column}, target[1]);
    };
    constexpr int GROUP = PAD / 2;
    if constexpr (USUAL || COUNT == GROUP || std::is_same_v<AnyTarget, FragmentTarget>) {
        with_loss<USUAL ? USUAL_LOSSES : ANY_LOSS>(objective, batch_rows, take_whole);
    } else if (is_usual_loss(objective.loss)) {
        with_loss<USUAL_LOSSES>(objective, batch_rows, take_whole);
    } else {
        // With many branches that each take a whole tile, ptxas serializes every wgmma in the
        // rows kernel. So these loop over groups, rotated to the front as registers cannot be
        // indexed.
#pragma unroll 1
        for (int first = 0; first < COUNT; first += GROUP) {
            with_loss<OTHER_LOSSES>(objective, batch_rows, [&](auto take) {
                const int column = opaque(first_column + 2 * first + fragment_column());
                take(part, FragmentRow<GROUP, 0>{{}, sum, column}, target[0]);
                take(part, FragmentRow<GROUP, 1>{{}, sum, column}, target[1]);
            });
            rotate_left<COUNT, GROUP>(sum);
        }
    }
}

// Only validation has hits. Training does not wait for their sum.
__device__ inline LossPart warp_total(LossPart part, bool training) {
    return {warp_sum(part.loss), training ? 0 : warp_sum(part.hits)};
}

constexpr int CHUNK_BYTES = TILE * 16;

// Stores a fragment to a matrix in FORMAT_BF16_TILES. Each store instruction of a warp writes one
// whole 8 x 8 block, so the values need not pass through shared memory.
__device__ inline void store_fragment(char *tiles, int column, const Bf16Fragment &pairs,
                                      int row = fragment_row()) {
    char *to = tiles + column / 8 * CHUNK_BYTES + row * 16 + fragment_column() * 2;
#pragma unroll
    for (int i = 0; i < 4; i++)
        *reinterpret_cast<uint32_t *>(to + i / 2 * CHUNK_BYTES + i % 2 * 128) = pairs.at[i];
}

// A place for a fragment in one piece, which is quicker where only a thread of the same number
// reads it. It lies within the bytes that store_fragment would give this warp.
__device__ inline Bf16Fragment *whole_fragment(char *tiles, int column) {
    const int warp = threadIdx.x % WARPGROUP / WARP, lane = threadIdx.x % WARP;
    return reinterpret_cast<Bf16Fragment *>(tiles + (column / 8 + lane / 16) * CHUNK_BYTES) +
           warp * 16 + lane % 16;
}

// Writes the first `rows` x `columns` of an accumulator to a row-major fp32 matrix. With SQUARES
// it returns this thread's sum of their squares.
template <bool SQUARES, int COUNT>
__device__ inline double store_floats(float *to, int stride, int rows, int columns,
                                      const float (&sum)[COUNT]) {
    if (fragment_row() >= rows) return 0;
    to += size_t(fragment_row()) * stride + fragment_column();
    double squares[2] = {};
#pragma unroll
    for (int j = 0; j < COUNT / 4; j++) {
        if (j / 2 * 16 >= columns) break;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float2 pair = {sum[4 * j + 2 * half], sum[4 * j + 2 * half + 1]};
            *reinterpret_cast<float2 *>(to + half * 8 * stride + 8 * j) = pair;
            if (SQUARES) squares[half] = add_square(add_square(squares[half], pair.x), pair.y);
        }
    }
    return squares[0] + squares[1];
}

constexpr uint32_t BF16_ONES = 0x3f803f80;
