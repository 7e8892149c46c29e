// What a product's copier and multipliers share: the ring of stages, and a block's tasks.
#pragma once

#include "kernels/cuda/hopper/async.cuh"
#include "kernels/cuda/hopper/product.h"
#include "kernels/cuda/hopper/wgmma.cuh"

template <BlockShape SHAPE, bool MAY_GATHER>
struct Layout {
    static constexpr bool GATHERS = MAY_GATHER;
    static constexpr int DOWN = BLOCK_DOWN(SHAPE), ACROSS = BLOCK_ACROSS(SHAPE);
    static constexpr int CLUSTER = BLOCK_CLUSTER(SHAPE);
    static constexpr bool SMALL = SHAPE == BLOCK_SMALL, PAIRED = CLUSTER > 1;
    // Two smaller blocks share an SM, so that one's epilogue runs beside the other's product.
    static constexpr int BLOCKS_PER_SM = PAIRED ? 1 : 2;
    // Registers move between whole warpgroups, and large blocks need those of the copier.
    static constexpr int COPYING_WARPS = PAIRED ? 4 : GATHERS ? 2 : 1;
    static constexpr int THREADS = DOWN * WARPGROUP + COPYING_WARPS * WARP;
    static constexpr int STAGE_BYTES = (DOWN + ACROSS) * TILE_BYTES;
    static constexpr int STAGES = 224 * 1024 / BLOCKS_PER_SM / STAGE_BYTES;
    // The ones take 128 bytes, but compute-sanitizer reckons twice that.
    static constexpr int ONES_AT = STAGES * STAGE_BYTES, BARRIERS_AT = ONES_AT + 256;
    static constexpr int BYTES = BARRIERS_AT + 2 * STAGES * 8;
    static_assert((BYTES + 1024) * BLOCKS_PER_SM <= 228 * 1024);
};

// A place in the ring of stages.
template <class L>
struct Ring {
    uint32_t base;
    int stage = 0, lap = 0;

    __device__ uint32_t a(int tile) const {
        return base + stage * L::STAGE_BYTES + tile * TILE_BYTES;
    }
    __device__ uint32_t b(int tile) const { return a(L::DOWN + tile); }
    __device__ Barrier filled() const { return {base + L::BARRIERS_AT + stage * 16}; }
    __device__ Barrier emptied() const { return {filled().address + 8}; }
    __device__ void advance() {
        if (++stage == L::STAGES) stage = 0, lap++;
    }
};

// One block's share of one split, in tiles.
template <class L, Job JOB>
struct Task {
    static constexpr bool JOINS = JOB_JOINS(JOB) && L::SMALL;
    static constexpr bool SPLITS = JOINS || !JOB_JOINS(JOB);
    const Product &product;
    int split, down, across, first_k, end_k, block_index;

    static __device__ const Product &find(const Products &p, int task) {
        int i = 0;
        while (JOB == JOB_GRADIENT && i + 1 < p.count && task >= p.product[i + 1].first_task) i++;
        return p.product[i];
    }
    __device__ Task(const Products &p, int index)
        : product(find(p, JOB == JOB_GRADIENT ? index % p.tasks : index)) {
        split = SPLITS ? index / p.tasks : 0;
        index -= split * p.tasks;
        // Kernels take turns going down and up the rows, so each starts on what is still in L2.
        const bool upwards = JOB != JOB_GRADIENT && (p.layer + (JOB == JOB_BACKWARD)) % 2 == 0;
        const int task = upwards ? p.tasks - 1 - index : index;
        const int own = task - product.first_task;
        const int rank = blockIdx.x % L::CLUSTER, depth = ceil_div(product.depth, TILE);
        down = (own / product.tasks_across * L::CLUSTER + rank) * L::DOWN;
        across = own % product.tasks_across * L::ACROSS;
        first_k = SPLITS ? depth * split / p.splits : 0;
        end_k = SPLITS ? depth * (split + 1) / p.splits : depth;
        block_index = task * L::CLUSTER + rank;
    }
    // Whether all of a block's tasks take the same weights, and these fit in the ring. They then
    // stay where the first task had them. Otherwise all SMs would queue for the same few lines of
    // L2.
    static __device__ bool keeps_weights(const Products &p) {
        return JOB != JOB_GRADIENT && !L::PAIRED && p.splits == 1 &&
               p.product[0].depth <= L::STAGES * TILE && gridDim.x % p.product[0].tasks_across == 0;
    }
    __device__ bool gathers() const {
        return L::GATHERS && (JOB != JOB_GRADIENT || product.gathers);
    }
    template <Reading READING>
    __device__ Operand<READING> inputs(uint32_t place) const {
        return gathers() ? swizzled<READING>(place) : chunked<READING>(place);
    }
    __device__ void await_operands() const {
        JOB == JOB_GRADIENT &&product.settled ? release_next_kernel() : follow_previous_kernel();
    }
};
