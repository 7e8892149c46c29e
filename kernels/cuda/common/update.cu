// The end of a step in one pass over the parameters: norm, clip, optimizer and the bf16 copy.
#include "kernels/cuda/common/gather.cuh"
#include "kernels/cuda/common/loss.cuh"
#include "kernels/cuda/common/update.cuh"

// Every block adds the same parts in the same order, which spares a kernel and a barrier.
static __device__ double gradient_norm(const SquareParts &squares) {
    double sum = 0;
    // A fourth load in flight would spill registers.
    add_terms<3>(squares.part, 1, threadIdx.x, squares.count, BLOCK,
                 [&](double part) { sum += part; });
    return sqrt(block_sum(sum));
}

static __device__ void update_params(const Update &u, Coefs coefs, bool has_rows, int block,
                                     int blocks) {
    const auto array = [&](State state) { return reinterpret_cast<float4 *>(u.state[state]); };
    const size_t count = u.size / 4;
    size_t i = size_t(block) * BLOCK + threadIdx.x;
    FourParams params = {};
    float4 gradient = {};
    const auto load_state = [&] {
        if (i < count)
            params = {array(STATE_PARAMS)[i], array(STATE_MEAN)[i], array(STATE_SQUARE)[i]};
    };
    const auto load_gradient = [&] {
        if (i < count) gradient = reinterpret_cast<const float4 *>(u.gradient)[i];
    };
    load_state(); // while the previous kernel ends
    pdl_wait();
    load_gradient(); // while the norm is summed
    const double norm = gradient_norm(u.squares);
    if (!norm_is_finite(norm) || !has_rows) return;
    const float clip = clip_factor(u.rule.clip, norm);
    for (; i < count; i += size_t(blocks) * BLOCK, load_state(), load_gradient()) {
        params.update(gradient, clip, u.rule, coefs, 4 * i >= u.first_bias);
        array(STATE_PARAMS)[i] = params.value;
        array(STATE_MEAN)[i] = params.mean;
        array(STATE_SQUARE)[i] = params.square;
        if (u.bf16_params) static_cast<uint2 *>(u.bf16_params)[i] = pack_bf16(params.value);
    }
}

// The norm and the loss have a block each, since one would take longer over both than the update.
constexpr int REPORTERS = 2;
static __device__ void report(const Update &u, StepResult &result, int block) {
    pdl_wait();
    if (block == 0) {
        const double norm = gradient_norm(u.squares);
        if (threadIdx.x == 0) result.norm = norm;
    } else {
        const float loss = total_loss(u.losses).loss;
        if (threadIdx.x == 0) result.loss = loss, result.hits = 0;
    }
}

// The first blocks report the step's result, the next `gatherers` gather the next batch, and the
// rest update the parameters.
template <bool SEATS>
static __global__ void __launch_bounds__(BLOCK, blocks_in_sm(SEATS ? 4 : 6))
    update_kernel(Update u, DeviceMatrix next_x, Batch next, int gatherers) {
    if (SEATS) u = seat_update(u);
    if (!SEATS) u.step.seats = next.step.seats = {};
    const int index = step_index(u.step), block = int(blockIdx.x) - REPORTERS;
    const Step &step = u.step.steps[index];
    if (block >= gatherers)
        return update_params(u, step.coefs, step.rows > 0, block - gatherers,
                             gridDim.x - REPORTERS - gatherers);
    if (block >= 0) return gather_rows<bf16>(next_x, next, block, gatherers);
    report(u, u.step.results[index], blockIdx.x);
}

cudaError_t launch_update(Queue queue, Update update, DeviceMatrix next_x, Batch next) {
    const int gatherers = next_x.data ? striding_blocks(queue, gather_items(next_x)) : 0;
    const int seats = queue.seats.count,
              most =
                  seats ? max_int(1, 8 * queue.card.sms / seats - REPORTERS) : 6 * queue.card.sms;
    const int updaters = min_int(ceil_div(update.size / 4, BLOCK), most);
    return launch(queue, {REPORTERS + gatherers + updaters},
                  seats ? update_kernel<true> : update_kernel<false>, update, next_x, next,
                  gatherers);
}

static __global__ void copy_kernel(float4 *to, const float4 *from, size_t count, Seats seats,
                                   const __grid_constant__ SeatMarks marks) {
    pdl_wait();
    const size_t i = size_t(blockIdx.x) * BLOCK + threadIdx.x;
    if (i < count && marks.marked[seat_of(seats)]) in_seat(seats, to)[i] = in_seat(seats, from)[i];
}

cudaError_t launch_copy(Queue queue, float *to, const float *from, size_t count,
                        const SeatMarks *marks) {
    return launch(queue, {ceil_div(count / 4, BLOCK)}, copy_kernel, reinterpret_cast<float4 *>(to),
                  reinterpret_cast<const float4 *>(from), count / 4, queue.seats, *marks);
}

static __global__ void round_kernel(uint2 *to, const float4 *from, size_t count) {
    pdl_wait();
    const size_t i = size_t(blockIdx.x) * BLOCK + threadIdx.x;
    if (i < count) to[i] = pack_bf16(from[i]);
}

cudaError_t launch_round(Queue queue, void *bf16, const float *from, size_t count) {
    return launch(queue, {ceil_div(count / 4, BLOCK)}, round_kernel, static_cast<uint2 *>(bf16),
                  reinterpret_cast<const float4 *>(from), count / 4);
}

static __global__ void advance_kernel(int *cursor, int records) {
    pdl_wait();
    *cursor += records;
}

cudaError_t launch_advance(Queue queue, int *cursor, int records) {
    queue.seats = (Seats){};
    return launch(queue, {1, 1}, advance_kernel, cursor, records);
}
