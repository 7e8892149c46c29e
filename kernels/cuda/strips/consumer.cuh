// A strip's consumer warpgroups. A product needs 64 rows and a strip may have fewer, so the GEMMs
// are transposed: a tile of weights times the strip gives 64 units by ROWS rows.
#pragma once

#include "kernels/cuda/fused/stmatrix.cuh"
#include "kernels/cuda/sm80/cp_async.cuh"
#include "kernels/cuda/strips/block.cuh"

// One row of outputs in shared memory, with the interface of common/loss.cuh. It is read SPAN
// columns at a time, and a SPAN of PAD means that the row has no more.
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

// A thread's accumulator value 4 j + e belongs to unit fragment_row() + 8 (e / 2) and to the
// strip's row 8 j + fragment_column() + e % 2. Units past a layer's own, up to the tile's edge, get
// copies of other units' biases or sums. That is harmless, as the weights that read them are zeros.
template <int ROWS, bool USUAL>
struct StripConsumer : StripBlock<ROWS> {
    using Base = StripBlock<ROWS>;
    using Base::base, Base::last, Base::plan, Base::shared, Base::args, Base::batch,
        Base::objective;
    using Accumulator = float[ROWS / 2];
    static constexpr int TILE_OF_UNITS = TILE * ROWS * sizeof(bf16);

    const int group = warpgroup_index();
    const Step step = current_step(batch.step);
    const Dropout dropout = seat_dropout(args.units, batch.step);
    const GateCurve curve = gate_curve(args.units.activation);
    // The address that this lane gives ldmatrix and stmatrix, for the first eight rows of the first
    // tile of a buffer at offset 0.
    const uint32_t lane_row =
        base +
        ((threadIdx.x % WARPGROUP / WARP * 2 + threadIdx.x / 8 % 2) * ROWS + threadIdx.x % 8) * 16;

    static __device__ int unit_of(int value) { return value / 2 % 2 * 8; }
    static __device__ int row_of(int value) {
        return value / 4 * 8 + fragment_column() + value % 2;
    }

    __device__ void store(int buffer, int tile, int j, uint2 pairs) const {
        stmatrix_x2_trans<ROWS * 16>(lane_row + buffer + tile * TILE_OF_UNITS + j * 128, pairs);
    }
    __device__ uint2 load(int buffer, int tile, int j) const {
        return ldmatrix_x2_trans(lane_row + buffer + tile * TILE_OF_UNITS + j * 128);
    }
    __device__ float *outputs(const StripLayer &layer, int row) const {
        return reinterpret_cast<float *>(shared + layer.output) +
               row * (layer.down * TILE + STRIP_SKEW);
    }

    __device__ void fetch_biases() const {
        const int first = plan.layer[0].bias;
#pragma unroll 1
        for (int i = threadIdx.x * 4; first + 4 * i < plan.targets; i += CONSUMER_THREADS * 4)
            cp_async<16>(base + first + 4 * i, in_seat(this->seats, args.biases) + i);
    }
    __device__ void fetch_inputs() const {
        const StripLayer &lowest = plan.layer[0];
#pragma unroll 1
        for (int cell = threadIdx.x; cell < lowest.across * 8 * ROWS; cell += CONSUMER_THREADS)
            cp_async<16>(base + lowest.input + cell * 16,
                         this->cell_in(args.input[0], lowest.across, cell));
    }

    // sum = `count` tiles of weights, `stride` slots apart, times the buffer `from`.
    template <Major MAJOR>
    __device__ __forceinline__ void multiply_tiles(Accumulator &sum, int slot, int stride,
                                                   int count, int from) const {
        uint32_t strip = cell_of(base + from);
        start_at_zero(sum);
        fence_operand(sum);
#pragma unroll 1
        do {
            if (slot >= plan.slots) slot -= plan.slots;
            const uint32_t weights = cell_of(this->slots) + slot * (TILE_BYTES / 16);
            mma_group(
                [&] { mma_tile(sum, swizzled<MAJOR>(weights), chunked<K_MAJOR>(strip, ROWS)); });
            slot += stride, strip += TILE_OF_UNITS / 16;
        } while (--count);
        mma_finish(sum);
    }

