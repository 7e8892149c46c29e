// Small nets at small batches: one thread block cluster runs hundreds of steps without leaving the
// chip. It works like a parameter server. Worker blocks take the rows, as blocks of the rows kernel
// do. Owner blocks each keep a shard of the fp32 weights and moments in their registers. A step is
// three exchanges through distributed shared memory:
//
//   WORKERS, up to 8                                     OWNERS, 8
//
//   wgrad consumers' registers --- 1. gradients -------> inbox in shared memory
//                                                          | added in the workers' order
//                                                        registers <-- 2. sums of squares --> all
//                                                          | norm, clip, optimizer         owners
//   weights in shared memory <---- 3. bf16 weights ------ registers
//
// Every exchange is st.async, and each receiver counts the bytes that arrive on an mbarrier. That
// takes half as long as a barrier across the cluster.
#include "kernels/cuda/cluster/cluster.h"
#include "kernels/cuda/common/update.cuh"
#include "kernels/cuda/rows/instance.cuh"
#include "kernels/cuda/rows/row_consumer.cuh"
#include "kernels/cuda/rows/wgrad_consumer.cuh"
#include "kernels/cuda/sm90/st_async.cuh"

constexpr int OWNER_THREADS = 3 * WARPGROUP;

// Owner j has columns 8 j to 8 j + 7 of each gradient tile. Its threads match the wgrad consumers'
// threads, so a thread's four values there travel as one 16-byte piece. The last owner also has the
// biases, followed by the loss.
constexpr int BIAS_OWNER = CLUSTER_OWNERS - 1, OWNER_WARPS = CLUSTER_OWNERS * OWNER_THREADS / WARP;
static_assert(CLUSTER_OWNERS * 8 == TILE);

// The start of every block's shared memory. The rest is a worker's RowsBlock, or an owner's inbox
// of pieces. An owner with no weights to send can fall a step behind the others, so even and odd
// steps have their own sums of squares.
struct alignas(128) ClusterHeader {
    uint64_t received,
        // These are mbarriers. `received` counts an owner's gradients, or a worker's weights.
        squares_full[2];
    double squares[2][OWNER_WARPS];
    Step steps[CLUSTER_STEPS];
};

struct ClusterContext {
    ClusterHeader &header;
    char *rest;
    int steps, workers;
    Watchdog watchdog;

    __device__ Mbarrier received() const { return {shared_address(&header.received)}; }
    __device__ Mbarrier squares_full(int step) const {
        return {shared_address(&header.squares_full[step & 1])};
    }
};

// Pieces are numbered by tile and then by the wgrad consumers' thread. The biases count as one more
// tile.
static __host__ __device__ constexpr int pieces_in(int width) {
    return (MAX_WGRAD_TILES + 1) * 2 * width;
}

// How many of a gradient tile's chunks of eight columns have weights in this thread's rows.
static __device__ int live_chunks(const WgradExtent &extent) {
    return fragment_row() < extent.rows() ? max(0, extent.columns()) / 8 : 0;
}

// A worker's tiles of rows, and its place in the owners' inboxes.
template <int WIDTH>
struct ClusterWorker {
    const RowsArgs &args;
    const ClusterContext &cluster;
    const int number = blockIdx.x - CLUSTER_OWNERS;
    const int first = number * args.row_consumers * TILE,
              stride = cluster.workers * args.row_consumers * TILE;
    const uint32_t inbox = shared_address(cluster.rest) + number * pieces_in(WIDTH) * CELL;

    __device__ bool is_last(int row) const { return row + stride >= args.batch.micro_batch; }
    // Sends the gradient of the bias at `index` of the flat arrays. Indices past their end are for
    // the loss.
    __device__ void send_flat(int index, float value) const {
        const uint32_t biases = inbox + MAX_WGRAD_TILES * 2 * WIDTH * CELL;
        st_async(BIAS_OWNER, biases + 4 * (index - args.net.first_bias), value, cluster.received());
    }

    __device__ __forceinline__ void fetch_rows(RowProducer<WIDTH> producer) const {
        for (int s = 0, row = first; s < cluster.steps;) {
            const bool last = is_last(row);
            s += last, row = last ? first : row + stride;
            producer.serve(s < cluster.steps, cluster.header.steps[min(s, cluster.steps - 1)], row);
        }
    }

