// Small nets at small batches: one cluster runs hundreds of steps without leaving the chip. Worker
// blocks take the rows. Owner blocks keep the master weights and moments in their registers. A
// step is three exchanges through shared memory: gradients, squares, new weights.
#include "kernels/cuda/hopper/team.cuh"
#include "kernels/cuda/update.cuh"

// Owner j has chunk j of each held tile, thread for thread as the workers hold it, so a piece
// travels as one float4. One more piece, at the last owner, has the biases and then the loss.
constexpr int BIAS_PIECE = HELD_TILES, PIECES = HELD_TILES + 1, BIAS_OWNER = CLUSTER_OWNERS - 1;
static_assert(CLUSTER_OWNERS * 8 == TILE);

struct Inbox {
    double squares[CLUSTER_OWNERS * BLOCK / WARP];
    float4 gradient[CLUSTER_WORKERS][PIECES][BLOCK];
};
static_assert(sizeof(Inbox) + CLUSTER_STEPS * sizeof(Step) <= MAX_SHARED_BYTES);

static __device__ void send(uint32_t to, int block, uint32_t bits) {
    asm volatile("st.shared::cluster.b32 [%0], %1;" ::"r"(in_block(to, block)), "r"(bits)
                 : "memory");
}
static __device__ void send(uint32_t to, int block, double value) {
    asm volatile("st.shared::cluster.f64 [%0], %1;" ::"r"(in_block(to, block)), "d"(value)
                 : "memory");
}
static __device__ void send(uint32_t to, int block, float4 v) {
    asm volatile("st.shared::cluster.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(in_block(to, block)),
                 "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w)
                 : "memory");
}

// How many of a held tile's chunks have weights in this thread's rows.
static __device__ int live_chunks(const TeamPlan &plan, const HeldTile &held) {
    if (held.layer < 0) return 0;
    const Layer &layer = plan.layer[held.layer];
    return held.down + fragment_row() < layer.out_pad ? (layer.in_pad - held.across) / 8 : 0;
}

static __device__ __forceinline__ void send_gradient(const Team &team, Inbox &inbox, int worker) {
    const TeamPlan &plan = team.plan;
#pragma unroll
    for (int i = 0; i < HELD_TILES; i++) {
        const int chunks = live_chunks(plan, team.share.held[team.warpgroup][i]);
        if (chunks == 0) continue;
        const uint32_t to = shared_address(&inbox.gradient[worker][i][threadIdx.x]);
#pragma unroll
        for (int j = 0; j < CLUSTER_OWNERS; j++) {
            const float *g = team.gradient[i] + 4 * j;
            if (j < chunks) send(to, j, float4{g[0], g[1], g[2], g[3]});
        }
    }
    const uint32_t biases = shared_address(inbox.gradient[worker][BIAS_PIECE]);
    const auto send_flat = [&](int index, float value) {
        send(biases + 4 * (index - plan.first_bias), BIAS_OWNER, __float_as_uint(value));
    };
    team.each_bias(send_flat);
    if (team.warpgroup > 0) return;
    const float loss = lanes_sum(team.loss.loss);
    if (threadIdx.x % WARP == 0) send_flat(plan.size + threadIdx.x / WARP, loss);
}

static __device__ __forceinline__ void work_rows(const TeamWork &work, char *shared,
                                                 const Step *steps, int count, int workers) {
    const int worker = blockIdx.x - CLUSTER_OWNERS, first = worker * TILE, stride = workers * TILE;
    Team team(work, 0, shared);
    team.fetch(steps[0], first, 0);
    load_net(work, shared);
    cluster_sync(); // every block has started
    for (int s = 0; s < count; s++) {
        for (int row = first; row < work.batch.micro_batch; row += stride) {
            const bool last = row + stride >= work.batch.micro_batch;
            if (s + last < count)
                team.fetch(steps[s + last], last ? first : row + stride, team.buffer ^ 1);
            team.forward(steps[s], row, true);
            team.backward();
            if (!last) team.next_tile();
        }
        send_gradient(team, *reinterpret_cast<Inbox *>(shared), worker);
        cluster_arrive();
        team.forget_gradient();
        team.next_tile();
        cluster_wait();
        cluster_sync();
        cluster_sync();
        publish_to_tensor_cores();
    }
}

// Four parameters of an owner's thread: two pairs of weights eight units apart, or four biases.
struct Piece {
    FourParams params;
    int flat = -1, second; // each pair's place in the flat arrays; -1 if this thread has none
    uint32_t home;         // its place in the workers' shared memory

    __device__ void find(const TeamPlan &plan, int piece, int owner) {
        if (piece == BIAS_PIECE) {
            const int index = plan.first_bias + 4 * threadIdx.x;
            if (owner == BIAS_OWNER && index < plan.size) flat = index;
            second = index + 2;
            home = plan.bias_at + 16 * threadIdx.x;
            return;
        }
        const HeldTile &held = plan.share[0].held[warpgroup_index()][piece];
        if (owner >= live_chunks(plan, held)) return;
        const Layer &layer = plan.layer[held.layer];
        const int unit = held.down + fragment_row();
        const int input = held.across + 8 * owner + fragment_column();
        flat = layer.weight + unit * layer.in_pad + input;
        second = flat + 8 * layer.in_pad;
        home = weight_offset(layer, unit, input);
    }
    __device__ float4 load(const float *array) const {
        return {array[flat], array[flat + 1], array[second], array[second + 1]};
    }
    __device__ void store(float *array, float4 v) const {
        array[flat] = v.x, array[flat + 1] = v.y, array[second] = v.z, array[second + 1] = v.w;
    }
    __device__ void publish(uint32_t shared, int block, bool is_bias) const {
        if (is_bias) return send(shared + home, block, params.value);
        const uint2 pairs = pack_bf16(params.value);
        send(shared + home, block, pairs.x);
        send(shared + home + 8 * 16, block, pairs.y);
    }
};

