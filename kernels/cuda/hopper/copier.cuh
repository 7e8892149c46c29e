// Filling a product's ring with its operands.
#pragma once

#include "kernels/cuda/hopper/ring.cuh"
#include "kernels/cuda/hopper/tile_gather.cuh"

// A task's copies. One thread makes them all and would set the pace, so little is left to work out
// for each stage.
template <class L, Job JOB>
struct Copier {
    static constexpr int B_SHARE = L::ACROSS / L::CLUSTER; // each of a pair fetches half for both
    const int own_b = blockIdx.x % L::CLUSTER * B_SHARE;
    const char *a, *b;
    size_t a_row, b_row; // bytes in a row of tiles
    int a_bytes, b_bytes, own_b_bytes, b_column, depth;

    static __device__ size_t row_bytes(unsigned width) {
        return size_t((width + TILE - 1) / TILE) * TILE_BYTES;
    }
    // What lies past the result's edges is not loaded, and what is computed from it is not stored.
    static __device__ int live_bytes(int width, int first_tile, int tiles) {
        const int live = max(0, min(tiles * TILE, width - first_tile * TILE));
        return JOB == JOB_GRADIENT ? live * (TILE_BYTES / TILE) : row_bytes(live);
    }

    __device__ Copier(const Task<L, JOB> &task, bool weights_in_ring) {
        const Product &product = task.product;
        a_row = row_bytes(JOB == JOB_GRADIENT ? product.rows : product.depth);
        b_row = row_bytes(product.columns);
        a = static_cast<const char *>(product.a) +
            task.down * (JOB == JOB_GRADIENT ? size_t(TILE_BYTES) : a_row);
        b = static_cast<const char *>(product.b) + size_t(task.across + own_b) * TILE_BYTES;
        a_bytes = live_bytes(product.rows, task.down, L::DOWN);
        b_bytes = live_bytes(product.columns, task.across, L::ACROSS);
        own_b_bytes = live_bytes(product.columns, task.across + own_b, B_SHARE);
        depth = product.depth;
        b_column = (task.across + own_b) * TILE;
        if (weights_in_ring || (task.gathers() && JOB == JOB_GRADIENT)) b_bytes = own_b_bytes = 0;
        if (task.gathers() && JOB != JOB_GRADIENT) a_bytes = 0;
    }

    // What stage k loads of `bytes` in whole tiles of `a`: the last may have fewer terms.
    __device__ int stage_bytes(int bytes, int k) const {
        return JOB == JOB_GRADIENT ? bytes : unsigned(bytes) / TILE * min(TILE, depth - k * TILE);
    }

    __device__ void copy_a(int k, const Ring<L> &ring) const {
        if (JOB == JOB_GRADIENT) {
            if (a_bytes) copy_bytes<false>(ring.a(0), a + k * a_row, a_bytes, ring.filled());
        } else {
#pragma unroll
            for (int i = 0; i < L::DOWN; i++)
                if (i * TILE_BYTES < a_bytes)
                    copy_bytes<false>(ring.a(i), a + i * a_row + size_t(k) * TILE_BYTES,
                                      stage_bytes(TILE_BYTES, k), ring.filled());
        }
    }

    // Opens the stage too.
    __device__ void copy_b(int k, const Ring<L> &ring, const CUtensorMap &weights) const {
        const Barrier filled = ring.filled();
        filled.arrive_expecting(stage_bytes(a_bytes, k) + b_bytes);
        if (JOB == JOB_GRADIENT) {
            if (own_b_bytes)
                copy_bytes<L::PAIRED>(ring.b(own_b), b + k * b_row, own_b_bytes, filled);
        } else {
#pragma unroll
            for (int i = 0; i < B_SHARE; i++) {
                const int column = b_column + i * TILE, term = k * TILE;
                if (i * TILE_BYTES < own_b_bytes)
                    copy_box<L::PAIRED>(ring.b(own_b + i), weights,
                                        JOB == JOB_BACKWARD ? term : column,
                                        JOB == JOB_BACKWARD ? column : term, filled);
            }
        }
    }
};

template <class L, Job JOB>
__device__ void copy_operands(const Products &p, const CUtensorMap &weights, Ring<L> ring) {
    const Alarm alarm = {p.stalled, p.layer + 1};
    const bool keeps_weights = Task<L, JOB>::keeps_weights(p);
    // Past the first layer, the previous kernel did not write the weights: they load while it ends.
    bool starts_early = JOB != JOB_GRADIENT && p.layer > 0;
    if (JOB != JOB_GRADIENT) prefetch_map(weights);
    for (int index = blockIdx.x / L::CLUSTER; index < p.tasks * p.splits;
         index += gridDim.x / L::CLUSTER) {
        const Task<L, JOB> task(p, index);
        const Copier<L, JOB> copier(task, keeps_weights && index != blockIdx.x);
        const int early = starts_early ? min(task.first_k + L::STAGES, task.end_k) : task.first_k;
        starts_early = false;
        Ring<L> ahead = ring;
#pragma unroll 1
        for (int k = task.first_k; k < early; k++, ahead.advance())
            copier.copy_b(k, ahead, weights);
        task.await_operands();
#pragma unroll 1
        for (int k = task.first_k; k < early; k++, ring.advance()) copier.copy_a(k, ring);
#pragma unroll 1
        for (int k = early; k < task.end_k; k++, ring.advance()) {
            if (ring.lap > 0) ring.emptied().wait(ring.lap - 1, alarm);
            copier.copy_b(k, ring, weights);
            copier.copy_a(k, ring);
        }
    }
}

// The same by whole warps, which gather the first layer's inputs. They take turns at the stages.
template <class L, Job JOB>
__device__ void gather_operands(const Products &p, const CUtensorMap &weights, Ring<L> ring) {
    const Alarm alarm = {p.stalled, p.layer + 1};
    const bool keeps_weights = Task<L, JOB>::keeps_weights(p);
    const Step step = current_step(p.batch.step);
    unsigned turn = same_in_warp(threadIdx.x / WARP);
    for (int index = blockIdx.x; index < p.tasks * p.splits; index += gridDim.x) {
        const Task<L, JOB> task(p, index);
        const Copier<L, JOB> copier(task, keeps_weights && index != blockIdx.x);
        const int width = JOB == JOB_GRADIENT ? task.product.columns : task.product.depth;
        const bool gathers = task.gathers();
        TileGather rows[L::DOWN];
#pragma unroll
        for (int i = 0; JOB != JOB_GRADIENT && i < L::DOWN; i++)
            rows[i].find(p.batch, step, (task.down + i) * TILE);
        task.await_operands();
#pragma unroll 1
        for (int k = task.first_k; k < task.end_k; k++, ring.advance()) {
            if (turn++ % L::COPYING_WARPS) continue;
            if (JOB == JOB_GRADIENT && gathers) rows[0].find(p.batch, step, k * TILE);
            if (ring.lap > 0) ring.emptied().wait(ring.lap - 1, alarm);
            if (JOB == JOB_GRADIENT && gathers)
                rows[0].template copy<L::ACROSS>(ring.b(0), p.batch.data, width, copier.b_column);
#pragma unroll
            for (int i = 0; JOB != JOB_GRADIENT && i < L::DOWN; i++)
                rows[i].template copy<1>(ring.a(i), p.batch.data, width, k * TILE);
            ring.filled().expect_own_copies();
            __syncwarp();
            if (one_lane()) copier.copy_b(k, ring, weights), copier.copy_a(k, ring);
        }
    }
    await_own_copies();
}