    // Waits for the other warpgroups' results and for layer i's weights. The weights are usually
    // there already, so they are tested first, while the other warpgroups finish.
    __device__ void await_operands(int i, Direction direction) const {
        const Mbarrier weights = this->full(i, direction);
        const bool arrived = weights.test<false>(0);
        __syncthreads();
        if (!arrived) weights.wait(0, {args.stalled, plan.lowest + i + 1});
    }
    __device__ int first_tile(const StripLayer &layer, Direction direction) const {
        return unsigned(group - layer.first_consumer[direction]) % STRIP_CONSUMERS;
    }

    struct FourUnits {
        uint2 values, slopes;
    };
    // Activates four of layer i's sums. `where(e)` gives the row and the unit of each.
    template <class UnitKind, class Where>
    __device__ __forceinline__ FourUnits activate(const float *sum, UnitKind kind, int i,
                                                  Where where) const {
        const int position = batch.offset + this->first_row;
        Activated u[4];
#pragma unroll
        for (int e = 0; e < 4; e++)
            u[e] =
                kind.unit(curve, dropout,
                          dropout_row_key(step.dropout_key, plan.lowest + i, position + where(e).x),
                          where(e).y, sum[e]);
        return {{pack_bf16(u[0].value, u[1].value), pack_bf16(u[2].value, u[3].value)},
                {pack_bf16(u[0].slope, u[1].slope), pack_bf16(u[2].slope, u[3].slope)}};
    }

    // The lowest layer, when the previous kernel does its GEMM: adds the splits and activates. A
    // thread takes four neighbouring units of one row, and then those a fixed distance further on.
    template <class UnitKind>
    __device__ __forceinline__ void forward_from_sums(UnitKind kind) const {
        const StripLayer layer = this->header().layer[0];
        const int row = threadIdx.x / 2 % ROWS;
        const float *own =
            in_seat(this->seats, args.sums) + size_t(this->first_row + row) * layer.units;
        int unit = threadIdx.x / 2 / ROWS * 8 + threadIdx.x % 2 * 4, at = threadIdx.x * 8;
        __syncthreads();
#pragma unroll 1
        for (; unit < layer.down * TILE;
             unit += CONSUMER_THREADS * 4 / ROWS, at += CONSUMER_THREADS * 8) {
            const unsigned safe = min(unit, layer.units - 4);
            float4 sum = *reinterpret_cast<const float4 *>(shared + layer.bias + 4 * safe);
            const float *from = own + safe;
            asm volatile("" : "+l"(from)); // makes the compiler compute the address before the wait
            pdl_wait();
            float4 parts[STRIP_MAX_SPLITS] = {};
#pragma unroll
            for (int split = 0; split < STRIP_MAX_SPLITS; split++, from += args.split_stride)
                if (split < plan.splits)
                    parts[split] = __ldcg(reinterpret_cast<const float4 *>(from));
#pragma unroll
            for (const float4 &part : parts) sum = sum + part;
            const float sums[] = {sum.x, sum.y, sum.z, sum.w};
            const FourUnits four = activate(sums, kind, 0, [&](int e) {
                return int2{row, unit + e};
            });
            *reinterpret_cast<uint2 *>(shared + layer.output + at) = four.values;
            *reinterpret_cast<uint2 *>(shared + layer.delta + at) = four.slopes;
        }
        fence_async_proxy();
    }

    // Layer i's GEMM. Calls finish(sum, layer, tile) for each of this consumer's tiles of units.
    template <class Finish>
    __device__ __forceinline__ void forward(int i, Finish finish) const {
        const StripLayer layer = this->header().layer[i];
        int tile = first_tile(layer, FORWARD);
        await_operands(i, FORWARD);
        if (tile >= layer.down) return;
#pragma unroll 1
        do {
            const int unit = tile * TILE + fragment_row();
            const float *biases = reinterpret_cast<const float *>(shared + layer.bias);
            const float bias[] = {biases[min(unit, layer.units - 1)],
                                  biases[min(unit + 8, layer.units - 1)]};
            Accumulator sum;
            multiply_tiles<K_MAJOR>(sum, layer.first_slot + tile * layer.across, 1, layer.across,
                                    layer.input);
#pragma unroll
            for (int k = 0; k < ROWS / 2; k++) sum[k] += bias[unit_of(k) / 8];
            finish(sum, layer, tile);
        } while ((tile += STRIP_CONSUMERS) < layer.down);
        fence_async_proxy();
    }

