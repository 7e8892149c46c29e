// A step's way forward and back: the producer's loads, and the layer consumer's GEMMs. A phase's
// tiles are dealt out to the seat's blocks. The epilogues are those of the GEMM kernel.
#pragma once

#include "kernels/cuda/gemm/epilogue.cuh"
#include "kernels/cuda/tiles/block.cuh"

// A position in the layers' pipeline. `lap` counts the times around it.
struct LayerStage {
    unsigned count = 0;

    __device__ int index() const { return count % LAYER_STAGES; }
    __device__ int lap() const { return count / LAYER_STAGES; }
    __device__ LayerStage after(int stages) const { return {count + stages}; }
    __device__ void advance() { count++; }
};

// One tile of a phase's result. In the loss's phase, every block of a row of tiles works out those
// rows' outputs and deltas for itself, which spares an exchange. One more stage then brings the
// weights for its own tile of the way back.
struct PhaseTile {
    const TiledLayer &layer;
    int l, row, column;
    bool backward, loss;
    int depth, stages;

    __device__ PhaseTile(const TilesBlock &block, int phase, int index)
        : layer(block.net.layer[block.layer_of(phase)]), l(block.layer_of(phase)),
          row(index / block.width_of(phase)), column(index % block.width_of(phase)),
          backward(phase >= block.net.layers), loss(phase == block.net.layers - 1),
          depth(backward ? layer.shape.out_pad : layer.shape.in_pad),
          stages(backward ? layer.down : layer.across) {}
};

// Calls work(phase, tile, is_first) for each of this block's tiles, in order.
template <class Work>
__device__ __forceinline__ void each_phase_tile(const TilesBlock &block, Work work) {
#pragma unroll 1
    for (int phase = 0; phase < tiles_phases(&block.net); phase++)
#pragma unroll 1
        for (int i = blockIdx.x; i < block.net.row_tiles * block.width_of(phase); i += gridDim.x)
            work(phase, PhaseTile(block, phase, i), i == blockIdx.x);
}

// One tile's loads. `a` is a row of tiles of inputs or deltas, and `b` the weights.
struct PhaseLoader {
    const TilesBlock &block;
    const PhaseTile &tile;
    const LayerStage first;

    __device__ int a_bytes(int k) const {
        return k < tile.stages ? block.live(tile.depth, k) * (TILE_BYTES / TILE) : 0;
    }
    __device__ bool goes_back(int k) const { return tile.backward || k == tile.stages; }
    __device__ int b_bytes(int k) const { return goes_back(k) ? TILE_BYTES : a_bytes(k); }

    __device__ void acquire(int k) const {
        const LayerStage at = first.after(k);
        if (at.lap()) block.empty(at.index()).wait(at.lap() - 1, block.watchdog());
        block.full(at.index()).arrive_expect_tx(a_bytes(k) + b_bytes(k));
    }
    __device__ void load(int k, bool is_b) const {
        const TiledLayer &layer = tile.layer;
        const bool back = goes_back(k);
        const char *from =
            is_b ? block.tile_in(layer.weights, layer.across,
                                 tile.loss ? 0
                                 : back    ? k
                                           : tile.column,
                                 back ? tile.column : k)
                 : block.tile_in(tile.backward ? layer.delta : block.input(tile.l, block.taken),
                                 tile.stages, tile.row, k);
        const int stage = first.after(k).index(), bytes = is_b ? b_bytes(k) : a_bytes(k);
        if (bytes)
            load_bytes<false>(block.operand(2 * stage + is_b), from, bytes, block.full(stage));
    }
};

// One thread of each loading warp calls this, and they take the stages in turn. One operand is
// ready long before the other, and is loaded meanwhile: the rows in a step's first phase, else the
// weights.
__device__ inline void produce_phases(const TilesBlock &block, LayerStage &stage) {
    const unsigned warp = threadIdx.x % WARPGROUP / WARP;
    bool started = false;
    each_phase_tile(block, [&](int phase, const PhaseTile &tile, bool is_first) {
        const PhaseLoader loader = {block, tile, stage};
        const int total = tile.stages + tile.loss, early = is_first ? min(total, LAYER_STAGES) : 0;
        const int own = (warp + LOADING_WARPS - stage.count % LOADING_WARPS) % LOADING_WARPS;
        if (!started) block.wait_for_all(phase == 0 ? block.gathered() : block.started());
#pragma unroll 1
        for (int k = own; k < early; k += LOADING_WARPS)
            loader.acquire(k), loader.load(k, phase > 0);
        if (phase > 0)
            block.wait_for(phase - 1, tile.row);
        else if (!started)
            block.wait_for_all(block.started());
        started = true;
#pragma unroll 1
        for (int k = own; k < total; k += LOADING_WARPS) {
            if (k >= early) loader.acquire(k), loader.load(k, phase > 0);
            loader.load(k, phase == 0);
        }
        stage = stage.after(total);
    });
}

// The signalling thread tells the other blocks of each tile that the layer consumer has stored.
__device__ inline void signal_phases(const TilesBlock &block) {
    block.started().arrive(), block.wait_for_all(block.started());
    block.meeting(STEP_STARTED).arrive();
    each_phase_tile(block, [&](int phase, const PhaseTile &tile, bool) {
        const Counter stored = block.counter(phase, tile.row);
        block.meeting(TILE_STORED).sync();
        stored.arrive();
    });
}

