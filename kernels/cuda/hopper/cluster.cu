// Small nets at small batches: one cluster runs hundreds of steps without leaving the chip. Worker
// blocks take the rows. Owner blocks keep the master weights and moments in their registers. A
// step is three exchanges through shared memory: gradients, squares, new weights. Each receiver
// counts the bytes that arrive, which takes half as long as a barrier across the cluster.
#include "kernels/cuda/hopper/keeper.cuh"
#include "kernels/cuda/hopper/runner.cuh"
#include "kernels/cuda/update.cuh"

constexpr int OWNER_THREADS = 3 * WARPGROUP;

// Owner j has chunk j of each held tile, thread for thread as the keepers hold it, so four values
// travel as one piece. The last owner also has the biases, followed by the loss.
constexpr int BIAS_OWNER = CLUSTER_OWNERS - 1, OWNER_WARPS = CLUSTER_OWNERS * OWNER_THREADS / WARP;
static_assert(CLUSTER_OWNERS * 8 == TILE);

// The start of every block's shared memory. The rest is a team's, or an owner's inbox of pieces.
// An owner with no weights to send can fall a step behind, so squares take turns between two sets.
struct alignas(128) Post {
    uint64_t delivered, squared[2]; // barriers; the first counts gradients, or a worker's weights
    double squares[2][OWNER_WARPS];
    Step steps[CLUSTER_STEPS];
};

struct Run {
    Post &post;
    char *rest;
    int steps, workers;
    Alarm alarm;

    __device__ Barrier delivered() const { return {shared_address(&post.delivered)}; }
    __device__ Barrier squared(int step) const { return {shared_address(&post.squared[step & 1])}; }
};

// Pieces are numbered by tile and then by the keeper's thread, with the biases as one more tile.
static __host__ __device__ constexpr int pieces_in(int width) {
    return (HELD_TILES + 1) * 2 * width;
}

// How many of a held tile's chunks have weights in this thread's rows.
static __device__ int live_chunks(const HeldTile &held) {
    return fragment_row() < held.rows() ? max(0, held.columns()) / 8 : 0;
}

// A worker's tiles of rows, and its place in the owners' inboxes.
template <int WIDTH>
struct Worker {
    const TeamWork &work;
    const Run &run;
    const int number = blockIdx.x - CLUSTER_OWNERS;
    const int first = number * work.runners * TILE, stride = run.workers * work.runners * TILE;
    const uint32_t inbox = shared_address(run.rest) + number * pieces_in(WIDTH) * CELL;

    __device__ bool is_last(int row) const { return row + stride >= work.batch.micro_batch; }
    // For a bias, or past them a loss.
    __device__ void send_flat(int index, float value) const {
        const uint32_t biases = inbox + HELD_TILES * 2 * WIDTH * CELL;
        send(BIAS_OWNER, biases + 4 * (index - work.net.first_bias), value, run.delivered());
    }

    __device__ __forceinline__ void fetch_rows(Fetcher<WIDTH> fetcher) const {
        for (int s = 0, row = first; s < run.steps;) {
            const bool last = is_last(row);
            s += last, row = last ? first : row + stride;
            fetcher.serve(s < run.steps, run.post.steps[min(s, run.steps - 1)], row);
        }
    }

    __device__ __forceinline__ void run_rows(Runner<WIDTH> runner) const {
        if (runner.number >= work.runners) return;
        const bool counts_weights = runner.number == 0 && threadIdx.x % WARPGROUP == 0;
        for (int s = 0; s < run.steps; s++) {
            for (int row = first;; row += stride) {
                runner.run(run.post.steps[s], row);
                if (is_last(row)) break;
            }
            const float loss = lanes_sum(runner.loss.loss);
            runner.loss = {};
            if (threadIdx.x % WARP == 0)
                send_flat(work.net.size + 4 * runner.number + threadIdx.x / WARP % 4, loss);
            if (counts_weights)
                run.delivered().arrive_expecting(4 * work.net.size - 2 * work.net.first_bias);
            run.delivered().wait(s, run.alarm);
            publish_to_tensor_cores();
        }
    }

    __device__ __forceinline__ void keep_gradient(Keeper<WIDTH> keeper) const {
        const int bias_index[2] = {keeper.bias_index(0), keeper.bias_index(1)};
        uint32_t chunks = 0; // four bits for each tile
        for (int i = 0; i < work.stage.moves; i++)
            chunks |= live_chunks(HeldTile(work.net, work.stage.move[i], keeper.number)) << 4 * i;
        const auto send_tile = [&](int i) {
            const uint32_t to = inbox + (i * keeper.THREADS + threadIdx.x) * CELL;
            keeper.settle(i);
            const float *g = keeper.gradient[i];
#pragma unroll
            for (int j = 0; j < (i == 0 ? PAD : TILE) / 8; j++, g += 4)
                if (j / 2 * 2 < (chunks >> 4 * i & 15))
                    send(j, to, float4{g[0], g[1], g[2], g[3]}, run.delivered());
        };

        keeper.start_runners();
        for (int s = 0; s < run.steps; s++) {
            keeper.forget_gradient();
            for (int row = first;; row += stride) {
                const bool last = is_last(row), more = !last || s + 1 < run.steps;
                keeper.serve(more, run.post.steps[s + (last && more)], last ? first : row + stride,
                             [&](int runner, int i) {
                                 await_products<0>();
                                 if (last && runner == work.runners - 1) send_tile(i);
                             });
                if (last) break;
            }
#pragma unroll
            for (int half = 0; half < 2; half++) {
                if (bias_index[half] < 0) continue;
                send_flat(bias_index[half], keeper.bias(half));
                send_flat(bias_index[half] + 8, keeper.bias(2 + half));
            }
        }
    }
};

