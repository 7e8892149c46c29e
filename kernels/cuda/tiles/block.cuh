// What the warpgroups of a tiles block share: its shared memory, and its signals to other blocks.
#pragma once

#include "kernels/cuda/fused/fragment.cuh"
#include "kernels/cuda/fused/load.cuh"
#include "kernels/cuda/tiles/tiles.h"

constexpr int TILES_THREADS = OWNERS * WARPGROUP, OWNED_FOURS = TILE * TILE / WARPGROUP / 4;
// The first two warpgroups gather the next step's rows while these work on the layers.
constexpr int LAYER_CONSUMER = 2, PRODUCER = 3, PRODUCER_THREAD = PRODUCER * WARPGROUP;
// A signal to other blocks stalls its thread until the data is out, so the producer's last warp
// sends them all. The other three load.
constexpr int LOADING_WARPS = 3, SIGNAL_THREAD = PRODUCER_THREAD + LOADING_WARPS * WARP;

// Where parts of the block meet. These are mbarriers, since named barriers here make racecheck lose
// sight of the order that __syncthreads gives.
enum Meeting { TILE_STORED, STEP_STARTED, ROWS_GATHERED, MEETINGS };

// The layers' pipeline has stages of two tiles. The gradient's uses the same memory, in stages of
// a patch's inputs and deltas.
constexpr int LAYER_STAGES = 5, PATCH_STAGES = 2, PATCH_TILES = OWNERS + 1;
static_assert(PATCH_STAGES * PATCH_TILES <= 2 * LAYER_STAGES);

// A block's patch: its corner in tiles, and the layer's units and inputs from there on. It is read
// anew from shared memory for each use, which keeps it out of the registers.
struct Patch {
    int layer, row, column, log_across, units, inputs;
};

struct Turn {
    Step step;
    int number; // in this launch; `steps` after the last
};

struct TilesShared {
    char operands[2 * LAYER_STAGES][TILE_BYTES];
    float4 mean[OWNED_FOURS][TILES_THREADS], square[OWNED_FOURS][TILES_THREADS];
    float4 parked[OWNED_FOURS][WARPGROUP]; // the layer consumer's weights, while it needs registers
    uint32_t ones[64];                     // the selector for the bias gradient
    uint64_t full[LAYER_STAGES], empty[LAYER_STAGES], patch_full[PATCH_STAGES], meetings[MEETINGS];
    double warp_squares[BLOCK / WARP];
    // Copies, since every wait for another block empties L1.
    Patch patch;
    SeatPlan seat;
    Turn turns[2]; // this step and the next
};
static_assert(sizeof(TilesShared) <= HOPPER_SHARED_BYTES);

// Polls until done() holds, and traps as an mbarrier's wait does if that takes too long.
template <class Done>
__device__ __forceinline__ void spin_until(const Watchdog &watchdog, Done done) {
    uint64_t start = 0;
    for (unsigned tries = 1; !done(); tries++) {
        if (tries % 4096) continue;
        const uint64_t now = nanoseconds();
        if (!start) start = now;
        if (now - start > watchdog.timeout_ns && !done()) watchdog.give_up();
    }
}

// Counts arrivals through a whole launch. One thread calls each of these, with a barrier between it
// and the threads that wrote the data, or that will read it.
struct Counter {
    unsigned *count;

    __device__ void arrive() const {
        asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(count) : "memory");
    }
    __device__ void wait(unsigned wanted, const Watchdog &watchdog) const {
        spin_until(watchdog, [&] {
            unsigned seen;
            asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                         : "=r"(seen)
                         : "l"(count)
                         : "memory");
            return seen >= wanted;
        });
        asm volatile("fence.proxy.async.global;" ::: "memory"); // TMA reads that data too
    }
};

struct TilesBlock {
    const TilesArgs &args;
    const TiledNet &net;
    TilesShared &shared;
    const uint32_t base = uniform_shared_address(&shared);
    int taken = 0; // steps so far, without those that the seat sat out