    template <class Consumer>
    __device__ __forceinline__ void run_rows(Consumer consumer) const {
        if (consumer.number >= args.row_consumers) return;
        const bool counts_weights = consumer.number == 0 && threadIdx.x % WARPGROUP == 0;
        for (int s = 0; s < cluster.steps; s++) {
            for (int row = first;; row += stride) {
                consumer.run(cluster.header.steps[s], row);
                if (is_last(row)) break;
            }
            const float loss = warp_sum(consumer.loss.loss);
            consumer.loss = {};
            if (threadIdx.x % WARP == 0)
                send_flat(args.net.size + 4 * consumer.number + threadIdx.x / WARP % 4, loss);
            if (counts_weights)
                cluster.received().arrive_expect_tx(4 * args.net.size - 2 * args.net.first_bias);
            cluster.received().template wait<true>(s, cluster.watchdog);
            fence_async_proxy();
        }
    }

    __device__ __forceinline__ void send_gradient(WgradConsumer<WIDTH> wgrad_consumer) const {
        const int bias_index[2] = {wgrad_consumer.bias_index(fragment_column()),
                                   wgrad_consumer.bias_index(fragment_column() + 1)};
        uint32_t chunks = 0; // each tile's live_chunks, in four bits
        for (int i = 0; i < args.segment.wgrad_tiles; i++)
            chunks |=
                live_chunks(WgradExtent(args.net, args.segment.wgrad[i], wgrad_consumer.number))
                << 4 * i;
        const auto send_tile = [&](int i) {
            const uint32_t to = inbox + (i * wgrad_consumer.THREADS + threadIdx.x) * CELL;
            wgrad_consumer.fence_tile(i);
            const float *g = wgrad_consumer.gradient[i];
#pragma unroll
            for (int j = 0; j < (i == 0 ? PAD : TILE) / 8; j++, g += 4)
                if (j / 2 * 2 < (chunks >> 4 * i & 15))
                    st_async(j, to, float4{g[0], g[1], g[2], g[3]}, cluster.received());
        };

        wgrad_consumer.start_row_consumers();
        for (int s = 0; s < cluster.steps; s++) {
            wgrad_consumer.zero_gradient();
            for (int row = first;; row += stride) {
                const bool last = is_last(row), more = !last || s + 1 < cluster.steps;
                wgrad_consumer.serve(more, cluster.header.steps[s + (last && more)],
                                     last ? first : row + stride, [&](int consumer, int i) {
                                         mma_wait<0>();
                                         if (last && consumer == args.row_consumers - 1)
                                             send_tile(i);
                                     });
                if (last) break;
            }
#pragma unroll
            for (int half = 0; half < 2; half++) {
                if (bias_index[half] < 0) continue;
                send_flat(bias_index[half], wgrad_consumer.bias(half));
                send_flat(bias_index[half] + 8, wgrad_consumer.bias(2 + half));
            }
        }
    }
};

// Four parameters of an owner's thread: two pairs of weights eight units apart, or four biases.
struct Piece {
    FourParams params;
    float4 gradient;
    int flat = -1, second; // each pair's place in the flat arrays; -1 if there is no such piece
    uint32_t worker_byte;  // its byte in the workers' shared memory
    bool is_bias;

    __device__ void find(const RowsArgs &args, int number, int owner) {
        const RowsNet &net = args.net;
        const int tile = number / (2 * net.width), thread = number % (2 * net.width);
        is_bias = tile == MAX_WGRAD_TILES;
        if (is_bias && owner == BIAS_OWNER && net.first_bias + 4 * thread < net.size) {
            flat = net.first_bias + 4 * thread, second = flat + 2;
            int l = net.layers - 1;
            while (int(net.layer[l].bias) > flat) l--;
            worker_byte = bias_byte(net, l, flat - net.layer[l].bias);
        }
        if (tile >= args.segment.wgrad_tiles) return;
        const WgradExtent extent(net, args.segment.wgrad[tile], thread / WARPGROUP);
        if (owner >= live_chunks(extent)) return;
        const int unit = extent.down + fragment_row();
        const int input = extent.across + 8 * owner + fragment_column();
        flat = extent.tile.first_weight + unit * extent.tile.in_pad + input;
        second = flat + 8 * extent.tile.in_pad;
        worker_byte = weight_byte(net, extent.tile.layer, unit, input);
    }
    __device__ void broadcast(const ClusterContext &cluster) const {
        const uint32_t to = shared_address(cluster.rest) + worker_byte;
        const uint2 pairs = pack_bf16(params.value);
        const int end = CLUSTER_OWNERS + cluster.workers;
        if (is_bias) {
            const FourBiases terms(params.value);
#pragma unroll 4
            for (int block = CLUSTER_OWNERS; block < end; block++) {
                st_async(block, to, terms.high, cluster.received());
                st_async(block, to + CELL, terms.low, cluster.received());
            }
            return;
        }
#pragma unroll 4
        for (int block = CLUSTER_OWNERS; block < end; block++) {
            st_async(block, to, pairs.x, cluster.received());
            st_async(block, to + 8 * CELL, pairs.y, cluster.received());
        }
    }
};

