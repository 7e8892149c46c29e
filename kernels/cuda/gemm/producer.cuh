// The GEMM's producer, which fills the pipeline's stages with operands.
#pragma once

#include "kernels/cuda/fused/load.cuh"
#include "kernels/cuda/gemm/pipeline.cuh"
#include "kernels/cuda/gemm/tile_gather.cuh"

// The loads of one work tile. Issuing them could become the bottleneck, so the constructor leaves
// little to compute for each stage.
template <class Config, GemmOp OP>
struct TileLoader {
    static constexpr int B_SHARE =
        // In a cluster of two, each block loads half of `b` and multicasts it to both.
        Config::ACROSS / Config::CLUSTER;
    const int own_b = blockIdx.x % Config::CLUSTER * B_SHARE;
    const char *a, *b;
    unsigned a_row, b_row; // bytes in a row of tiles
    int seat, a_bytes, b_bytes, own_b_bytes, b_column, depth;

    static __device__ unsigned row_bytes(unsigned width) {
        return tiles_across(width) * TILE_BYTES;
    }
    // What lies past the result's edges is not loaded, and what is computed from it is not stored.
    static __device__ int live_bytes(int width, int first_tile, int tiles) {
        const int live = max(0, min(tiles * TILE, width - first_tile * TILE));
        return OP == GEMM_GRADIENT ? live * (TILE_BYTES / TILE) : row_bytes(live);
    }

    __device__ TileLoader(const WorkTile<Config, OP> &work, const Seats &seats,
                          bool weights_loaded) {
        seat = seat_of(seats);
        const GemmProblem &problem = work.problem;
        a_row = row_bytes(OP == GEMM_GRADIENT ? problem.rows : problem.depth);
        b_row = row_bytes(problem.columns);
        a = static_cast<const char *>(in_seat(seats, problem.a)) +
            size_t(unsigned(work.down)) * (OP == GEMM_GRADIENT ? TILE_BYTES : a_row);
        b = static_cast<const char *>(in_seat(seats, problem.b)) +
            size_t(work.across + own_b) * TILE_BYTES;
        a_bytes = live_bytes(problem.rows, work.down, Config::DOWN);
        b_bytes = live_bytes(problem.columns, work.across, Config::ACROSS);
        own_b_bytes = live_bytes(problem.columns, work.across + own_b, B_SHARE);
        depth = problem.depth;
        b_column = (work.across + own_b) * TILE;
        if (weights_loaded || (work.gathers() && OP == GEMM_GRADIENT)) b_bytes = own_b_bytes = 0;
        if (work.gathers() && OP != GEMM_GRADIENT) a_bytes = 0;
    }

    __device__ bool turns_back(int k) const { return OP == GEMM_ROUND_TRIP && k * TILE >= depth; }

    // How much of `bytes`, which are whole tiles of `a`, stage k loads. The last may be shallower.
    __device__ int stage_bytes(int bytes, int k) const {
        if (turns_back(k)) return 0;
        return OP == GEMM_GRADIENT ? bytes : unsigned(bytes) / TILE * min(TILE, depth - k * TILE);
    }

    // Each of these two also tells the stage's mbarrier how many bytes to expect.
    __device__ void load_a(unsigned k, const PipelineState<Config> &pipe) const {
        expect_loads(pipe.full(), stage_bytes(a_bytes, k));
        if (OP == GEMM_GRADIENT) {
            if (a_bytes) load_bytes<false>(pipe.a(0), a + size_t(k) * a_row, a_bytes, pipe.full());
        } else {
#pragma unroll
            for (int i = 0; i < Config::DOWN; i++)
                if (i * TILE_BYTES < a_bytes && !turns_back(k))
                    load_bytes<false>(pipe.a(i), a + i * a_row + size_t(k) * TILE_BYTES,
                                      stage_bytes(TILE_BYTES, k), pipe.full());
        }
    }

    __device__ void load_b(unsigned k, const PipelineState<Config> &pipe,
                           const WeightsMap &weights) const {
        const Mbarrier full = pipe.full();
        expect_loads(full, b_bytes);
        if (OP == GEMM_GRADIENT) {
            if (own_b_bytes)
                load_bytes<Config::MULTICAST>(pipe.b(own_b), b + size_t(k) * b_row, own_b_bytes,
                                              full);
        } else if (OP == GEMM_ROUND_TRIP) {
            load_tile<false>(pipe.b(0), weights, seat, 0, turns_back(k) ? b_column : k * TILE,
                             full);
        } else {
#pragma unroll
            for (int i = 0; i < B_SHARE; i++) {
                const int column = b_column + i * TILE, term = k * TILE;
                if (i * TILE_BYTES < own_b_bytes)
                    load_tile<Config::MULTICAST>(pipe.b(own_b + i), weights, seat,
                                                 OP == GEMM_BACKWARD ? term : column,
                                                 OP == GEMM_BACKWARD ? column : term, full);
            }
        }
    }
};

// What the two forms of the producer below have in common.
template <class Config, GemmOp OP>
struct GemmProducer {
    const Seats &seats;
    const Watchdog watchdog;
    const bool keeps_weights;

