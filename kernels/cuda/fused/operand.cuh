// The layouts in which the tensor cores read a matrix from shared memory.
#pragma once

#include "kernels/cuda/sm80/mma.cuh"

// wgmma addresses a block's shared memory in units of 16 bytes, which we call cells.
__device__ inline uint32_t cell_of(uint32_t address) { return (address & 0x3ffff) / 16; }

// A matrix in shared memory. `leading` and `outer` are the two strides of PTX's matrix descriptor,
// and `next` is the stride to the next 16 values of K. All count cells.
template <Major MAJOR>
struct SharedOperand {
    uint32_t cell, leading, outer, next;
    bool swizzled;

    __device__ uint64_t descriptor(int k) const {
        return uint64_t(outer | uint32_t(swizzled) << 30) << 32 |
               (cell + (leading << 16) + k * next);
    }
};

// An operand stored as [chunks of 8 columns][rows][8 columns]. An 8 x 8 block, which PTX calls a
// core matrix, is then 128 contiguous bytes. That is both what the tensor cores fetch and what a
// warp holds of an accumulator.
template <Major MAJOR>
__device__ inline SharedOperand<MAJOR> chunked(uint32_t cell, uint32_t rows = TILE) {
    if (MAJOR == K_MAJOR) return {cell, rows, 8, 2 * rows, false};
    return {cell, 8, rows, 16, false};
}

// An operand stored as TMA leaves TILE x TILE tiles under its 128-byte swizzle.
template <Major MAJOR>
__device__ inline SharedOperand<MAJOR> swizzled(uint32_t cell) {
    if (MAJOR == K_MAJOR) return {cell, 1, 64, 2, true};
    return {cell, TILE_BYTES / 16, 64, 128, true};
}

// One 8 x 8 block, repeated along K.
__device__ inline SharedOperand<K_MAJOR> repeated_block(uint32_t cell) {
    return {cell, 0, 0, 0, false};
}
