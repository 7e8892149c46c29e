// The clique kernel, which clique.h draws. Its sums have the order of fold_kernel and
// update_kernel, and so their bits.
#include "comm/cuda/barrier.cuh"
#include "kernels/cuda/common/fold.cuh"
#include "kernels/cuda/common/gather.cuh"
#include "kernels/cuda/common/update.cuh"

constexpr int RUN = 4; // terms in flight, which leaves registers for five blocks on an SM
constexpr uint32_t EMPTY = EMPTY_BYTE * 0x01010101U; // a NaN

static __device__ uint4 load_volatile(const void *from) {
    uint4 v;
    asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(from));
    return v;
}

static __device__ void store_volatile(void *to, uint4 v) {
    asm volatile("st.volatile.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.x), "r"(v.y),
                 "r"(v.z), "r"(v.w));
}

// An EMPTY word becomes another NaN.
static __device__ uint4 as_words(float4 v) {
    const auto word = [](float value) { return min(__float_as_uint(value), EMPTY - 1); };
    return {word(v.x), word(v.y), word(v.z), word(v.w)};
}

static __device__ float4 as_floats(uint4 v) {
    return {__uint_as_float(v.x), __uint_as_float(v.y), __uint_as_float(v.z), __uint_as_float(v.w)};
}

struct CliqueBlock {
    const CliqueStep &args;
    const Clique &clique = args.clique;
    const bool reports = blockIdx.x == gridDim.x - 1; // the loss and the norm
    const unsigned first = args.peer[clique.rank].first;
    // Of this rank's slice, of which a spare block has no part.
    const unsigned length = blockIdx.x < args.workers ? args.peer[clique.rank].end - first : 0;

    // The rank's subtree number t, at index i of a slot.
    __device__ uint4 own_term(int t, unsigned i) const {
        const float4 *at = args.slots + size_t(t) * args.slot_stride + i;
        if (t < args.own_terms - 1 || args.last_order.count == 1) return as_words(*at);
        return as_words(fold_terms<RUN>(
            args.last_order, [&](unsigned k) { return at[size_t(k) * args.slot_stride]; }));
    }

    // The blocks take the slices in turn, which keeps every link busy. This rank's last subtree
    // needs no inbox to reach its own slice.
    __device__ void scatter() const {
        if (blockIdx.x >= args.workers) return;
        const unsigned takers = clique.ranks - (args.own_terms == 1);
        const unsigned piece = blockIdx.x / takers, pieces = args.workers / takers;
        int owner = clique.rank + 1 + blockIdx.x % takers;
        if (owner >= clique.ranks) owner -= clique.ranks;
        const auto &peer = args.peer[owner];
#pragma unroll 1
        for (int t = 0; piece < pieces && t < args.own_terms - (owner == clique.rank); t++) {
            uint4 *inbox = peer.inbox + size_t(args.first_term + t) * args.inbox_stride;
#pragma unroll 1
            for (unsigned i = piece * BLOCK + threadIdx.x; i < peer.end - peer.first;
                 i += pieces * BLOCK)
                store_volatile(inbox + i, own_term(t, peer.first + i));
        }
    }

    // The gradient at index i of the slice.
    __device__ float4 receive_sum(unsigned i) const {
        const int known = args.own_terms ? args.first_term + args.own_terms - 1 : -1;
        const uint4 own = args.own_terms ? own_term(args.own_terms - 1, first + i) : uint4{};
        uint4 *inbox = args.peer[clique.rank].inbox + i;
        float4 sum;
        clique_poll(clique, NO_GRADIENT, [&] {
            uint32_t largest = 0;
            const auto load = [&](unsigned t) {
                uint4 words = own;
                if (t != known) words = load_volatile(inbox + size_t(t) * args.inbox_stride);
                return as_floats(words);
            };
            sum = fold_terms<RUN>(args.order, load, [&](float4 a, float4 b) {
                for (float term : {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w})
                    largest = max(largest, __float_as_uint(term));
                return a + b;
            });
            return largest != EMPTY;
        });
#pragma unroll 1
        for (int t = 0; t < args.order.count; t++, inbox += args.inbox_stride)
            if (t != known) *inbox = {EMPTY, EMPTY, EMPTY, EMPTY};
        return sum;
    }

    // A step passes two barriers, so `stamp` goes up in twos.
    static __device__ uint64_t sign_of(uint32_t stamp) { return uint64_t(~stamp & 2) << 62; }

    __device__ void sum_slice(uint32_t stamp) const {
#pragma unroll 1
        for (unsigned chunk = blockIdx.x; chunk * args.chunk_size < length; chunk += args.workers) {
            const unsigned end = min((chunk + 1) * args.chunk_size, length);
            double squares = 0;
#pragma unroll 1
            for (unsigned i = chunk * args.chunk_size + threadIdx.x; i < end; i += BLOCK)
                squares = add_squares(squares, args.slots[first + i] = receive_sum(i));
            const uint64_t bits = __double_as_longlong(block_sum(squares)) & INT64_MAX;
            if (threadIdx.x < clique.ranks)
                *(volatile uint64_t *)&clique.signals[threadIdx.x]
                     ->squares[args.first_chunk + chunk] = bits | sign_of(stamp);
        }
    }