// Adds the workers' copies of a piece in a fixed order, four at a time so that the loads overlap.
template <int WIDTH>
static __device__ float4 sum_workers(const ClusterContext &cluster, int number) {
    const float4 *inbox = reinterpret_cast<const float4 *>(cluster.rest) + number;
    const auto four = [&](int first) {
        float4 part[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            part[i] =
                first + i < cluster.workers ? inbox[(first + i) * pieces_in(WIDTH)] : float4{};
        return (part[0] + part[1]) + (part[2] + part[3]);
    };
    return cluster.workers > 4 ? four(0) + four(4) : four(0);
}

template <int WIDTH>
static __device__ __forceinline__ void own_params(const RowsArgs &args, const StepRef &ref,
                                                  const Update &u, const ClusterContext &cluster) {
    constexpr int PIECES = pieces_in(WIDTH) / OWNER_THREADS;
    const int owner = blockIdx.x, lane = threadIdx.x % WARP;
    const int loss_piece = MAX_WGRAD_TILES * 2 * WIDTH + (args.net.size - args.net.first_bias) / 4;
    const bool reports = owner == BIAS_OWNER && threadIdx.x == OWNER_THREADS - 1;
    StepResult *results = u.step.results + step_index(ref);
    Piece pieces[PIECES];
    int expected = owner == BIAS_OWNER ? args.row_consumers : 0;
#pragma unroll
    for (int i = 0; i < PIECES; i++) {
        if (threadIdx.x < OWNER_THREADS)
            pieces[i].find(args, i * OWNER_THREADS + threadIdx.x, owner);
        if (pieces[i].flat >= 0)
            pieces[i].params = FourParams::load_pairs(u, pieces[i].flat, pieces[i].second);
        expected += __syncthreads_count(pieces[i].flat >= 0);
    }
    if (threadIdx.x >= OWNER_THREADS) return;

    for (int s = 0; s < cluster.steps; s++) {
        const Coefs coefs = cluster.header.steps[s].coefs;
        const bool has_rows = cluster.header.steps[s].rows > 0;
        double *squares = cluster.header.squares[s & 1], own = 0;
        if (threadIdx.x == 0) {
            cluster.received().arrive_expect_tx(expected * cluster.workers * CELL);
            cluster.squares_full(s).arrive_expect_tx(sizeof cluster.header.squares[0]);
        }
        cluster.received().template wait<true>(s, cluster.watchdog);
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            if (pieces[i].flat < 0) continue;
            pieces[i].gradient = sum_workers<WIDTH>(cluster, i * OWNER_THREADS + threadIdx.x);
            own += add_squares(0, pieces[i].gradient);
        }
        float4 loss = {};
        for (int consumer = 0; reports && consumer < args.row_consumers; consumer++)
            loss = loss + sum_workers<WIDTH>(cluster, loss_piece + consumer);
        own = warp_sum(own);
        if (lane < CLUSTER_OWNERS)
            st_async(lane, shared_address(&squares[(owner * OWNER_THREADS + threadIdx.x) / WARP]),
                     own, cluster.squares_full(s));
        cluster.squares_full(s).template wait<true>(s / 2, cluster.watchdog);

        static_assert(OWNER_WARPS == 3 * WARP);
        const double norm =
            sqrt(warp_sum(squares[lane] + squares[WARP + lane] + squares[2 * WARP + lane]));
        const float clip = clip_factor(u.rule.clip, norm);
#pragma unroll
        for (Piece &piece : pieces) {
            if (piece.flat < 0) continue;
            if (norm_is_finite(norm) && has_rows)
                piece.params.update(piece.gradient, clip, u.rule, coefs, piece.is_bias);
            piece.broadcast(cluster);
        }
        if (reports)
            results[s * records_in_step(ref)] = {norm, loss.x + loss.y + loss.z + loss.w, 0};
        // In an owner that expects no gradients, nothing else keeps the first warp from starting
        // the mbarriers' next phase before the other warps have seen this one.
        named_barrier_sync(1, OWNER_THREADS);
    }

#pragma unroll
    for (const Piece &piece : pieces)
        if (piece.flat >= 0) piece.params.store_pairs(u, piece.flat, piece.second);
}

