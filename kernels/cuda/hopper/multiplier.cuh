// A multiplier's part in a strip. There are too few rows for the tensor cores' 64, so products are
// transposed: a tile of weights times the strip gives 64 units by ROWS rows.
#pragma once

#include "kernels/cuda/hopper/strip.cuh"

// One row of outputs, as the losses take it, SPAN columns at a time. PAD means that is all.
template <int ROWS, int SPAN>
struct StripRow : RowInWarp<STRIP_LANES(ROWS)> {
    const float *outputs;
    bf16 *deltas;
    int width;

    template <class Visit>
    __device__ void each(Visit visit) const {
        int unit = this->lane();
#pragma unroll 1
        do {
#pragma unroll
            for (int i = 0; i < SPAN; i += STRIP_LANES(ROWS)) visit(unit + i, outputs[unit + i]);
        } while (SPAN > PAD && (unit += SPAN) < width);
    }
    template <class Visit>
    __device__ void replace(Visit visit) const {
        each([&](unsigned unit, float output) {
            deltas[unit / 8 * ROWS * 8 + unit % 8] = bf16(visit(unit, output));
        });
    }
};

// A thread's value 4 j + e is that of unit fragment_row() + 8 (e / 2) in the strip's row
// 8 j + fragment_column() + e % 2. Units past a layer's own, up to the tile's edge, repeat others'
// biases or sums. That is harmless, as the weights that read them are zeros.
template <int ROWS>
struct Multiplier : Strip<ROWS> {
    using Strip = ::Strip<ROWS>;
    using Strip::base, Strip::last, Strip::plan, Strip::shared, Strip::work;
    using Sums = float[ROWS / 2];
    static constexpr int TILE_OF_UNITS = TILE * ROWS * sizeof(bf16);

    const int group = warpgroup_index();
    const Step step = current_step(work.batch.step);
    const GeluCurve curve = gelu_curve(work.units.activation);
    // This lane's row for moving its warp's units of the first eight rows.
    const uint32_t lane_row =
        base +
        ((threadIdx.x % WARPGROUP / WARP * 2 + threadIdx.x / 8 % 2) * ROWS + threadIdx.x % 8) * 16;

    static __device__ int unit_of(int value) { return value / 2 % 2 * 8; }
    static __device__ int row_of(int value) {
        return value / 4 * 8 + fragment_column() + value % 2;
    }

