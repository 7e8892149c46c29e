// The GEMM kernel, which gemm.h draws.
#include "kernels/cuda/gemm/consumer.cuh"
#include "kernels/cuda/gemm/producer.cuh"

template <class Config, GemmOp OP, bool USUAL = true, bool ROOM = false>
static __global__ void __launch_bounds__(Config::THREADS, Config::BLOCKS_PER_SM)
    gemm_kernel(const __grid_constant__ GemmArgs p, const __grid_constant__ WeightsMap weights) {
    extern __shared__ __align__(1024) char shared[];
    PipelineState<Config> pipe = {uniform_shared_address(shared)};
    // One thread is quicker than several, which would take turns with a fence each.
    if (warp_uniform(threadIdx.x / WARP) == 1 && elect_one()) {
#pragma unroll
        for (int stage = 0; stage < Config::STAGES; stage++) {
            const PipelineState<Config> own = {pipe.base, stage};
            own.full().init(HAS_TMA ? 2 : LOADER_THREADS); // with TMA, one for each operand
            own.empty().init((HAS_WGMMA ? 4 : WARPGROUP) * Config::DOWN * Config::CLUSTER);
        }
        fence_mbarrier_init();
    }
    if (OP == GEMM_GRADIENT && threadIdx.x < 32)
        reinterpret_cast<uint32_t *>(shared + Config::ONES_AT)[threadIdx.x] = BF16_ONES;
    fence_async_proxy();
    Config::MULTICAST ? cluster_sync() : __syncthreads();
    // Any earlier, the wait for these arguments would not overlap the setup above.
    if (gridDim.y > 1 && warp_uniform(current_step(p.batch.step).rows) == 0) return pdl_wait();

    const int group = warpgroup_index();
    if (group == Config::DOWN) {
        if constexpr (Config::MULTICAST) set_registers<168, 40>();
        if constexpr (Config::GATHERS || !HAS_TMA)
            produce_in_turns<Config, OP>(p, weights, pipe);
        else
            produce<Config, OP>(p, weights, pipe);
        // A block must not end while the other may still arrive on its mbarriers.
        if (Config::MULTICAST) cluster_sync();
    } else {
        if constexpr (Config::MULTICAST) set_registers<168, 232>();
        consume<Config, OP, USUAL, ROOM>(p, pipe, group);
        if (Config::MULTICAST) cluster_sync();
    }
}

template <BlockShape SHAPE, GemmOp OP, bool GATHERS = false>
static cudaError_t launch_shape(Queue queue, const GemmArgs &p, const WeightsMap &weights) {
    if constexpr (!GATHERS && SHAPE != BLOCK_LARGE && OP != GEMM_BACKWARD && OP != GEMM_ROUND_TRIP)
        if (p.problem[0].gathers) return launch_shape<SHAPE, OP, true>(queue, p, weights);
    using Config = GemmConfig<SHAPE, GATHERS>;
    auto kernel = gemm_kernel<Config, OP>;
    if constexpr (OP == GEMM_LOSS && SHAPE == BLOCK_SMALL)
        if (!is_usual_loss(p.objective.loss))
            kernel = loss_is_of_error(p.objective.loss) ? gemm_kernel<Config, OP, false>
                                                        : gemm_kernel<Config, OP, false, true>;
    GemmArgs ready = p;
    ready.keeps_weights = gemm_keeps_weights(&p, &queue.card);
    ready.by_work_tiles = divisor_of(p.work_tiles), ready.by_splits = divisor_of(p.splits);
    for (int i = 0; i < p.count; i++)
        ready.by_across[i] = divisor_of(p.problem[i].work_tiles_across);
    LaunchShape grid = {gemm_blocks(&p, &queue.card), Config::THREADS, Config::BYTES,
                        Config::CLUSTER};
    // Two spread GEMMs cannot share an SM, and small blocks need that overlap. For them it is
    // enough to spread a step's first GEMM, as each then leaves the next room on every SM.
    grid.spread = SHAPE == BLOCK_MEDIUM || (OP == GEMM_FORWARD && p.layer == 0);
    return launch(queue, grid, kernel, ready, weights);
}

template <GemmOp OP>
static cudaError_t launch_op(Queue queue, const GemmArgs &p, const WeightsMap &weights) {
    if (p.shape == BLOCK_SMALL) return launch_shape<BLOCK_SMALL, OP>(queue, p, weights);
    if (p.shape == BLOCK_MEDIUM) return launch_shape<BLOCK_MEDIUM, OP>(queue, p, weights);
    if constexpr (HAS_WGMMA) return launch_shape<BLOCK_LARGE, OP>(queue, p, weights);
    return cudaErrorNotSupported;
}

C_API cudaError_t IN_FORM(launch_gemm)(Queue queue, const GemmArgs *p, const WeightsMap *weights) {
    switch (p->op) {
    case GEMM_FORWARD: return launch_op<GEMM_FORWARD>(queue, *p, *weights);
    case GEMM_LOSS: return launch_op<GEMM_LOSS>(queue, *p, *weights);
    case GEMM_OUTPUTS: return launch_op<GEMM_OUTPUTS>(queue, *p, *weights);
    case GEMM_BACKWARD: return launch_op<GEMM_BACKWARD>(queue, *p, *weights);
    case GEMM_ROUND_TRIP: return launch_shape<BLOCK_SMALL, GEMM_ROUND_TRIP>(queue, *p, *weights);
    default: return launch_op<GEMM_GRADIENT>(queue, *p, *weights);
    }
}