    __device__ explicit GemmProducer(const GemmArgs &p)
        : seats(p.batch.step.seats), watchdog{p.stalled, p.layer + 1},
          keeps_weights(WorkTile<Config, OP>::keeps_weights(p)) {}

    // A block that keeps its weights loads them only for its first work tile.
    __device__ TileLoader<Config, OP> loader_for(const WorkTile<Config, OP> &work,
                                                 int index) const {
        return {work, seats, keeps_weights && index != blockIdx.x};
    }
    // Waits until the consumers are done with what the stage held before. Large blocks hold the
    // card at its power limit, where a thread that spins lowers the clock. So they sleep first.
    __device__ void acquire(const PipelineState<Config> &pipe) const {
        constexpr int MOST_NAPS = 32, NAP_NS = 200;
        if (Config::MULTICAST && pipe.phase > 0)
            for (int naps = 0;
                 naps < MOST_NAPS && !pipe.empty().template test<false>(pipe.phase - 1); naps++)
                __nanosleep(NAP_NS);
        if (pipe.phase > 0) pipe.empty().wait(pipe.phase - 1, watchdog);
    }
};

// The producer with TMA: a thread of one warp loads `a`, and one of another loads `b`. A single
// thread would take longer over a small block's stage than its loads do. A large block has time
// to spare, and saves power with one.
template <class Config, GemmOp OP>
__device__ void produce(const GemmArgs &p, const WeightsMap &weights, PipelineState<Config> pipe) {
    const int warp = warp_uniform(threadIdx.x % WARPGROUP / WARP);
    if (warp > 1 || !elect_one()) return;
    const GemmProducer<Config, OP> producer(p);
    const auto each_stage = [&](bool awaits, auto load) {
        for (int index = blockIdx.x / Config::CLUSTER; index < p.work_tiles * p.splits;
             index += gridDim.x / Config::CLUSTER) {
            const WorkTile<Config, OP> work(p, index);
            const auto loader = producer.loader_for(work, index);
#pragma unroll 1
            for (int k = work.first_k; k < work.end_of_loads(); k++, pipe.advance()) {
                // Outside this loop, ptxas would put the wait ahead of the loader's arithmetic.
                if (awaits && k == opaque(work.first_k)) work.await_operands();
                producer.acquire(pipe), load(loader, k);
            }
        }
    };
    if (Config::MULTICAST) {
        if (warp == 0)
            each_stage(true, [&](const auto &loader, int k) {
                loader.load_b(k, pipe, weights), loader.load_a(k, pipe);
            });
        return;
    }
    if (warp == 0)
        return each_stage(true, [&](const auto &loader, int k) { loader.load_a(k, pipe); });
    if (OP != GEMM_GRADIENT) prefetch_map(weights);
    // Only the first layer follows the update. The others need not wait for their weights.
    each_stage(OP == GEMM_GRADIENT || p.layer == 0,
               [&](const auto &loader, int k) { loader.load_b(k, pipe, weights); });
}

// The producer when whole warps copy with cp.async, and take the stages in turn. They do so on a
// card without TMA, and when the first layer's inputs come straight from the data, since TMA cannot
// gather rows.
template <class Config, GemmOp OP>
__device__ void produce_in_turns(const GemmArgs &p, const WeightsMap &weights,
                                 PipelineState<Config> pipe) {
    const GemmProducer<Config, OP> producer(p);
    const Step step = current_step(p.batch.step);
    unsigned turn = warp_uniform(threadIdx.x / WARP);
    for (int index = blockIdx.x; index < p.work_tiles * p.splits; index += gridDim.x) {
        const WorkTile<Config, OP> work(p, index);
        const auto loader = producer.loader_for(work, index);
        const int width = OP == GEMM_GRADIENT ? work.problem.columns : work.problem.depth;
        const bool gathers = work.gathers();
        TileGather rows[Config::DOWN];
#pragma unroll
        for (int i = 0; gathers && OP != GEMM_GRADIENT && i < Config::DOWN; i++)
            rows[i].find(p.batch, step, (work.down + i) * TILE);
        work.await_operands();
#pragma unroll 1
        for (int k = work.first_k; k < work.end_of_loads(); k++, pipe.advance()) {
            if (turn++ % Config::PRODUCER_WARPS) continue;
            if (OP == GEMM_GRADIENT && gathers) rows[0].find(p.batch, step, k * TILE);
            producer.acquire(pipe);
            if (OP == GEMM_GRADIENT && gathers)
                rows[0].template copy<Config::ACROSS>(pipe.b(0), p.batch.data, width,
                                                      loader.b_column);
#pragma unroll
            for (int i = 0; gathers && OP != GEMM_GRADIENT && i < Config::DOWN; i++)
                rows[i].template copy<1>(pipe.a(i), p.batch.data, width, k * TILE);
            if constexpr (HAS_TMA) {
                pipe.full().track_cp_async();
                __syncwarp();
                if (!elect_one()) continue;
            }
            loader.load_b(k, pipe, weights), loader.load_a(k, pipe);
            finish_loads(pipe.full());
        }
    }
    cp_async_wait_all();
}