template <int WIDTH, class Fast, bool USUAL>
static __global__ void __launch_bounds__(most_threads(WIDTH), 1)
    cluster_kernel(const __grid_constant__ RowsArgs args, const __grid_constant__ Update update,
                   int steps, int *stalled) {
    extern __shared__ __align__(128) char shared[];
    const KnownArgs<USUAL> known = {args.batch, args.objective};
    const StepRef &ref = known.batch.step;
    const ClusterContext cluster = {*reinterpret_cast<ClusterHeader *>(shared),
                                    shared + sizeof(ClusterHeader),
                                    steps,
                                    int(gridDim.x) - CLUSTER_OWNERS,
                                    {stalled, STALLED_IN_EXCHANGE}};
    if (threadIdx.x == 0) {
        cluster.received().init(1), cluster.squares_full(0).init(1),
            cluster.squares_full(1).init(1);
        fence_mbarrier_init();
    }
    pdl_wait();
    static_assert(CLUSTER_STEPS <= most_threads(WIDTH));
    if (threadIdx.x < steps)
        cluster.header.steps[threadIdx.x] =
            ref.steps[step_index(ref) + threadIdx.x * records_in_step(ref)];
    using ThisBlock = RowsBlock<WIDTH>;
    const ThisBlock block(args, known, cluster.rest);
    block.prepare();
    cluster_sync();

    // Every block ends with cluster_sync, so that none exits while its stores are on their way.
    if (blockIdx.x < CLUSTER_OWNERS)
        return own_params<WIDTH>(args, ref, USUAL ? update : seat_update(update), cluster),
               cluster_sync();
    const int warpgroup = warpgroup_index();
    const ClusterWorker<WIDTH> worker = {args, cluster};
    RowProducer<WIDTH>(block).fetch_first(warpgroup, cluster.header.steps[0], worker.first);
    block.fetch_net(), block.await_copies();
    if (warpgroup == ThisBlock::PRODUCER) RowProducer<WIDTH>(block).start_row_consumers();
    ThisBlock::specialize(
        warpgroup, [&] { worker.fetch_rows(block), cluster_sync(); },
        [&](int number) {
            worker.send_gradient({block, number}), cluster_sync();
        },
        [&](int number) {
            worker.run_rows(RowConsumer<WIDTH, Fast, USUAL>(block, number)), cluster_sync();
        });
}

static LaunchShape cluster_grid(const RowsNet &net, const Segment &segment, int workers) {
    const int blocks = CLUSTER_OWNERS + workers, inbox = workers * pieces_in(net.width) * CELL;
    return {blocks, most_threads(net.width),
            int(sizeof(ClusterHeader)) + max_int(segment.shared_bytes, inbox), blocks};
}

template <int WIDTH, class Fast, bool USUAL>
struct ClusterInstances {
    static constexpr auto KERNEL = cluster_kernel<WIDTH, Fast, USUAL>;
};

cudaError_t launch_cluster(Queue queue, const RowsArgs *args, Update update, int workers, int steps,
                           int *stalled) {
    return launch(queue, cluster_grid(args->net, args->segment, workers),
                  rows_instance<ClusterInstances>(*args), *args, update, steps, stalled);
}

int clusters_at_once(const Card *card, const RowsArgs *args, int workers) {
    const LaunchShape grid = cluster_grid(args->net, args->segment, workers);
    if (grid.shared_bytes > card->shared_bytes) return 0;
    const auto kernel = rows_instance<ClusterInstances>(*args);
    const Launch attempt({nullptr, *card, {}}, grid, kernel);
    int clusters = 0;
    cudaOccupancyMaxActiveClusters(&clusters, kernel, &attempt.config);
    return clusters;
}
