// The tiles kernel, which tiles.h draws.
#include "kernels/cuda/common/gather.cuh"
#include "kernels/cuda/sm80/cp_async.cuh"
#include "kernels/cuda/tiles/owner.cuh"
#include "kernels/cuda/tiles/phases.cuh"

static __device__ Batch batch_of(const TilesArgs &args, int step) {
    Batch batch = args.batch;
    batch.step.ahead += step * records_in_step(batch.step);
    return batch;
}

// The gathering warpgroups find the first step from `number` on that the seat does not sit out,
// and copy out its rows. `taken` steps come before it.
static __device__ void prepare_step(const TilesBlock &block, int number, int taken) {
    const TilesArgs &args = block.args;
    Step step = {};
    while (number < args.steps && (step = current_step(batch_of(args, number).step)).rows == 0)
        number++;
    if (threadIdx.x == 0) block.shared.turns[taken % 2] = {step, number};
    if (number == args.steps) return;
    const DeviceMatrix x = {block.input(0, taken), block.net.row_tiles * TILE,
                            block.net.layer[0].shape.in_pad, FORMAT_BF16_TILES};
    gather_rows<bf16>(x, batch_of(args, number), blockIdx.x, gridDim.x);
    // The loss then finds its targets in L2, and without working out the row order.
    const int stride = target_stride(&args.objective), words = target_words(&args.objective);
    for (int i = blockIdx.x + threadIdx.x * gridDim.x; i < step.rows * words;
         i += BLOCK * gridDim.x) {
        const int row = i / words, word = i % words;
        block.targets(taken)[row * stride + word] =
            target_record(args.objective, args.batch, source_row(args.batch, step, row))[word];
    }
    block.meet(ROWS_GATHERED);
    if (threadIdx.x == 0) block.gathered().arrive();
}

// One warp of block 0 adds up the last step's loss. That block waited for every row's last phase.
static __device__ float step_loss(const TilesBlock &block) {
    const LossPart *parts = block.own(block.args.update.losses.part);
    float loss = 0;
    for (int i = threadIdx.x % WARP; i < 4 * block.net.row_tiles; i += WARP)
        loss += __ldcg(&parts[i].loss);
    return warp_sum(loss);
}

// All threads get the gradient's sum of squares, and block 0 writes the result. A warp's sum of
// squares carries the step in its two lowest bits, so that one load shows both that it has come and
// what it is.
static __device__ double exchange_squares(const TilesBlock &block, double own) {
    constexpr unsigned long long TAG = 3;
    constexpr int WARPS = TILES_THREADS / WARP;
    volatile unsigned long long *squares = block.own(block.args.squares);
    const unsigned long long tag = block.taken % TAG + 1;
    own = warp_sum(own);
    if (threadIdx.x % WARP == 0)
        squares[blockIdx.x * WARPS + threadIdx.x / WARP] = (__double_as_longlong(own) & ~TAG) | tag;
    // Only the first warps take part, and each thread of them waits for a few sums.
    const int sums = block.net.owning_blocks * WARPS;
    double total = 0;
    for (int i = threadIdx.x; i < sums && threadIdx.x < BLOCK; i += BLOCK) {
        unsigned long long seen;
        spin_until(block.watchdog(), [&] { return ((seen = squares[i]) & TAG) == tag; });
        total += __longlong_as_double(seen & ~TAG);
    }
    if (threadIdx.x < BLOCK) total = warp_sum(total);
    if (threadIdx.x % WARP == 0 && threadIdx.x < BLOCK)
        block.shared.warp_squares[threadIdx.x / WARP] = total;
    // The result's address takes two loads, which another warp makes meanwhile.
    const bool reports = blockIdx.x == 0 && threadIdx.x / WARP == WARPS - 1;
    const float loss = reports ? step_loss(block) : 0;
    const StepRef ref = batch_of(block.args, block.turn().number).step;
    StepResult *result = reports ? ref.results + step_index(ref) : nullptr;
    __syncthreads();
    const double *part = block.shared.warp_squares;
    const double sum =
        ((part[0] + part[1]) + (part[2] + part[3])) + ((part[4] + part[5]) + (part[6] + part[7]));
    if (reports && threadIdx.x % WARP == 0) *result = {sqrt(sum), loss, 0};
    return sum;
}

// The biases are few, and stay in global memory. They are fetched while the gradient is worked out,
// to where no weights are parked now.
struct OwnedBiases {
    const TilesBlock &block;
    const int first;

