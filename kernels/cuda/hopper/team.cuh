// What a team's warpgroups share; team.h has the layout.
#pragma once

#include "kernels/cuda/hopper/async.cuh"
#include "kernels/cuda/hopper/fragment.cuh"
#include "kernels/cuda/hopper/team.h"

// The byte in shared memory of weight (unit, input) of layer l, and of a bias.
__device__ inline uint32_t weight_byte(const TeamNet &net, int l, int unit, int input) {
    const int units = l == net.layers - 1 ? net.last_units : net.width;
    return (weights_at(&net, l) + input / 8 * units + unit) * CELL + input % 8 * 2;
}
__device__ inline uint32_t bias_byte(const TeamNet &net, int l, int unit) {
    return net.biases * CELL + (l * net.width + unit) * 4;
}

// Four 8 x 8 blocks, of which each lane names one row.
template <Reading READING>
__device__ inline Pairs load_pairs(uint32_t row) {
    Pairs p;
#define LOAD(FORM)                                                                                 \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" FORM ".shared.b16 {%0, %1, %2, %3}, [%4];"        \
                 : "=r"(p.at[0]), "=r"(p.at[1]), "=r"(p.at[2]), "=r"(p.at[3])                      \
                 : "r"(row)                                                                        \
                 : "memory")
    if constexpr (READING == TRANSPOSED)
        LOAD(".trans");
    else
        LOAD("");
#undef LOAD
    return p;
}

// The fetcher tells a runner that its next rows are here. The keepers tell both that they are done
// with the last tile's buffers. The runner tells them that the delta of layer `top - i` is ready,
// as DELTA + i.
enum Signal { FETCHED, RELEASED, DELTA, SIGNALS = DELTA + HELD_TILES };

// Keepers and the fetcher come first among the warpgroups.
constexpr int FIRST_RUNNER = 2;
__host__ __device__ constexpr int team_threads(int runners) {
    return (FIRST_RUNNER + runners) * WARPGROUP;
}
__host__ __device__ constexpr int most_threads(int width) { return team_threads(2 * TILE / width); }

template <int WIDTH>
struct Team {
    static constexpr int KEEPERS = WIDTH / TILE;
    static constexpr bool FETCHER_APART = WIDTH == TILE;
    static constexpr int FETCHER = FETCHER_APART ? 1 : 0;

    const TeamWork &work;
    const TeamNet &net;
    const Stage &stage;
    char *shared;
    const uint32_t base = kept_address(shared), origin = tensor_place(base);
    int buffer = 0; // which x and y hold the current rows

    __device__ Team(const TeamWork &work, char *shared)
        : work(work), net(work.net), stage(work.stage), shared(shared) {}

    // All threads start with this. It zeroes the net's padding.
    __device__ void prepare() const {
        for (int cell = threadIdx.x; cell < net.selectors; cell += blockDim.x)
            reinterpret_cast<uint4 *>(shared)[cell] = {};
        // A product with selector i adds a delta's column sums to column i of an accumulator.
        if (const int i = threadIdx.x / WARP; i < HELD_TILES)
            reinterpret_cast<uint32_t *>(shared + net.selectors * CELL)[threadIdx.x] =
                threadIdx.x % WARP / 4 == i ? BF16_ONES : 0;
        __syncthreads();
    }

    // All threads go on with this. It copies the layers up to the stage's top, and waits for those
    // and for any rows under way.
    __device__ void fetch_net() const {
        const int unit = threadIdx.x / 2, side = threadIdx.x % 2;
        for (int l = 0; l <= stage.top; l++) {
            const Layer &layer = net.layer[l];
            if (unit >= layer.out_pad) continue;
            const bf16 *from =
                static_cast<const bf16 *>(work.bf16_params) + layer.weight + unit * layer.in_pad;
            const uint32_t step = weight_byte(net, l, 0, 16) - weight_byte(net, l, 0, 0);
            uint32_t to = base + weight_byte(net, l, unit, 8 * side);
            for (int input = 8 * side; input < layer.in_pad; input += 16, to += step)
                copy_async<16>(to, from + input);
            if (threadIdx.x % 8 == 0)
                copy_async<16>(base + bias_byte(net, l, unit), work.params + layer.bias + unit);
        }
        await_own_copies();
        publish_to_tensor_cores();
        __syncthreads();
    }

    // Each signal is one of the block's 16 hardware barriers. Sending does not wait.
    static __device__ int parties(Signal signal) {
        if (signal == FETCHED) return 2 * WARPGROUP;
        return (signal == RELEASED ? 3 : KEEPERS + 1) * WARPGROUP;
    }
    static __device__ void tell(int runner, Signal signal, int i = 0) {
        asm volatile("bar.arrive %0, %1;" ::"r"(1 + runner * SIGNALS + signal + i),
                     "r"(parties(signal))
                     : "memory");
    }
    static __device__ void hear(int runner, Signal signal, int i = 0) {
        asm volatile("bar.sync %0, %1;" ::"r"(1 + runner * SIGNALS + signal + i),
                     "r"(parties(signal))
                     : "memory");
    }

    // Calls fetch(), keep(number) or run(number), by this warpgroup's part. A fetcher of its own
    // hands most of its registers to the others.
    template <class Fetch, class Keep, class Run>
    static __device__ __forceinline__ void play(int warpgroup, Fetch fetch, Keep keep, Run run) {
        if (FETCHER_APART && warpgroup == FETCHER) {
            if constexpr (FETCHER_APART) set_registers<128, 40>(), fetch();
        } else if (warpgroup < KEEPERS) {
            if constexpr (FETCHER_APART) set_registers<128, 200>();
            keep(warpgroup);
        } else {
            if constexpr (FETCHER_APART) set_registers<128, 136>();
            run(warpgroup - FIRST_RUNNER);
        }
    }

    __device__ int runners() const { return WIDTH == TILE ? work.runners : 1; }
    __device__ bool takes_loss() const { return stage.top == net.layers - 1; }
    __device__ int x_cell(int runner, int which) const {
        return stage.x + runner * stage.runner_cells + which * stage.x_cells;
    }
    __device__ char *y(int runner, int which) const {
        return shared + (stage.y + runner * stage.runner_cells + which * stage.y_cells) * CELL;
    }
    __device__ int y_row_bytes() const { return unsigned(stage.y_cells) * CELL / TILE; }
    __device__ char *handed_down(int first_row) const {
        return static_cast<char *>(work.handed_down) + size_t(first_row) * WIDTH * sizeof(bf16);
    }
};
