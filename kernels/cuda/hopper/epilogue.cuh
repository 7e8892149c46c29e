// What a warpgroup does with its finished part of a product: one struct for each job. The
// constructor runs before the product, and starts the loads that `finish` will need.
#pragma once

#include "kernels/cuda/hopper/fragment.cuh"
#include "kernels/cuda/hopper/product.h"

// A warpgroup's part: one row of tiles from (down, across) on.
struct Part {
    const Product &product;
    int down, across, split;
    int warp_index; // among all the warps of all tasks

    __device__ int rows() const { return product.rows - down * TILE; }
    __device__ int columns() const { return product.columns - across * TILE; }
    __device__ char *tiles_in(void *matrix) const {
        const size_t tile = size_t(down) * ceil_div(product.columns, TILE) + across;
        return static_cast<char *>(matrix) + tile * TILE_BYTES;
    }
};

// Only the same thread of the backward pass reads a slope, so it is kept in register order. It
// lies within the bytes where its warp will write the delta, which therefore replaces it.
__device__ inline Pairs *slope_at(char *tiles, int column) {
    const int warp = threadIdx.x % WARPGROUP / WARP, lane = threadIdx.x % WARP;
    return reinterpret_cast<Pairs *>(tiles + (column / 8 + lane / 16) * CHUNK_BYTES) + warp * 16 +
           lane % 16;
}

template <Job JOB, int COUNT>
struct Epilogue;

template <int COUNT>
struct Epilogue<JOB_FORWARD, COUNT> {
    uint32_t key = 0;

    __device__ Epilogue(float (&sum)[COUNT], const Products &p, const Part &part,
                        const Step &step) {
        start_at_bias(sum, p.bias + part.across * TILE, part.columns());
        key = step.dropout_key;
    }
    __device__ void finish(float (&sum)[COUNT], const Products &p, const Part &part) {
        char *values = part.tiles_in(p.out), *slopes = part.tiles_in(p.delta);
        with_kind(p.units, [&](auto kind) {
            const Activator activator(kind, p.units, key, p.layer,
                                      p.batch.offset + part.down * TILE);
#pragma unroll
            for (int column = 0; column < 2 * COUNT; column += 16) {
                if (column > 0 && column % TILE == 0 && column >= part.columns()) break;
                const Pairs slope = activator(sum + column / 2, part.across * TILE + column);
                store_pairs(values, column, pack_pairs(sum + column / 2));
                if (p.delta) *slope_at(slopes, column) = slope;
            }
        });
    }
};

template <int COUNT>
struct Epilogue<JOB_OUTPUTS, COUNT> {
    __device__ Epilogue(float (&sum)[COUNT], const Products &, const Part &, const Step &) {
        start_at_zero(sum);
    }
    __device__ void finish(float (&sum)[COUNT], const Products &p, const Part &part) {
        const int stride = part.product.columns;
        float *flat = p.floats + part.split * p.split_stride;
        store_floats<false>(flat + (size_t(part.down) * stride + part.across) * TILE, stride,
                            part.rows(), part.columns(), sum);
    }
};

template <int COUNT>
struct Epilogue<JOB_BACKWARD, COUNT> {
    static constexpr bool ROOM_AHEAD = COUNT != 64; // registers for slopes beside the product
    Pairs slope[GROUPS];

    __device__ void load_slopes(char *tiles, int first_column) {
#pragma unroll
        for (int i = 0; i < GROUPS; i++) slope[i] = *slope_at(tiles, first_column + 16 * i);
    }
    __device__ Epilogue(float (&sum)[COUNT], const Products &p, const Part &part, const Step &) {
        start_at_zero(sum);
        if (part.rows() <= 0) return;
        char *tiles = part.tiles_in(p.out);
        if (ROOM_AHEAD) load_slopes(tiles, 0);
        const int bytes = min(2 * COUNT / TILE, ceil_div(part.columns(), TILE)) * TILE_BYTES;
        if (COUNT > 32 && threadIdx.x % WARPGROUP == 0)
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(tiles), "r"(bytes));
    }
    __device__ void finish(float (&sum)[COUNT], const Products &p, const Part &part) {
        char *tiles = part.tiles_in(p.out);
        if (!ROOM_AHEAD) load_slopes(tiles, 0);
#pragma unroll
        for (int column = 0; column < 2 * COUNT; column += TILE) {
            Pairs delta[GROUPS];
#pragma unroll
            for (int i = 0; i < GROUPS; i++)
                delta[i] = pack_pairs(sum + column / 2 + 8 * i) * slope[i];
            const bool more = column + TILE < min(2 * COUNT, part.columns());
            if (more) load_slopes(tiles, column + TILE);
            __syncwarp();
#pragma unroll
            for (int i = 0; i < GROUPS; i++) store_pairs(tiles, column + 16 * i, delta[i]);
            if (!more) break;
        }
    }
};

template <>
struct Epilogue<JOB_LOSS, 32> {
    Target target[2];
    int batch_rows;

    __device__ Epilogue(float (&sum)[32], const Products &p, const Part &part, const Step &step)
        : batch_rows(step.rows) {
        start_at_bias(sum, p.bias, p.objective.out_pad);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = part.down * TILE + fragment_row() + 8 * half;
            target[half] = find_target(p.objective, p.batch.data, source_row(p.batch, step, row));
            if (p.objective.loss == LOSS_MSE)
                asm volatile("prefetch.global.L1 [%0];" ::"l"(target[half].values));
        }
    }
    __device__ void finish(float (&sum)[32], const Products &p, const Part &part) {
        LossPart loss = {};
        if (p.objective.out_pad == PAD)
            fragment_loss<PAD / 2>(loss, sum, p.objective, target, batch_rows);
        else
            fragment_loss<TILE / 2>(loss, sum, p.objective, target, batch_rows);
#pragma unroll
        for (int i = 0; p.delta && i < GROUPS; i++)
            store_pairs(part.tiles_in(p.delta), 16 * i, pack_pairs(sum + 8 * i));
        loss = warp_total(loss);
        if (threadIdx.x % WARP == 0) p.losses[4 * part.down + threadIdx.x / WARP] = loss;
    }
};

template <int COUNT>
struct Epilogue<JOB_GRADIENT, COUNT> {
    float bias[4]; // the product with a column of ones

    __device__ Epilogue(float (&sum)[COUNT], const Products &, const Part &, const Step &) {
        start_at_zero(sum);
        start_at_zero(bias);
    }
    __device__ void finish(float (&sum)[COUNT], const Products &p, const Part &part) {
        const int stride = part.product.columns;
        float *flat = p.floats + part.split * p.split_stride;
        float *to =
            flat + part.product.floats_at + (size_t(part.down) * stride + part.across) * TILE;
        double squares = store_floats<true>(to, stride, part.rows(), part.columns(), sum);
        if (part.across == 0 && fragment_column() == 0 && fragment_row() < part.rows()) {
            to = flat + part.product.bias_at + part.down * TILE + fragment_row();
            to[0] = bias[0], to[8] = bias[2];
            squares = add_square(add_square(squares, bias[0]), bias[2]);
        }
        if (!p.squares) return;
        squares = lanes_sum(squares);
        if (threadIdx.x % WARP == 0) p.squares[part.warp_index] = squares;
    }
};