// Four parameters of an owner's thread: two pairs of weights eight units apart, or four biases.
struct Piece {
    FourParams params;
    float4 gradient;
    int flat = -1, second; // each pair's place in the flat arrays; -1 if there is no such piece
    uint32_t home;         // its byte in the workers' shared memory
    bool is_bias;

    __device__ void find(const TeamWork &work, int number, int owner) {
        const TeamNet &net = work.net;
        const int tile = number / (2 * net.width), thread = number % (2 * net.width);
        is_bias = tile == HELD_TILES;
        if (is_bias && owner == BIAS_OWNER && net.first_bias + 4 * thread < net.size) {
            flat = net.first_bias + 4 * thread, second = flat + 2;
            int l = net.layers - 1;
            while (int(net.layer[l].bias) > flat) l--;
            home = bias_byte(net, l, flat - net.layer[l].bias);
        }
        if (tile >= work.stage.moves) return;
        const HeldTile held(net, work.stage.move[tile], thread / WARPGROUP);
        if (owner >= live_chunks(held)) return;
        const int unit = held.down + fragment_row();
        const int input = held.across + 8 * owner + fragment_column();
        flat = held.layer.weight + unit * held.layer.in_pad + input;
        second = flat + 8 * held.layer.in_pad;
        home = weight_byte(net, work.stage.move[tile].layer, unit, input);
    }
    __device__ float4 read(const float *array) const {
        return {array[flat], array[flat + 1], array[second], array[second + 1]};
    }
    __device__ void write(float *array, float4 v) const {
        array[flat] = v.x, array[flat + 1] = v.y, array[second] = v.z, array[second + 1] = v.w;
    }
    __device__ void load(const Update &u) {
        params = {read(u.state[STATE_PARAMS]), read(u.state[STATE_MEAN]),
                  read(u.state[STATE_SQUARE])};
    }
    __device__ void store(const Update &u) const {
        write(u.state[STATE_PARAMS], params.value);
        write(u.state[STATE_MEAN], params.mean);
        write(u.state[STATE_SQUARE], params.square);
        const uint2 pairs = pack_bf16(params.value);
        static_cast<uint32_t *>(u.bf16_params)[flat / 2] = pairs.x;
        static_cast<uint32_t *>(u.bf16_params)[second / 2] = pairs.y;
    }
    __device__ void publish(const Run &run) const {
        const uint32_t to = shared_address(run.rest) + home;
        const uint2 pairs = pack_bf16(params.value);
        const int end = CLUSTER_OWNERS + run.workers;
        if (is_bias) {
            for (int block = CLUSTER_OWNERS; block < end; block++)
                send(block, to, params.value, run.delivered());
            return;
        }
#pragma unroll 4
        for (int block = CLUSTER_OWNERS; block < end; block++) {
            send(block, to, pairs.x, run.delivered());
            send(block, to + 8 * CELL, pairs.y, run.delivered());
        }
    }
};

