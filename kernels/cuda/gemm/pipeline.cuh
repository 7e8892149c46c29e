// What the GEMM's producer and consumers share: the pipeline's stages, and a block's work tiles.
#pragma once

#include "kernels/cuda/fused/load.cuh"
#include "kernels/cuda/fused/multiply.cuh"
#include "kernels/cuda/gemm/gemm.h"

template <BlockShape BLOCK_SHAPE, bool MAY_GATHER>
struct GemmConfig {
    static constexpr BlockShape SHAPE = BLOCK_SHAPE;
    static constexpr bool GATHERS = MAY_GATHER;
    static constexpr int DOWN = BLOCK_DOWN(SHAPE), ACROSS = BLOCK_ACROSS(SHAPE);
    static constexpr int CLUSTER = BLOCK_CLUSTER(SHAPE);
    static constexpr bool SMALL = SHAPE == BLOCK_SMALL, MULTICAST = CLUSTER > 1;
    static constexpr int BLOCKS_PER_SM = BLOCKS_IN_SM(SHAPE, HAS_WGMMA);
    // Large blocks' consumers need the producer's registers, and setmaxnreg moves registers only
    // between whole warpgroups.
    static constexpr int PRODUCER_WARPS = !HAS_TMA ? 3 : MULTICAST ? 4 : 2;
    static constexpr int THREADS = DOWN * WARPGROUP + PRODUCER_WARPS * WARP;
    static constexpr int STAGE_BYTES = (DOWN + ACROSS) * TILE_BYTES;
    static constexpr int STAGES = BLOCK_STAGES(SHAPE, HAS_WGMMA);
    static_assert(MULTICAST || PRODUCER_WARPS <= STAGES, "or a warp could miss a whole phase");
    // After the stages comes a block of ones, for the bias gradient. It takes 128 bytes, but
    // compute-sanitizer sees wgmma read twice that.
    static constexpr int ONES_AT = STAGES * STAGE_BYTES, BARRIERS_AT = ONES_AT + 256;
    static constexpr int BYTES = BARRIERS_AT + 2 * STAGES * 8;
    static_assert((BYTES + 1024) * BLOCKS_PER_SM <= (HAS_WGMMA ? 228 : 100) * 1024);
};

// A position in the pipeline's ring of stages. `phase` counts the times around it.
template <class Config>
struct PipelineState {
    uint32_t base;
    int stage = 0, phase = 0;

    __device__ uint32_t a(int tile) const {
        return base + stage * Config::STAGE_BYTES + tile * TILE_BYTES;
    }
    __device__ uint32_t b(int tile) const { return a(Config::DOWN + tile); }
    __device__ Mbarrier full() const { return {base + Config::BARRIERS_AT + stage * 16}; }
    __device__ Mbarrier empty() const { return {full().address + 8}; }
    __device__ void advance() {
        if (++stage == Config::STAGES) stage = 0, phase++;
    }
};

// One block's share of one split of a work tile. `down`, `across` and the range of k count tiles.
template <class Config, GemmOp OP>
struct WorkTile {
    static constexpr bool REDUCES_SPLITS = GEMM_REDUCES_SPLITS(OP) && Config::SMALL;
    static constexpr bool SPLITS = REDUCES_SPLITS || GEMM_LEAVES_SPLITS(OP);
    const int split, number; // of the problem
    const GemmProblem &problem;
    int down, across, first_k, end_k, block_index;

    static __device__ int find_problem(const GemmArgs &p, int work) {
        int i = 0;
#pragma unroll
        for (int next = 1; OP == GEMM_GRADIENT && next < MAX_GEMM_PROBLEMS; next++)
            i += next < p.count && work >= p.problem[next].first_work_tile;
        return i;
    }
    __device__ WorkTile(const GemmArgs &p, int index)
        : split(SPLITS ? divide(index, p.by_work_tiles) : 0),
          number(find_problem(p, index - split * p.work_tiles)), problem(p.problem[number]) {
        index -= split * p.work_tiles;
        // Successive kernels go through the rows in opposite directions, so that each starts on
        // what the last one left in L2.
        const bool upwards = OP != GEMM_GRADIENT && (p.layer + (OP == GEMM_BACKWARD)) % 2 == 0;
        const int work = upwards ? p.work_tiles - 1 - index : index;
        const int own = work - problem.first_work_tile, row = divide(own, p.by_across[number]);
        const int rank = blockIdx.x % Config::CLUSTER, depth = tiles_across(problem.depth);
        down = (row * Config::CLUSTER + rank) * Config::DOWN;
        across = (own - row * problem.work_tiles_across) * Config::ACROSS;
        first_k = SPLITS ? divide(depth * split, p.by_splits) : 0;
        end_k = SPLITS ? divide(depth * (split + 1), p.by_splits) : depth;
        block_index = work * Config::CLUSTER + rank;
    }
    static __device__ bool keeps_weights(const GemmArgs &p) {
        return OP <= GEMM_BACKWARD && !Config::MULTICAST && p.keeps_weights;
    }
    // One more stage brings a round trip the weights for its way back.
    __device__ int end_of_loads() const { return end_k + (OP == GEMM_ROUND_TRIP); }
    __device__ bool gathers() const {
        return Config::GATHERS && (OP != GEMM_GRADIENT || problem.gathers);
    }
    template <Major MAJOR>
    __device__ SharedOperand<MAJOR> inputs(uint32_t cell) const {
        return gathers() ? swizzled<MAJOR>(cell) : chunked<MAJOR>(cell);
    }
    __device__ void await_operands() const {
        OP == GEMM_GRADIENT &&problem.independent ? pdl_launch_dependents() : pdl_wait();
    }
};
