// The GEMM's consumers, which multiply what the pipeline brings and run the epilogue.
#pragma once

#include "kernels/cuda/gemm/pipeline.cuh"
#include "kernels/cuda/gemm/split_k.cuh"

// Tells the producer, or both producers of a cluster, that this warp has read the stage. Without
// wgmma each lane has read for itself, and each says so.
template <class Config>
__device__ void release_stage(const PipelineState<Config> &pipe) {
    const Mbarrier empty = pipe.empty();
    const int lane = threadIdx.x % WARP;
    if (!HAS_WGMMA) fence_async_proxy();
    if (Config::MULTICAST && lane < Config::CLUSTER) empty.arrive_in_block(lane);
    if (!Config::MULTICAST && (lane == 0 || !HAS_WGMMA)) empty.arrive();
}

// The main loop: adds a work tile's product to `sum`. A gradient also sums into its epilogue.
template <class Config, GemmOp OP, int COUNT, class AnyEpilogue>
__device__ __forceinline__ void multiply_stages(float (&sum)[COUNT], AnyEpilogue &epilogue,
                                                const GemmArgs &p, const WorkTile<Config, OP> &work,
                                                PipelineState<Config> &pipe, int group) {
    constexpr Major B = OP == GEMM_BACKWARD ? MN_MAJOR : K_MAJOR;
    PipelineState<Config> previous = pipe,
                          b_pipe = work.keeps_weights(p) ? PipelineState<Config>{pipe.base} : pipe;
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
                mma_group([&] { mma_tile(sum, work.template inputs<K_MAJOR>(a), swizzled<B>(b)); });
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
}

// What the loss's epilogue reads of a GemmArgs.
struct LossArgs {
    const Batch &batch;
    const Objective &objective;
    const float *bias;
    void *delta;
    LossPart *losses;
};

// All blocks of a row of tiles take the same loss, and the first stores it.
template <class Config>
__device__ __forceinline__ void round_trip(const GemmArgs &p, const Step &step,
                                           const WorkTile<Config, GEMM_ROUND_TRIP> &work,
                                           const WarpgroupTile &part, PipelineState<Config> &pipe) {
    GemmProblem top = {};
    top.columns = round_up(p.objective.outputs, PAD), top.work_tiles_across = 1;
    const WarpgroupTile top_part = {part.seat, top, part.down};
    const LossArgs args = {p.batch, p.objective, p.bias, part.across ? nullptr : p.delta,
                           part.across ? nullptr : p.losses};
    float outputs[TILE / 2], sum[TILE / 2];
    Epilogue<GEMM_LOSS, TILE / 2, true> loss(outputs, args, top_part, step);
    work.await_operands();
    Epilogue<GEMM_BACKWARD, TILE / 2> backward(sum, p, part, step);
    multiply_stages(outputs, loss, p, work, pipe, 0);
    loss.finish(outputs, args, top_part);
    pipe.full().wait(pipe.phase, {p.stalled, p.layer + 1});
    propagate(sum, outputs, swizzled<MN_MAJOR>(cell_of(pipe.b(0))));
    release_stage(pipe), pipe.advance();
    backward.finish(sum, p, part);
}

template <class Config, GemmOp OP, bool USUAL, bool ROOM>
__device__ void consume(const GemmArgs &p, PipelineState<Config> pipe, int group) {
    constexpr int COUNT = Config::ACROSS * TILE / 2;
    const bool needs_step = OP == GEMM_LOSS || OP == GEMM_ROUND_TRIP ||
                            (OP == GEMM_FORWARD && p.units.dropout.threshold);
    const Step step = needs_step ? current_step(p.batch.step) : Step{};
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
        if constexpr (OP == GEMM_ROUND_TRIP) {
            round_trip(p, step, work, part, pipe);
        } else {
            // An epilogue loads nothing that the last kernel wrote, but the first layer's biases.
            if (OP != GEMM_GRADIENT && p.layer == 0) work.await_operands();
            float sum[COUNT];
            Epilogue<OP, COUNT, USUAL, ROOM> epilogue(sum, p, part, step);
            work.await_operands();
            multiply_stages(sum, epilogue, p, work, pipe, group);
            if constexpr (WorkTile<Config, OP>::REDUCES_SPLITS)
                if (p.splits > 1 && !reduce_split_k(sum, p, part)) continue;
            if (OP == GEMM_GRADIENT || part.rows() > 0) epilogue.finish(sum, p, part);
        }
    }
}