// In the workers' order, four at a time so that their loads overlap.
template <int WIDTH>
static __device__ float4 sum_workers(const Run &run, int number) {
    const float4 *inbox = reinterpret_cast<const float4 *>(run.rest) + number;
    const auto four = [&](int first) {
        float4 part[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            part[i] = first + i < run.workers ? inbox[(first + i) * pieces_in(WIDTH)] : float4{};
        return (part[0] + part[1]) + (part[2] + part[3]);
    };
    return run.workers > 4 ? four(0) + four(4) : four(0);
}

template <int WIDTH>
static __device__ __forceinline__ void own_params(const TeamWork &work, const Update &u,
                                                  const Run &run) {
    constexpr int PIECES = pieces_in(WIDTH) / OWNER_THREADS;
    const int owner = blockIdx.x, lane = threadIdx.x % WARP;
    const int loss_piece = HELD_TILES * 2 * WIDTH + (work.net.size - work.net.first_bias) / 4;
    const bool reports = owner == BIAS_OWNER && threadIdx.x == OWNER_THREADS - 1;
    StepResult *results = u.step.results + step_index(u.step);
    Piece pieces[PIECES];
    int expected = owner == BIAS_OWNER ? work.runners : 0;
#pragma unroll
    for (int i = 0; i < PIECES; i++) {
        if (threadIdx.x < OWNER_THREADS)
            pieces[i].find(work, i * OWNER_THREADS + threadIdx.x, owner);
        if (pieces[i].flat >= 0) pieces[i].load(u);
        expected += __syncthreads_count(pieces[i].flat >= 0);
    }
    if (threadIdx.x >= OWNER_THREADS) return;

    for (int s = 0; s < run.steps; s++) {
        const Coefs coefs = run.post.steps[s].coefs;
        double *squares = run.post.squares[s & 1], own = 0;
        if (threadIdx.x == 0) {
            run.delivered().arrive_expecting(expected * run.workers * CELL);
            run.squared(s).arrive_expecting(sizeof run.post.squares[0]);
        }
        run.delivered().wait(s, run.alarm);
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            if (pieces[i].flat < 0) continue;
            pieces[i].gradient = sum_workers<WIDTH>(run, i * OWNER_THREADS + threadIdx.x);
            own += add_squares(0, pieces[i].gradient);
        }
        float4 loss = {};
        for (int runner = 0; reports && runner < work.runners; runner++)
            loss = loss + sum_workers<WIDTH>(run, loss_piece + runner);
        own = lanes_sum(own);
        if (lane < CLUSTER_OWNERS)
            send(lane, shared_address(&squares[(owner * OWNER_THREADS + threadIdx.x) / WARP]), own,
                 run.squared(s));
        run.squared(s).wait(s / 2, run.alarm);

        static_assert(OWNER_WARPS == 3 * WARP);
        const double norm =
            sqrt(lanes_sum(squares[lane] + squares[WARP + lane] + squares[2 * WARP + lane]));
        const float clip = clip_factor(u.rule.clip, norm);
#pragma unroll
        for (Piece &piece : pieces) {
            if (piece.flat < 0) continue;
            if (norm_is_finite(norm))
                piece.params.update(piece.gradient, clip, u.rule, coefs, piece.is_bias);
            piece.publish(run);
        }
        if (reports) results[s] = {norm, loss.x + loss.y + loss.z + loss.w, 0};
        // An idle owner's first warp must not open the next step before the rest.
        asm volatile("bar.sync 1, %0;" ::"n"(OWNER_THREADS) : "memory");
    }

#pragma unroll
    for (const Piece &piece : pieces)
        if (piece.flat >= 0) piece.store(u);
}

template <int WIDTH>
static __global__ void __launch_bounds__(most_threads(WIDTH), 1)
    cluster_kernel(const __grid_constant__ TeamWork work, const __grid_constant__ Update update,
                   int steps, int *stalled) {
    extern __shared__ __align__(128) char shared[];
    const Run run = {*reinterpret_cast<Post *>(shared),
                     shared + sizeof(Post),
                     steps,
                     int(gridDim.x) - CLUSTER_OWNERS,
                     {stalled, STALLED_IN_EXCHANGE}};
    if (threadIdx.x == 0) {
        run.delivered().init(1), run.squared(0).init(1), run.squared(1).init(1);
        publish_barriers();
    }
    follow_previous_kernel();
    static_assert(CLUSTER_STEPS <= most_threads(WIDTH));
    if (threadIdx.x < steps)
        run.post.steps[threadIdx.x] = update.step.steps[step_index(update.step) + threadIdx.x];
    using Team = Team<WIDTH>;
    const Team team(work, run.rest);
    team.prepare();
    cluster_sync();

    // No block leaves while its messages are on their way.
    if (blockIdx.x < CLUSTER_OWNERS) return own_params<WIDTH>(work, update, run), cluster_sync();
    const int warpgroup = warpgroup_index();
    const Worker<WIDTH> worker = {work, run};
    if (warpgroup == Team::FETCHER)
        Fetcher<WIDTH>(team).fetch_first(run.post.steps[0], worker.first);
    team.fetch_net();
    if (warpgroup == Team::FETCHER) Fetcher<WIDTH>(team).start_runners();
    Team::play(
        warpgroup, [&] { worker.fetch_rows(team), cluster_sync(); },
        [&](int number) {
            worker.keep_gradient({team, number}), cluster_sync();
        },
        [&](int number) {
            worker.run_rows({team, number}), cluster_sync();
        });
}

static Grid cluster_grid(const TeamNet &net, const Stage &stage, int workers) {
    const int blocks = CLUSTER_OWNERS + workers, inbox = workers * pieces_in(net.width) * CELL;
    return {blocks, most_threads(net.width), int(sizeof(Post)) + max_int(stage.shared_bytes, inbox),
            blocks};
}

static auto kernel_for(const TeamNet &net) {
    return net.width == TILE ? cluster_kernel<TILE> : cluster_kernel<2 * TILE>;
}

cudaError_t launch_cluster(Queue queue, const TeamWork *work, Update update, int workers, int steps,
                           int *stalled) {
    return launch(queue, cluster_grid(work->net, work->stage, workers), kernel_for(work->net),
                  *work, update, steps, stalled);
}

bool cluster_fits(const TeamPlan *plan, int workers) {
    const Grid grid = cluster_grid(plan->net, plan->stage[0], workers);
    if (grid.shared_bytes > MAX_SHARED_BYTES) return false;
    const Launch attempt({}, grid, kernel_for(plan->net));
    int clusters = 0;
    cudaOccupancyMaxActiveClusters(&clusters, kernel_for(plan->net), &attempt.config);
    return clusters > 0;
}