    __device__ float *home(int state, int i) const {
        return block.own(block.args.update.state[state]) + first + 8 * i;
    }
    __device__ float *copy(int state, int i) const {
        return reinterpret_cast<float *>(block.shared.parked) + (2 * state + i) * TILES_THREADS +
               threadIdx.x;
    }
    __device__ void fetch() const {
#pragma unroll
        for (int i = 0; i < 2 * STATES; i++)
            if (first >= 0)
                cp_async<4>(shared_address(copy(i / 2, i % 2)), home(i / 2, i % 2), true);
    }
    __device__ void update(const float (&gradient)[4], float clip, Rule rule, Coefs coefs) const {
        if (first < 0) return;
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const Param old = {*copy(STATE_PARAMS, i), *copy(STATE_MEAN, i),
                               *copy(STATE_SQUARE, i)};
            const Param now =
                update_param(old, gradient[2 * i] * clip, rule, coefs, decay_of(rule, coefs, true));
            *home(STATE_PARAMS, i) = now.value, *home(STATE_MEAN, i) = now.mean,
                                *home(STATE_SQUARE, i) = now.square;
        }
    }
};

static __device__ __forceinline__ void finish_step(const TilesBlock &block, TileOwner owner) {
    float sum[TileOwner::COUNT], bias[4];
    OwnedBiases{block, owner.bias_index()}.fetch();
    owner.find_gradient(sum, bias);
    const double squares = exchange_squares(block, owner.squares_of(sum, bias));
    cp_async_wait_all();
    if (!norm_is_finite(squares)) return;
    const Rule rule = block.shared.seat.rule;
    const Coefs coefs = block.turn().step.coefs;
    // Most steps are not clipped, and need no root and quotient in double.
    const bool near_clip = rule.clip > 0 && squares >= 0.25 * rule.clip * rule.clip - 1e-6;
    const float clip = near_clip ? clip_factor(rule.clip, sqrt(squares)) : 1;
    rule.optimizer == OPTIMIZER_SGD ? owner.update<OPTIMIZER_SGD>(sum, clip, rule, coefs)
                                    : owner.update<OPTIMIZER_ADAMW>(sum, clip, rule, coefs);
    OwnedBiases{block, owner.bias_index()}.update(bias, clip, rule, coefs);
}

// With USUAL, the loss is one of the usual two.
template <bool USUAL>
static __global__ void __launch_bounds__(TILES_THREADS, 1)
    tiles_kernel(const __grid_constant__ TilesArgs args) {
    extern __shared__ __align__(128) char shared[];
    TilesBlock block = {args, args.net, *reinterpret_cast<TilesShared *>(shared)};
    const int warpgroup = warpgroup_index();
    block.prepare();
    if (warpgroup < LAYER_CONSUMER) prepare_step(block, 0, 0);
    float weights[TileOwner::COUNT];
    const auto owner = [&] { return TileOwner(block, weights); };
    owner().load(seat_update(args.update));
    __syncthreads();

    LayerStage stage;
    for (;; block.taken++) {
        __syncthreads();
        if (block.turn().number == args.steps) break;
        if (warpgroup < PRODUCER) block.meet(STEP_STARTED);
        if (warpgroup < LAYER_CONSUMER) {
            prepare_step(block, block.turn().number + 1, block.taken + 1);
        } else if (warpgroup == LAYER_CONSUMER) {
            owner().park();
            LayerConsumer<USUAL>{block, stage, block.turn().step}.run();
            owner().unpark();
        } else if (threadIdx.x == SIGNAL_THREAD) {
            signal_phases(block);
        } else if (threadIdx.x % WARP == 0) {
            produce_phases(block, stage);
        }
        __syncthreads();
        if (blockIdx.x < args.net.owning_blocks) finish_step(block, owner());
    }
    owner().store(seat_update(args.update));
}

cudaError_t launch_tiles(Queue queue, const TilesArgs *args, int blocks) {
    const auto kernel =
        is_usual_loss(args->objective.loss) ? tiles_kernel<true> : tiles_kernel<false>;
    queue.card.pdl = false;
    Launch ready(queue, {blocks, TILES_THREADS, sizeof(TilesShared)}, kernel);
    ready.add(cudaLaunchAttributeCooperative).cooperative = 1;
    return cudaLaunchKernelEx(&ready.config, kernel, *args);
}
