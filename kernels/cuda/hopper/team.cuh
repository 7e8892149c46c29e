// What a team's runners and keepers share; team.h has the layout.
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

// Keepers tell a runner that its next rows are here, and that they are done with its last tile's
// buffers. The runner tells them that the delta of layer `top - i` is ready, as DELTA + i.
enum Signal { FETCHED, RELEASED, DELTA, SIGNALS = DELTA + HELD_TILES };

// Warpgroups below KEEPERS are keepers.
template <int WIDTH>
struct Team {
    static constexpr int KEEPERS = WIDTH / TILE;

    const TeamWork &work;
    const TeamNet &net;
    const Stage &stage;
    char *shared;
    const uint32_t origin = tensor_place(shared_address(shared));
    int buffer = 0; // which x and y hold the current rows

    __device__ Team(const TeamWork &work, char *shared)
        : work(work), net(work.net), stage(work.stage), shared(shared) {}

    // All threads start with this. It zeroes the net's padding.
    __device__ void prepare() const {
        for (int cell = threadIdx.x; cell < net.selectors; cell += TEAM_THREADS)
            reinterpret_cast<uint4 *>(shared)[cell] = {};
        // A product with selector i adds a delta's column sums to column i of an accumulator.
        if (const int i = threadIdx.x / WARP; i < HELD_TILES)
            reinterpret_cast<uint32_t *>(shared + net.selectors * CELL)[threadIdx.x] =
                threadIdx.x % WARP / 4 == i ? BF16_ONES : 0;
        __syncthreads();
    }

    // Each signal is one of the block's 16 hardware barriers. Sending does not wait.
    static __device__ void tell(int runner, int signal) {
        asm volatile("bar.arrive %0, %1;" ::"r"(1 + runner * SIGNALS + signal),
                     "n"((KEEPERS + 1) * WARPGROUP)
                     : "memory");
    }
    static __device__ void hear(int runner, int signal) {
        asm volatile("bar.sync %0, %1;" ::"r"(1 + runner * SIGNALS + signal),
                     "n"((KEEPERS + 1) * WARPGROUP)
                     : "memory");
    }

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
