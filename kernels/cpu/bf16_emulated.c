/* AVX512-BF16's arithmetic in plain C, bit for bit, so that any processor can test bf16 training.
 */
#include "kernels/cpu/bf16.h"

#define TARGET
#include "kernels/cpu/bf16.inc"

/* Into the high half. A denormal becomes zero, and a NaN stays one. */
INLINE uint32_t round_bits(uint32_t bits) {
    const uint32_t size = bits & 0x7fffffff;
    const uint32_t nearest = size < 0x800000 ? bits - size : bits + 0x7fff + (bits >> 16 & 1);
    return (size > 0x7f800000 ? bits | 0x400000 : nearest) & 0xffff0000;
}

INLINE void round_pairs(Words *pairs, const Floats *low, const Floats *high) {
    const Words lows = (Words)*low, highs = (Words)*high;
    for (int i = 0; i < PAD; i++) (*pairs)[i] = round_bits(lows[i]) >> 16 | round_bits(highs[i]);
}

INLINE void interleave(Words to[2], const Words *a, const Words *b) {
    for (int i = 0; i < 2 * PAD; i++) to[i / PAD][i % PAD] = (i % 2 ? *b : *a)[i / 2];
}

/* A product of two bf16 is exact in fp32, so this rounds as a fused multiply-add does. */
INLINE void add_pair_products(Floats *sums, uint32_t a, const Words *b) {
    const union {
        uint32_t bits;
        float value;
    } high = {a & 0xffff0000}, low = {a << 16};
    *sums += high.value * (Floats)(*b & 0xffff0000);
    *sums += low.value * (Floats)(*b << 16);
}

const Bf16Kernels emulated_bf16_kernels = {"emulated bf16", multiply_by_vectors, round_block,
                                           scale_block};
