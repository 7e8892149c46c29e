// The epilogues, one for each GemmOp: what a consumer does with its finished accumulator. The
// constructor runs before the main loop. It sets the accumulator's first value, and starts the
// loads that `finish` will need. `Args` is GemmArgs, or has those of its fields that the op reads.
#pragma once

#include "kernels/cuda/fused/fragment.cuh"
#include "kernels/cuda/fused/load.cuh"
#include "kernels/cuda/gemm/gemm.h"

// One consumer's part of the result: a row of tiles, from tile (down, across) on.
struct WarpgroupTile {
    SeatOffset seat;
    const GemmProblem &problem;
    int down, across, split;
    int warp_index; // among the warps of all work tiles

    __device__ int rows() const { return problem.rows - down * TILE; }
    __device__ int columns() const { return problem.columns - across * TILE; }
    template <int COUNT>
    __device__ void start_first_split_at(float (&sum)[COUNT], const float *bias) const {
        start_at_bias(sum, in_seat(seat, bias) + across * TILE, split ? 0 : columns());
    }
    __device__ char *tiles_in(void *matrix) const {
        const size_t tile =
            size_t(unsigned(down)) * tiles_across(problem.columns) + unsigned(across);
        return static_cast<char *>(in_seat(seat, matrix)) + tile * TILE_BYTES;
    }
};

__device__ inline Dropout dropout_in(const GemmArgs &p) {
    return seat_dropout(p.units, p.batch.step);
}

// Calls work(column) for each group of 16 of the first `columns`.
template <int COUNT, class Work>
__device__ __forceinline__ void each_group(int columns, Work work) {
#pragma unroll
    for (int column = 0; column < 2 * COUNT; column += 16) {
        if (column > 0 && column >= columns) break;
        work(column);
    }
}

// With USUAL, the loss is one of the usual two.
template <GemmOp OP, int COUNT, bool USUAL = false, bool ROOM = false>
struct Epilogue;

// A slope is read only by the same thread of the backward GEMM, so it is stored as a whole
// fragment, in the buffer that its delta will take.
template <int COUNT, bool USUAL, bool ROOM>
struct Epilogue<GEMM_FORWARD, COUNT, USUAL, ROOM> {
    uint32_t key = 0;

    template <class Args>
    __device__ Epilogue(float (&sum)[COUNT], const Args &p, const WarpgroupTile &part,
                        const Step &step) {
        part.start_first_split_at(sum, p.bias);
        key = step.dropout_key;
    }
    template <class Args>
    __device__ void finish(float (&sum)[COUNT], const Args &p, const WarpgroupTile &part) {
        char *values = part.tiles_in(p.out), *slopes = part.tiles_in(p.delta);
        with_kind(p.units, [&](auto kind) {
            const Activator activator(kind, p.units.activation, dropout_in(p), key, p.layer,
                                      p.batch.offset + part.down * TILE, part.across * TILE);
            each_group<COUNT>(part.columns(), [&](int column) {
                const Bf16Fragment slope = activator(sum + column / 2, column);
                store_fragment(values, column, pack_fragment(sum + column / 2));
                if (p.delta) *whole_fragment(slopes, column) = slope;
            });
        });
    }
};

template <int COUNT, bool USUAL, bool ROOM>
struct Epilogue<GEMM_OUTPUTS, COUNT, USUAL, ROOM> {
    template <class Args>
    __device__ Epilogue(float (&sum)[COUNT], const Args &, const WarpgroupTile &, const Step &) {
        start_at_zero(sum);
    }
    template <class Args>
    __device__ void finish(float (&sum)[COUNT], const Args &p, const WarpgroupTile &part) {
        const int stride = part.problem.columns;
        float *flat = in_seat(part.seat, p.floats) + part.split * p.split_stride;
        store_floats<false>(flat + (size_t(part.down) * stride + part.across) * TILE, stride,
                            part.rows(), part.columns(), sum);
    }
};

template <int COUNT, bool USUAL, bool ROOM>
struct Epilogue<GEMM_BACKWARD, COUNT, USUAL, ROOM> {
    // Whether there are registers to hold the first slopes during the main loop.
    static constexpr bool ROOM_AHEAD = COUNT != 64 || !HAS_WGMMA;
    Bf16Fragment slope[GROUPS];

    __device__ void load_slopes(char *tiles, int first_column, int columns) {
#pragma unroll
        for (int i = 0; i < GROUPS; i++)
            slope[i] = first_column + 16 * i < columns
                           ? *whole_fragment(tiles, first_column + 16 * i)
                           : Bf16Fragment{};
    }
    template <class Args>
    __device__ Epilogue(float (&sum)[COUNT], const Args &p, const WarpgroupTile &part,
                        const Step &) {
        start_at_zero(sum);
        if (part.rows() <= 0) return;
        char *tiles = part.tiles_in(p.out);
        if (ROOM_AHEAD) load_slopes(tiles, 0, part.columns());
        const int bytes = min(2 * COUNT, part.columns()) * (TILE_BYTES / TILE);
        if (COUNT > 32) prefetch_to_l2(tiles, bytes);
    }
    template <class Args>
    __device__ void finish(float (&sum)[COUNT], const Args &p, const WarpgroupTile &part) {
        char *tiles = part.tiles_in(p.out);
        if (!ROOM_AHEAD) load_slopes(tiles, 0, part.columns());
#pragma unroll
        for (int column = 0; column < 2 * COUNT; column += TILE) {
            Bf16Fragment delta[GROUPS];
#pragma unroll
            for (int i = 0; i < GROUPS; i++)
                delta[i] = pack_fragment(sum + column / 2 + 8 * i) * slope[i];
            const bool more = column + TILE < min(2 * COUNT, part.columns());
            if (more) load_slopes(tiles, column + TILE, part.columns());
            __syncwarp();
#pragma unroll
            for (int i = 0; i < GROUPS; i++)
                if (column + 16 * i < part.columns())
                    store_fragment(tiles, column + 16 * i, delta[i]);
            if (!more) break;
        }
    }
};