    __device__ void store(int buffer, int tile, int j, uint2 pairs) const {
        asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(
                         lane_row + buffer + tile * TILE_OF_UNITS + j * 128),
                     "r"(pairs.x), "r"(pairs.y)
                     : "memory");
    }
    __device__ uint2 load(int buffer, int tile, int j) const {
        uint2 pairs;
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                     : "=r"(pairs.x), "=r"(pairs.y)
                     : "r"(lane_row + buffer + tile * TILE_OF_UNITS + j * 128)
                     : "memory");
        return pairs;
    }
    __device__ float *outputs(const StripLayer &layer, int row) const {
        return reinterpret_cast<float *>(shared + layer.output) +
               row * (layer.down * TILE + STRIP_SKEW);
    }

    __device__ void fetch_biases() const {
        const int first = plan.layer[0].bias;
#pragma unroll 1
        for (int i = threadIdx.x * 4; first + 4 * i < plan.targets; i += MULTIPLIERS * 4)
            copy_async<16>(base + first + 4 * i, work.biases + i);
    }
    __device__ void fetch_inputs() const {
        const StripLayer &lowest = plan.layer[0];
#pragma unroll 1
        for (int cell = threadIdx.x; cell < lowest.across * 8 * ROWS; cell += MULTIPLIERS)
            copy_async<16>(base + lowest.input + cell * 16,
                           this->cell_in(work.input[0], lowest.across, cell));
    }

    // sum = `count` tiles of weights, `stride` slots apart, times the buffer `from`.
    template <Reading READING>
    __device__ __forceinline__ void multiply_tiles(Sums &sum, int slot, int stride, int count,
                                                   int from) const {
        uint32_t strip = tensor_place(base + from);
        start_at_zero(sum);
        pin(sum);
#pragma unroll 1
        do {
            if (slot >= plan.slots) slot -= plan.slots;
            const uint32_t weights = tensor_place(this->slots) + slot * (TILE_BYTES / 16);
            start_products([&] {
                multiply_tile(sum, swizzled<READING>(weights), chunked<ALONG_K>(strip, ROWS));
            });
            slot += stride, strip += TILE_OF_UNITS / 16;
        } while (--count);
        await_product(sum);
    }

    // Meets the others, whose results are then ready. Most often the weights are too, by now.
    __device__ void meet(int i, Direction direction) const {
        const Barrier weights = this->filled(i, direction);
        const bool arrived = weights.has_passed<false>(0);
        __syncthreads();
        if (!arrived) weights.wait(0, {work.stalled, plan.lowest + i + 1});
    }
    __device__ int first_tile(const StripLayer &layer, Direction direction) const {
        return unsigned(group - layer.turn[direction]) % STRIP_GROUPS;
    }

    struct Four {
        uint2 values, slopes;
    };
    // Four of layer i's sums. `where(e)` gives the row and the unit of each.
    template <class Kind, class Where>
    __device__ __forceinline__ Four activate(const float *sum, Kind kind, int i,
                                             Where where) const {
        const int position = work.batch.offset + this->first_row;
        Activated u[4];
#pragma unroll
        for (int e = 0; e < 4; e++)
            u[e] = hidden_unit(
                kind, curve, work.units.dropout,
                dropout_row_key(step.dropout_key, plan.lowest + i, position + where(e).x),
                where(e).y, sum[e]);
        return {{pack_bf16(u[0].value, u[1].value), pack_bf16(u[2].value, u[3].value)},
                {pack_bf16(u[0].slope, u[1].slope), pack_bf16(u[2].slope, u[3].slope)}};
    }

    // The lowest layer, when the previous kernel does its product. A thread takes four neighbouring
    // units of one row, and then those a fixed distance further on.
    template <class Kind>
    __device__ __forceinline__ void forward_from_sums(Kind kind) const {
        const StripLayer layer = this->post().layer[0];
        const int row = threadIdx.x / 2 % ROWS;
        const float *own = work.sums + size_t(this->first_row + row) * layer.units;
        int unit = threadIdx.x / 2 / ROWS * 8 + threadIdx.x % 2 * 4, at = threadIdx.x * 8;
        __syncthreads();
#pragma unroll 1
        for (; unit < layer.down * TILE; unit += MULTIPLIERS * 4 / ROWS, at += MULTIPLIERS * 8) {
            const unsigned safe = min(unit, layer.units - 4);
            float4 sum = *reinterpret_cast<const float4 *>(shared + layer.bias + 4 * safe);
            const float *from = own + safe;
            asm volatile("" : "+l"(from)); // worked out before the wait
            follow_previous_kernel();
            float4 parts[STRIP_MAX_SPLITS] = {};
#pragma unroll
            for (int split = 0; split < STRIP_MAX_SPLITS; split++, from += work.split_stride)
                if (split < plan.splits)
                    parts[split] = __ldcg(reinterpret_cast<const float4 *>(from));
#pragma unroll
            for (const float4 &part : parts) sum = sum + part;
            const float sums[] = {sum.x, sum.y, sum.z, sum.w};
            const Four four = activate(sums, kind, 0, [&](int e) { return int2{row, unit + e}; });
            *reinterpret_cast<uint2 *>(shared + layer.output + at) = four.values;
            *reinterpret_cast<uint2 *>(shared + layer.delta + at) = four.slopes;
        }
        publish_to_tensor_cores();
    }

    // Calls finish(sum, layer, tile) for each of this group's tiles.
    template <class Finish>
    __device__ __forceinline__ void forward(int i, Finish finish) const {
        const StripLayer layer = this->post().layer[i];
        int tile = first_tile(layer, UP);
        meet(i, UP);
        if (tile >= layer.down) return;
#pragma unroll 1
        do {
            const int unit = tile * TILE + fragment_row();
            const float *biases = reinterpret_cast<const float *>(shared + layer.bias);
            const float bias[] = {biases[min(unit, layer.units - 1)],
                                  biases[min(unit + 8, layer.units - 1)]};
            Sums sum;
            multiply_tiles<ALONG_K>(sum, layer.first_slot + tile * layer.across, 1, layer.across,
                                    layer.input);
#pragma unroll
            for (int k = 0; k < ROWS / 2; k++) sum[k] += bias[unit_of(k) / 8];
            finish(sum, layer, tile);
        } while ((tile += STRIP_GROUPS) < layer.down);
        publish_to_tensor_cores();
    }

    template <class Kind>
    __device__ __forceinline__ void hidden_layers(Kind kind) const {
        if (plan.splits) forward_from_sums(kind);
#pragma unroll 1
        for (int i = same_in_warp(plan.splits > 0); i < last; i++)
            forward(i, [&](const Sums &sum, const StripLayer &layer, int tile) {
                const int unit = tile * TILE + fragment_row();
#pragma unroll
                for (int j = 0; j < ROWS / 8; j++) {
                    const Four four = activate(sum + 4 * j, kind, i, [&](int e) {
                        return int2{row_of(4 * j + e), unit + unit_of(e)};
                    });
                    store(layer.output, tile, j, four.values);
                    store(layer.delta, tile, j, four.slopes);
                }
            });
    }

    // The last layer, and its deltas.
    __device__ __forceinline__ LossPart loss() const {
        forward(last, [&](const Sums &sum, const StripLayer &layer, int tile) {
            const int unit = tile * TILE + fragment_row();
#pragma unroll
            for (int i = 0; i < ROWS / 2; i++)
                outputs(layer, row_of(i))[unit + unit_of(i)] = sum[i];
        });
        const StripLayer layer = this->post().layer[last];
        const int row = threadIdx.x / STRIP_LANES(ROWS);
        LossPart part = {};
        if (row >= ROWS) return __syncthreads(), part;
        const int rows = pass_rows(&step, work.batch.offset, work.batch.micro_batch);
        const Target target =
            read_target(work.objective, shared + plan.targets + row * plan.target_bytes,
                        this->first_row + row < rows);
        bf16 *deltas = reinterpret_cast<bf16 *>(shared + layer.delta) + row * 8;
        with_loss(work.objective, step.rows, [&](auto take) {
            __syncthreads();
            if (work.objective.out_pad == PAD)
                take(part, StripRow<ROWS, PAD>{{}, outputs(layer, row), deltas, PAD}, target);
            else
                take(part, StripRow<ROWS, 2 * PAD>{{}, outputs(layer, row), deltas, layer.units},
                     target);
        });
        publish_to_tensor_cores();
        return part;
    }

    // From layer i's deltas to those below.
    __device__ __forceinline__ void backward(int i) const {
        const StripLayer layer = this->post().layer[i];
        int tile = first_tile(layer, BACK);
        meet(i, BACK);
        if (tile >= layer.across) return;
#pragma unroll 1
        do {
            uint2 slopes[ROWS / 8];
#pragma unroll
            for (int j = 0; j < ROWS / 8; j++) slopes[j] = load(layer.below, tile, j);
            Sums sum;
            multiply_tiles<TRANSPOSED>(sum, layer.first_slot + tile, layer.across, layer.down,
                                       layer.delta);
#pragma unroll
            for (int j = 0; j < ROWS / 8; j++)
                store(layer.below, tile, j,
                      {times(pack_bf16(sum[4 * j], sum[4 * j + 1]), slopes[j].x),
                       times(pack_bf16(sum[4 * j + 2], sum[4 * j + 3]), slopes[j].y)});
        } while ((tile += STRIP_GROUPS) < layer.across);
        publish_to_tensor_cores();
    }

    __device__ __forceinline__ void run() const {
        if (!plan.splits) follow_previous_kernel();
        fetch_biases(), fetch_inputs();
        await_own_copies();
        publish_to_tensor_cores();
        with_kind(work.units, [&](auto kind) { hidden_layers(kind); });
        LossPart part = loss();
        if (work.training) {
#pragma unroll 1
            for (int i = last; i > 0; i--) backward(i);
            __syncthreads();
        }
        const int warp = threadIdx.x / WARP;
        if (warp >= STRIP_LOSS_PARTS(ROWS)) return;
        part = warp_total(part);
        if (threadIdx.x % WARP == 0) work.losses[blockIdx.x * STRIP_LOSS_PARTS(ROWS) + warp] = part;
    }
};