static __device__ float4 sum_workers(const Inbox &inbox, int piece, int thread, int workers) {
    float4 sum = inbox.gradient[0][piece][thread];
#pragma unroll
    for (int worker = 1; worker < CLUSTER_WORKERS; worker++)
        if (worker < workers) sum = sum + inbox.gradient[worker][piece][thread];
    return sum;
}

static __device__ __forceinline__ void own_params(const TeamPlan &plan, const Update &u,
                                                  char *shared, const Step *steps, int count,
                                                  int workers) {
    Inbox &inbox = *reinterpret_cast<Inbox *>(shared);
    const int owner = blockIdx.x, lane = threadIdx.x % WARP,
              loss_thread = (plan.size - plan.first_bias) / 4;
    StepResult *results = u.step.results + step_index(u.step);
    Piece pieces[PIECES];
#pragma unroll
    for (int i = 0; i < PIECES; i++) {
        Piece &piece = pieces[i];
        piece.find(plan, i, owner);
        if (piece.flat >= 0)
            piece.params = {piece.load(u.state[STATE_PARAMS]), piece.load(u.state[STATE_MEAN]),
                            piece.load(u.state[STATE_SQUARE])};
    }
    cluster_sync();

    for (int s = 0; s < count; s++) {
        const Coefs coefs = steps[s].coefs;
        float4 gradient[PIECES];
        double squares = 0;
        cluster_sync();
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            if (pieces[i].flat < 0) continue;
            gradient[i] = sum_workers(inbox, i, threadIdx.x, workers);
            squares += add_squares(0, gradient[i]);
        }
        squares = lanes_sum(squares);
        if (lane < CLUSTER_OWNERS)
            send(shared_address(&inbox.squares[(owner * BLOCK + threadIdx.x) / WARP]), lane,
                 squares);
        cluster_arrive();
        const bool reports = owner == BIAS_OWNER && threadIdx.x == BLOCK - 1;
        const float4 loss =
            reports ? sum_workers(inbox, BIAS_PIECE, loss_thread, workers) : float4{};
        cluster_wait();

        const double norm = sqrt(lanes_sum(inbox.squares[lane] + inbox.squares[WARP + lane]));
        const float clip = clip_factor(u.rule.clip, norm);
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            if (pieces[i].flat < 0 || !norm_is_finite(norm)) continue;
            pieces[i].params.update(gradient[i], clip, u.rule, coefs, i == BIAS_PIECE);
#pragma unroll
            for (int worker = 0; worker < CLUSTER_WORKERS; worker++)
                if (worker < workers)
                    pieces[i].publish(shared_address(shared), CLUSTER_OWNERS + worker,
                                      i == BIAS_PIECE);
        }
        cluster_arrive();
        if (reports) results[s] = {norm, loss.x + loss.y + loss.z + loss.w, 0};
        cluster_wait();
    }

#pragma unroll
    for (const Piece &piece : pieces) {
        if (piece.flat < 0) continue;
        piece.store(u.state[STATE_PARAMS], piece.params.value);
        piece.store(u.state[STATE_MEAN], piece.params.mean);
        piece.store(u.state[STATE_SQUARE], piece.params.square);
        const uint2 pairs = pack_bf16(piece.params.value);
        static_cast<uint32_t *>(u.bf16_params)[piece.flat / 2] = pairs.x;
        static_cast<uint32_t *>(u.bf16_params)[piece.second / 2] = pairs.y;
    }
}

// The launch's Step records come last in shared memory.
static __host__ __device__ int steps_at(const TeamPlan &plan) {
    return max_int(plan.shared_bytes, sizeof(Inbox));
}

static __global__ void __launch_bounds__(BLOCK, 1)
    cluster_kernel(const __grid_constant__ TeamWork work, const __grid_constant__ Update update,
                   int count) {
    extern __shared__ __align__(128) char shared[];
    Step *steps = reinterpret_cast<Step *>(shared + steps_at(work.plan));
    const int workers = gridDim.x - CLUSTER_OWNERS;
    follow_previous_kernel();
    if (threadIdx.x < count)
        steps[threadIdx.x] = update.step.steps[step_index(update.step) + threadIdx.x];
    static_assert(CLUSTER_STEPS <= BLOCK);
    clear_team_memory(work.plan, shared);
    if (blockIdx.x < CLUSTER_OWNERS)
        own_params(work.plan, update, shared, steps, count, workers);
    else
        work_rows(work, shared, steps, count, workers);
}

static Grid cluster_grid(const TeamPlan &plan, int workers) {
    const int blocks = CLUSTER_OWNERS + workers;
    return {blocks, BLOCK, steps_at(plan) + CLUSTER_STEPS * int(sizeof(Step)), blocks};
}

cudaError_t launch_cluster(Queue queue, const TeamWork *work, Update update, int workers,
                           int steps) {
    return launch(queue, cluster_grid(work->plan, workers), cluster_kernel, *work, update, steps);
}

bool cluster_fits(const TeamPlan *plan, int workers) {
    const Grid grid = cluster_grid(*plan, workers);
    if (grid.shared_bytes > MAX_SHARED_BYTES) return false;
    const Launch attempt({}, grid, cluster_kernel);
    int clusters = 0;
    return cudaOccupancyMaxActiveClusters(&clusters, cluster_kernel, &attempt.config) ==
               cudaSuccess &&
           clusters > 0;
}