// Where only the error matters, the accumulator starts at the bias less the target. All targets
// then load at once, and take no further registers. Other losses keep theirs in registers meanwhile
// if there is ROOM, and else load them at the end.
template <int COUNT, bool USUAL, bool ROOM>
struct Epilogue<GEMM_LOSS, COUNT, USUAL, ROOM> {
    SubtractedTarget target[2];
    float negated[COUNT];
    int batch_rows;

    template <class Args>
    __device__ Epilogue(float (&sum)[COUNT], const Args &p, const WarpgroupTile &part,
                        const Step &step)
        : batch_rows(step.rows) {
        part.start_first_split_at(sum, p.bias);
        const int columns = target_is_label(&p.objective) ? 0 : part.columns();
        if (ROOM) start_at_zero(negated);
        const bool subtracts = !ROOM && loss_is_of_error(p.objective.loss);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = part.down * TILE + fragment_row() + 8 * half;
            target[half] = {find_target(p.objective, p.batch, source_row(p.batch, step, row))};
            const float *values = target[half].values + part.across * TILE;
            subtract_row(sum, half, values, subtracts && !part.split ? columns : 0);
            if (ROOM) subtract_row(negated, half, values, columns);
        }
    }
    template <class Args>
    __device__ void finish(float (&sum)[COUNT], const Args &p, const WarpgroupTile &part) {
        LossPart loss = {};
        const auto take = [&](const auto &targets) {
            if (COUNT == TILE / 2 && p.objective.outputs <= PAD)
                fragment_loss<PAD / 2, USUAL>(loss, sum, p.objective, targets, batch_rows);
            else
                fragment_loss<COUNT, USUAL>(loss, sum, p.objective, targets, batch_rows,
                                            part.across * TILE);
        };
        if constexpr (ROOM) {
            const FragmentTarget held[] = {{target[0], negated}, {target[1], negated}};
            take(held);
        } else {
            take(target);
        }
        if (p.delta)
            each_group<COUNT>(part.columns(), [&](int column) {
                store_fragment(part.tiles_in(p.delta), column, pack_fragment(sum + column / 2));
            });
        loss = warp_total(loss, p.delta);
        const int index =
            part.down * part.problem.work_tiles_across + part.across * TILE / (2 * COUNT);
        if (p.losses && threadIdx.x % WARP == 0)
            in_seat(part.seat, p.losses)[4 * index + threadIdx.x / WARP % 4] = loss;
    }
};

// Multiplies a tile of the loss's deltas, straight from their registers, by a tile of weights.
__device__ __forceinline__ void propagate(float (&sum)[TILE / 2], const float (&deltas)[TILE / 2],
                                          SharedOperand<MN_MAJOR> weights) {
    Bf16Fragment rounded[GROUPS];
#pragma unroll
    for (int i = 0; i < GROUPS; i++) rounded[i] = pack_fragment(deltas + 8 * i);
    mma_start(sum, rounded, weights);
    mma_finish(sum);
}

template <int COUNT, bool USUAL, bool ROOM>
struct Epilogue<GEMM_GRADIENT, COUNT, USUAL, ROOM> {
    float bias[4]; // a' times a column of ones

    template <class Args>
    __device__ Epilogue(float (&sum)[COUNT], const Args &, const WarpgroupTile &, const Step &) {
        start_at_zero(sum);
        start_at_zero(bias);
    }
    template <class Args>
    __device__ void finish(float (&sum)[COUNT], const Args &p, const WarpgroupTile &part) {
        const int stride = part.problem.columns;
        float *flat = in_seat(part.seat, p.floats) + part.split * p.split_stride;
        float *to =
            flat + part.problem.floats_at + (size_t(part.down) * stride + part.across) * TILE;
        double squares = store_floats<true>(to, stride, part.rows(), part.columns(), sum);
        if (part.across == 0 && fragment_column() == 0 && fragment_row() < part.rows()) {
            to = flat + part.problem.bias_at + part.down * TILE + fragment_row();
            to[0] = bias[0], to[8] = bias[2];
            squares = add_square(add_square(squares, bias[0]), bias[2]);
        }
        if (!p.squares) return;
        squares = warp_sum(squares);
        if (threadIdx.x % WARP == 0) in_seat(part.seat, p.squares)[part.warp_index] = squares;
    }
};
