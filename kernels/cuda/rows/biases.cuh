// Biases join a layer's GEMM as 16 more values of K, which costs a row consumer less than loading
// them into its accumulator. Each is split into two bf16 terms, and so keeps 16 bits. In shared
// memory, a cell has the high terms of eight units, and the next cell has their low terms.
#pragma once

#include "kernels/cuda/fused/fragment.cuh"
#include "kernels/cuda/rows/rows.h"

// Where a bias's high term is. Its low term is a CELL further on.
__device__ inline uint32_t bias_byte(const RowsNet &net, int l, int unit) {
    return (net.biases + (l * net.width + unit) / 8 * 2) * CELL + unit % 8 * 2;
}

struct FourBiases {
    uint2 high, low;

    __device__ FourBiases(float4 biases) {
        split(biases.x, biases.y, high.x, low.x), split(biases.z, biases.w, high.y, low.y);
    }
    static __device__ void split(float first, float second, uint32_t &high, uint32_t &low) {
        high = pack_bf16(first, second);
        low = pack_bf16(first - __uint_as_float(high << 16),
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
        mma<false>(sum, ones, SharedOperand<MN_MAJOR>{cell, 0, 2, 0, false}, 0);
    }
};
