// Biases join a layer's GEMM as 16 more values of K, which costs a row consumer less than loading
// them into its accumulator. Each is split into two bf16 terms, and so keeps 16 bits. In shared
// memory, a cell has the high terms of eight units, and the next cell has their low terms.
#pragma once

#include "kernels/cuda/fused/fragment.cuh"
#include "kernels/cuda/rows/rows.h"

// Counts from the net's first bias. `index` is layer x width + unit.
__device__ inline uint32_t bias_cell(unsigned index) { return index / 8 * 2; }

// Where a bias's high term is. Its low term is a CELL further on.
__device__ inline uint32_t bias_byte(const RowsNet &net, int l, int unit) {
    return (net.biases + bias_cell(l * net.width + unit)) * CELL + unit % 8 * 2;
}

struct FourBiases {
    uint2 high, low;

    __device__ FourBiases(float4 biases) {
        split(biases.x, biases.y, high.x, low.x), split(biases.z, biases.w, high.y, low.y);
    }
    // Rounding toward zero keeps the largest floats finite. Some models mask a class with one.
    static __device__ void split(float first, float second, uint32_t &high, uint32_t &low) {
        const auto truncate = [](float a, float b) {
            return __byte_perm(__float_as_uint(a), __float_as_uint(b), 0x7632);
        };
        high = truncate(first, second);
        low = truncate(first - __uint_as_float(high << 16),
                       second - __uint_as_float(high & 0xffff0000));
    }
};

// Sets an accumulator to biases. The A operand has ones in its first two columns, which pick the
// two terms. Its zeros meet the six cells that follow, which hold other biases or a selector.
struct BiasProduct {
    Bf16Fragment ones;

    __device__ BiasProduct() {
        const uint32_t pair = fragment_column() == 0 ? BF16_ONES : 0;
        ones = {{pair, pair, 0, 0}};
        fence_operand(ones);
    }
    // Goes inside an mma_group. `cell` has the first unit's high term.
    template <int COUNT>
    __device__ void operator()(float (&sum)[COUNT], uint32_t cell) const {
        // Ends the life of the old values. Otherwise ptxas may serialize the wgmmas to keep them.
#pragma unroll
        for (float &value : sum) asm volatile("" : "=f"(value));
        // The next eight units are two cells on, and the second half of K repeats the first.
        mma<false>(sum, ones, SharedOperand<MN_MAJOR>{cell, 0, 2, 0, false}, 0);
    }
};