// What the epilogues read of a GemmArgs.
struct PhaseArgs {
    Batch batch;
    const UnitOptions &units;
    const Objective &objective;
    int layer;
    const float *bias;
    void *out, *delta;
    LossPart *losses;
    const Dropout &dropout;
};
__device__ inline Dropout dropout_in(const PhaseArgs &p) { return p.dropout; }

template <bool USUAL>
struct LayerConsumer {
    static constexpr int COUNT = TILE / 2;
    const TilesBlock &block;
    LayerStage &stage;
    const Step &step;

    __device__ void release(int index) const {
        if (threadIdx.x % WARP == 0) block.empty(index).arrive();
    }

    template <Major B>
    __device__ __forceinline__ void multiply(float (&sum)[COUNT], int depth) const {
        int previous = -1;
        const auto take_stage = [&](auto start) {
            block.full(stage.index()).wait(stage.lap(), block.watchdog());
            start(chunked<K_MAJOR>(cell_of(block.operand(2 * stage.index()))),
                  chunked<B>(cell_of(block.operand(2 * stage.index() + 1))));
            mma_wait<1>();
            if (previous >= 0) release(previous);
            previous = stage.index();
            stage.advance();
        };
        fence_operand(sum);
#pragma unroll 1
        for (; depth >= TILE; depth -= TILE)
            take_stage([&](auto a, auto b) { mma_group([&] { mma_tile(sum, a, b); }); });
        if (depth) take_stage([&](auto a, auto b) { mma_start_depth(sum, a, b, depth); });
        mma_finish(sum);
        release(previous);
    }

    __device__ PhaseArgs args_for(const PhaseTile &tile, void *out, void *delta) const {
        const TilesArgs &args = block.args;
        return {args.batch,
                args.units,
                args.objective,
                tile.l,
                args.update.state[STATE_PARAMS] + tile.layer.shape.bias,
                out,
                delta,
                nullptr,
                block.shared.seat.dropout};
    }
    __device__ GemmProblem problem_of(int columns) const {
        GemmProblem problem = {};
        problem.rows = block.net.row_tiles * TILE, problem.columns = columns;
        problem.work_tiles_across = 1;
        return problem;
    }

    __device__ __forceinline__ void forward(const PhaseTile &tile) const {
        const PhaseArgs p = args_for(tile, (&tile.layer)[1].input, tile.layer.delta);
        const GemmProblem problem = problem_of(tile.layer.shape.out_pad);
        const WarpgroupTile part = {SeatOffset(p.batch.step.seats), problem, tile.row, tile.column};
        float sum[COUNT];
        Epilogue<GEMM_FORWARD, COUNT> epilogue(sum, p, part, step);
        multiply<K_MAJOR>(sum, tile.depth);
        epilogue.finish(sum, p, part);
    }

    // Leaves in `sum` the last layer's deltas times its weights.
    __device__ __forceinline__ void through_loss(float (&sum)[COUNT], const PhaseTile &tile) const {
        PhaseArgs p = args_for(tile, nullptr, tile.column == 0 ? tile.layer.delta : nullptr);
        p.batch.data.y = block.targets(block.taken), p.batch.data.y_stride = 0;
        p.losses = tile.column == 0 ? block.args.update.losses.part : nullptr;
        const GemmProblem problem = problem_of(tile.layer.shape.out_pad);
        const WarpgroupTile part = {SeatOffset(p.batch.step.seats), problem, tile.row, 0};
        float outputs[COUNT];
        Epilogue<GEMM_LOSS, COUNT, USUAL> epilogue(outputs, p, part,
                                                   Step{0, step.rows, 0, 0, 0, 0, {}});
        multiply<K_MAJOR>(outputs, tile.depth);
        epilogue.finish(outputs, p, part);
        block.full(stage.index()).wait(stage.lap(), block.watchdog());
        propagate(sum, outputs, chunked<MN_MAJOR>(cell_of(block.operand(2 * stage.index() + 1))));
        release(stage.index());
        stage.advance();
    }

    template <bool LOSS>
    __device__ __forceinline__ void backward(const PhaseTile &tile) const {
        const PhaseArgs p = args_for(tile, (&tile.layer)[-1].delta, nullptr);
        const GemmProblem problem = problem_of(tile.layer.shape.in_pad);
        const WarpgroupTile part = {SeatOffset(p.batch.step.seats), problem, tile.row, tile.column};
        float sum[COUNT];
        Epilogue<GEMM_BACKWARD, COUNT> epilogue(sum, p, part, step);
        LOSS ? through_loss(sum, tile) : multiply<MN_MAJOR>(sum, tile.depth);
        epilogue.finish(sum, p, part);
    }

    __device__ __forceinline__ void run() const {
        each_phase_tile(block, [&](int, const PhaseTile &tile, bool) {
            tile.loss       ? backward<true>(tile)
            : tile.backward ? backward<false>(tile)
                            : forward(tile);
            block.meet(TILE_STORED);
        });
    }
};
