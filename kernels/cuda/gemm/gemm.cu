// The GEMM kernel and its consumers' main loop. gemm.h draws it.
#include "kernels/cuda/gemm/producer.cuh"
#include "kernels/cuda/gemm/split_k.cuh"

// Tells the producer, or both producers of a cluster, that this warp has read the stage. Without
// wgmma each lane has read for itself, and each says so.
template <class Config>
static __device__ void release_stage(const PipelineState<Config> &pipe) {
    const Mbarrier empty = pipe.empty();
    const int lane = threadIdx.x % WARP;
    if (!HAS_WGMMA) fence_async_proxy();
    if (Config::MULTICAST && lane < Config::CLUSTER) empty.arrive_in_block(lane);
    if (!Config::MULTICAST && (lane == 0 || !HAS_WGMMA)) empty.arrive();
}

template <class Config, GemmOp OP, bool USUAL, bool ROOM>
static __device__ void consume(const GemmArgs &p, PipelineState<Config> pipe, int group) {
    constexpr int COUNT = Config::ACROSS * TILE / 2;
    constexpr Major B = OP == GEMM_BACKWARD ? MN_MAJOR : K_MAJOR;
    const bool keeps_weights = WorkTile<Config, OP>::keeps_weights(p);
    const Step step = current_step(p.batch.step);
    SeatOffset seat(p.batch.step.seats);
    seat.units = warp_uniform(seat.units);
    for (int index = blockIdx.x / Config::CLUSTER; index < p.work_tiles * p.splits;
         index += gridDim.x / Config::CLUSTER) {
        const WorkTile<Config, OP> work(p, index);
        const WarpgroupTile part = {seat,
                                    work.problem,
                                    work.down + group,
                                    work.across,
                                    work.split,
                                    work.block_index * Config::DOWN * 4 + int(threadIdx.x / WARP)};
        work.await_operands();
        float sum[COUNT];
        Epilogue<OP, COUNT, USUAL, ROOM> epilogue(sum, p, part, step);
        PipelineState<Config> previous = pipe,
                              b_pipe = keeps_weights ? PipelineState<Config>{pipe.base} : pipe;
        int k = work.first_k;
        const auto consume_stage = [&](auto start) {
            const uint32_t a = cell_of(pipe.a(group)), b = cell_of(b_pipe.b(0));
            pipe.full().wait(pipe.phase, {p.stalled, p.layer + 1});
            if (work.gathers()) fence_async_proxy();
            start(a, b);
            // A wgmma stays in flight, so it is then the previous stage that is released.
            mma_wait<1>();
            if (k++ > work.first_k || !HAS_WGMMA) release_stage(HAS_WGMMA ? previous : pipe);
            previous = pipe;
            pipe.advance(), b_pipe.advance();
        };
        fence_operand(sum);
        if constexpr (OP == GEMM_GRADIENT) {
            fence_operand(epilogue.bias);
            while (k < work.end_k)
                consume_stage([&](uint32_t a, uint32_t b) {
                    mma_start_wgrad(sum, epilogue.bias, work.across == 0, a,
                                    work.template inputs<MN_MAJOR>(b),
                                    cell_of(pipe.base + Config::ONES_AT));
                });
        } else {
            const int depth = work.problem.depth, end_whole = min(work.end_k, depth / TILE);
            while (k < end_whole)
                consume_stage([&](uint32_t a, uint32_t b) {
                    mma_group(
                        [&] { mma_tile(sum, work.template inputs<K_MAJOR>(a), swizzled<B>(b)); });
                });
            if (k < work.end_k)
                consume_stage([&](uint32_t a, uint32_t b) {
                    mma_start_depth(sum, work.template inputs<K_MAJOR>(a), swizzled<B>(b),
                                    depth % TILE);
                });
        }
        mma_finish(sum);
        if constexpr (OP == GEMM_GRADIENT) fence_operand(epilogue.bias);
        if (HAS_WGMMA) release_stage(previous);
        if constexpr (WorkTile<Config, OP>::REDUCES_SPLITS)
            if (p.splits > 1 && !reduce_split_k(sum, p, part)) continue;
        if (OP == GEMM_GRADIENT || part.rows() > 0) epilogue.finish(sum, p, part);
    }
}

template <class Config, GemmOp OP, bool USUAL = true, bool ROOM = false>
static __global__ void __launch_bounds__(Config::THREADS, Config::BLOCKS_PER_SM)
    gemm_kernel(const __grid_constant__ GemmArgs p, const __grid_constant__ WeightsMap weights) {
    extern __shared__ __align__(1024) char shared[];
    PipelineState<Config> pipe = {uniform_shared_address(shared)};
    if (threadIdx.x < Config::STAGES) {
        const PipelineState<Config> own = {pipe.base, int(threadIdx.x)};
        own.full().init(LOADER_THREADS);
        own.empty().init((HAS_WGMMA ? 4 : WARPGROUP) * Config::DOWN * Config::CLUSTER);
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
    if constexpr (!GATHERS && SHAPE != BLOCK_LARGE && OP != GEMM_BACKWARD)
        if (p.problem[0].gathers) return launch_shape<SHAPE, OP, true>(queue, p, weights);
    using Config = GemmConfig<SHAPE, GATHERS>;
    auto kernel = gemm_kernel<Config, OP>;
    if constexpr (OP == GEMM_LOSS && SHAPE == BLOCK_SMALL)
        if (!is_usual_loss(p.objective.loss))
            kernel = loss_is_of_error(p.objective.loss) ? gemm_kernel<Config, OP, false>
                                                        : gemm_kernel<Config, OP, false, true>;
    return launch(queue,
                  {gemm_blocks(&p, &queue.card), Config::THREADS, Config::BYTES, Config::CLUSTER},
                  kernel, p, weights);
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
    default: return launch_op<GEMM_GRADIENT>(queue, *p, *weights);
    }
}