    template <class T>
    __device__ T *own(T *in_first_seat) const {
        return in_seat(args.batch.step.seats, in_first_seat);
    }
    __device__ const Turn &turn() const { return shared.turns[taken % 2]; }
    __device__ Watchdog watchdog() const { return {args.stalled, STALLED_IN_EXCHANGE}; }
    __device__ uint32_t operand(int tile) const { return base + tile * TILE_BYTES; }
    __device__ Mbarrier mbarrier(size_t first, int i) const {
        return {base + uint32_t(first) + 8 * i};
    }
    __device__ Mbarrier full(int stage) const {
        return mbarrier(offsetof(TilesShared, full), stage);
    }
    __device__ Mbarrier empty(int stage) const {
        return mbarrier(offsetof(TilesShared, empty), stage);
    }
    __device__ Mbarrier patch_full(int stage) const {
        return mbarrier(offsetof(TilesShared, patch_full), stage);
    }

    __device__ Mbarrier meeting(Meeting which) const {
        return mbarrier(offsetof(TilesShared, meetings), which);
    }
    // A whole warp calls this. The signalling thread takes part alone.
    __device__ void meet(Meeting which) const {
        __syncwarp();
        if (threadIdx.x % WARP == 0) meeting(which).sync();
        __syncwarp();
    }

    // Seat 0's address, like those in the arguments.
    __device__ void *input(int l, int step) const {
        return l == 0 && step % 2 ? args.spare_input : net.layer[l].input;
    }
    __device__ float *targets(int step) const {
        return own(args.targets) + step % 2 * net.row_tiles * TILE * target_stride(&args.objective);
    }
    __device__ const char *tile_in(const void *matrix, int across, int row, int column) const {
        return static_cast<const char *>(own(matrix)) + size_t(row * across + column) * TILE_BYTES;
    }
    static __device__ int live(int width, int tile) { return min(TILE, width - tile * TILE); }

    // The layer whose weights a phase multiplies by, and the tiles in a row of its result.
    __device__ int layer_of(int phase) const {
        return phase < net.layers ? phase : tiles_phases(&net) - phase;
    }
    __device__ int width_of(int phase) const {
        const TiledLayer &layer = net.layer[layer_of(phase)];
        return phase < net.layers - 1 ? layer.down : layer.across;
    }
    __device__ Counter counter(int phase, int row_tile) const {
        return {own(args.counters) + (phase * net.row_tiles + row_tile) * COUNTER_WORDS};
    }
    // These count the blocks that have stored their weights, and their share of the step's rows.
    __device__ Counter started() const { return counter(tiles_phases(&net), 0); }
    __device__ Counter gathered() const { return counter(tiles_phases(&net), 1); }
    __device__ void wait_for_all(Counter all) const {
        all.wait((taken + 1) * gridDim.x, watchdog());
    }
    __device__ void wait_for(int phase, int row_tile) const {
        counter(phase, row_tile).wait((taken + 1) * width_of(phase), watchdog());
    }

    // A block past the owning ones gets a patch below the last layer's last unit.
    __device__ Patch find_patch() const {
        int l = 0;
        while (l + 1 < net.layers && net.layer[l + 1].first_block <= blockIdx.x) l++;
        const TiledLayer &layer = net.layer[l];
        const int number = blockIdx.x - layer.first_block, across = OWNERS / layer.patch_down;
        const int row = number / layer.patches_across * layer.patch_down;
        const int column = number % layer.patches_across * across;
        return {l,
                row,
                column,
                __ffs(across) - 1,
                layer.shape.out_pad - row * TILE,
                layer.shape.in_pad - column * TILE};
    }

    // All threads start with this.
    __device__ void prepare() const {
        if (const int i = threadIdx.x; i < LAYER_STAGES) {
            full(i).init(1), empty(i).init(WARPGROUP / WARP);
            if (i < PATCH_STAGES) patch_full(i).init(1);
            if (i == 0) {
                meeting(TILE_STORED).init(WARPGROUP / WARP + 1);
                meeting(STEP_STARTED).init(PRODUCER * WARPGROUP / WARP + 1);
                meeting(ROWS_GATHERED).init(BLOCK / WARP);
            }
            fence_mbarrier_init();
        }
        if (threadIdx.x == 0)
            shared.seat = *own(args.batch.step.seat_plan), shared.patch = find_patch();
        if (threadIdx.x < 64) shared.ones[threadIdx.x] = BF16_ONES;
        fence_async_proxy();
        __syncthreads();
    }
};