    template <class UnitKind>
    __device__ __forceinline__ void hidden_layers(UnitKind kind) const {
        if (plan.splits) forward_from_sums(kind);
#pragma unroll 1
        for (int i = warp_uniform(plan.splits > 0); i < last; i++)
            forward(i, [&](const Accumulator &sum, const StripLayer &layer, int tile) {
                const int unit = tile * TILE + fragment_row();
#pragma unroll
                for (int j = 0; j < ROWS / 8; j++) {
                    const FourUnits four = activate(sum + 4 * j, kind, i, [&](int e) {
                        return int2{row_of(4 * j + e), unit + unit_of(e)};
                    });
                    store(layer.output, tile, j, four.values);
                    store(layer.delta, tile, j, four.slopes);
                }
            });
    }

    // Runs the last layer and the loss, and leaves that layer's deltas in shared memory.
    __device__ __forceinline__ LossPart loss() const {
        forward(last, [&](const Accumulator &sum, const StripLayer &layer, int tile) {
            const int unit = tile * TILE + fragment_row();
#pragma unroll
            for (int i = 0; i < ROWS / 2; i++)
                outputs(layer, row_of(i))[unit + unit_of(i)] = sum[i];
        });
        const StripLayer layer = this->header().layer[last];
        const int row = threadIdx.x / STRIP_LANES(ROWS);
        LossPart part = {};
        if (row >= ROWS) return __syncthreads(), part;
        const int rows = pass_rows(&step, batch.offset, batch.micro_batch);
        const Target target =
            read_target(objective, shared + plan.targets + row * plan.target_bytes,
                        this->first_row + row < rows);
        bf16 *deltas = reinterpret_cast<bf16 *>(shared + layer.delta) + row * 8;
        with_loss<USUAL ? USUAL_LOSSES : ANY_LOSS>(objective, step.rows, [&](auto take) {
            __syncthreads();
            if (objective.outputs <= PAD)
                take(part, StripRow<ROWS, PAD>{{}, outputs(layer, row), deltas, PAD}, target);
            else
                take(part, StripRow<ROWS, 2 * PAD>{{}, outputs(layer, row), deltas, layer.units},
                     target);
        });
        fence_async_proxy();
        return part;
    }

    // Turns layer i's deltas into those of the layer below.
    __device__ __forceinline__ void backward(int i) const {
        const StripLayer layer = this->header().layer[i];
        int tile = first_tile(layer, BACKWARD);
        await_operands(i, BACKWARD);
        if (tile >= layer.across) return;
#pragma unroll 1
        do {
            uint2 slopes[ROWS / 8];
#pragma unroll
            for (int j = 0; j < ROWS / 8; j++) slopes[j] = load(layer.below, tile, j);
            order_with_ldmatrix();
            Accumulator sum;
            multiply_tiles<MN_MAJOR>(sum, layer.first_slot + tile, layer.across, layer.down,
                                     layer.delta);
#pragma unroll
            for (int j = 0; j < ROWS / 8; j++)
                store(layer.below, tile, j,
                      {multiply_bf16x2(pack_bf16(sum[4 * j], sum[4 * j + 1]), slopes[j].x),
                       multiply_bf16x2(pack_bf16(sum[4 * j + 2], sum[4 * j + 3]), slopes[j].y)});
        } while ((tile += STRIP_CONSUMERS) < layer.across);
        fence_async_proxy();
    }

    __device__ __forceinline__ void run() const {
        if (!plan.splits) pdl_wait();
        fetch_biases(), fetch_inputs();
        cp_async_wait_all();
        fence_async_proxy();
        with_kind(args.units, [&](auto kind) { hidden_layers(kind); });
        LossPart part = loss();
        if (args.training) {
#pragma unroll 1
            for (int i = last; i > 0; i--) backward(i);
            __syncthreads();
        }
        const int warp = threadIdx.x / WARP;
        if (warp >= STRIP_LOSS_PARTS(ROWS)) return;
        part = warp_total(part, args.training);
        if (threadIdx.x % WARP == 0)
            in_seat(this->seats, args.losses)[blockIdx.x * STRIP_LOSS_PARTS(ROWS) + warp] = part;
    }
};