    __device__ double receive_norm(uint32_t stamp) const {
        const volatile uint64_t *squares = clique.signals[clique.rank]->squares;
        double sum = 0;
#pragma unroll 1
        for (int chunk = threadIdx.x; chunk < args.all_chunks; chunk += RUN * BLOCK) {
            uint64_t bits[RUN];
            clique_poll(clique, NO_GRADIENT, [&] {
                uint64_t stale = 0;
#pragma unroll
                for (int k = 0; k < RUN; k++)
                    bits[k] = chunk + k * BLOCK < args.all_chunks ? squares[chunk + k * BLOCK]
                                                                  : sign_of(stamp);
                for (uint64_t each : bits) stale |= each ^ sign_of(stamp);
                return stale >> 63 == 0;
            });
            for (uint64_t each : bits) sum += fabs(__longlong_as_double(each));
        }
        return sqrt(block_sum(sum));
    }

    // The loss is one float, so every rank gets all its terms and adds them for itself.
    __device__ void send_loss(uint32_t stamp) const {
        const unsigned at = args.slot_stride - PAD / 4;
        total_losses(args.losses, 4 * size_t(at));
#pragma unroll 1
        for (int t = 0; t < args.own_terms && threadIdx.x < clique.ranks; t++)
            *(volatile uint64_t *)&clique.signals[threadIdx.x]->losses[args.first_term + t] =
                uint64_t(stamp) << 32 | own_term(t, at).x;
    }
    __device__ float receive_loss(uint32_t stamp) const {
        const volatile uint64_t *losses = clique.signals[clique.rank]->losses;
        const auto load = [&](int t) {
            uint64_t word;
            clique_poll(clique, NO_GRADIENT, [&] { return (word = losses[t]) >> 32 == stamp; });
            return __uint_as_float(uint32_t(word));
        };
        return fold_terms<1>(args.order, load, [](float a, float b) { return a + b; });
    }

    // From the spare blocks down, and last in the one that reports.
    __device__ void gather_next_rows() const {
        const unsigned block = (2 * gridDim.x - 2 - blockIdx.x) % gridDim.x;
        if (args.next.x.data && block * BLOCK < gather_items(args.next.x))
            gather_rows<bf16>(args.next.x, args.next.batch, block, gridDim.x);
    }

    __device__ void send_weights(unsigned i, float4 value, bool rounded) const {
        args.peer[clique.rank].params[i] = value;
#pragma unroll 1
        for (int peer = 0; peer < clique.ranks; peer++) {
            if (rounded)
                args.peer[peer].bf16_params[i] = pack_bf16(value);
            else if (peer != clique.rank)
                args.peer[peer].params[i] = value;
        }
    }

    __device__ void update_slice(int index, uint32_t stamp) const {
        const Update &u = args.update;
        const auto array = [&](State state) { return reinterpret_cast<float4 *>(u.state[state]); };
        unsigned chunk = blockIdx.x * args.chunk_size, i = chunk + threadIdx.x;
        FourParams params = {};
        float4 gradient = {};
        const auto load = [&] {
            if (i >= length) return;
            params = {array(STATE_PARAMS)[i], array(STATE_MEAN)[i], array(STATE_SQUARE)[i]};
            gradient = args.slots[first + i];
        };
        load(); // while the squares travel
        const Coefs coefs = u.step.steps[index].coefs;
        const bool has_rows = u.step.steps[index].rows > 0;
        if (chunk >= length && !reports) return;
        const float loss = reports && threadIdx.x == 0 ? receive_loss(stamp) : 0;
        const double norm = receive_norm(stamp);
        if (reports && threadIdx.x == 0) u.step.results[index] = {norm, loss, 0};
        if (!norm_is_finite(norm) || !has_rows) return;
        const float clip = clip_factor(u.rule.clip, norm);
#pragma unroll 1
        for (; i < length; load()) {
            const bool is_bias = i >= u.first_bias / 4;
            params.update(gradient, clip, u.rule, coefs, is_bias);
            send_weights(first + i, params.value, u.bf16_params && !is_bias);
            array(STATE_MEAN)[i] = params.mean;
            array(STATE_SQUARE)[i] = params.square;
            i += BLOCK;
            if (i >= chunk + args.chunk_size)
                i = (chunk += args.workers * args.chunk_size) + threadIdx.x;
        }
    }
};

static __global__ void __launch_bounds__(BLOCK, blocks_in_sm(5))
    clique_kernel(const __grid_constant__ CliqueStep args) {
    const CliqueBlock block = {args};
    const int index = step_index(args.update.step);
    pdl_wait_only();
    CliqueBarrier barrier = {args.clique};
    block.scatter();
    barrier.announce();
    if (block.reports) block.send_loss(barrier.count);
    block.sum_slice(barrier.count);
    // After this no peer still reads its weights, and all their blocks have found room.
    barrier.wait(false);
    pdl_launch_dependents();
    block.gather_next_rows(); // while the squares travel
    block.update_slice(index, barrier.count);
    barrier.sync();
}

cudaError_t launch_clique_step(Queue queue, int blocks, const CliqueStep *args) {
    return launch(queue, {blocks}, clique_kernel, *args);
}

cudaError_t clique_blocks_in_sm(int *blocks) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, clique_kernel, BLOCK, 0);
}

static __global__ void gate_kernel(const __grid_constant__ Clique clique) {
    CliqueBarrier barrier = {clique, CLIQUE_BLOCKS - 1};
    barrier.announce();
    barrier.wait(false);
    pdl_launch_dependents();
    pdl_wait_only();
}

cudaError_t launch_clique_gate(Queue queue, const Clique *clique) {
    return launch(queue, {1, WARP}, gate_kernel, *clique);
}
