// A pipelined matrix product. One thread keeps the copy engine filling a ring of stages, while one
// or two warpgroups multiply what has arrived and then run the job's epilogue.
#include "kernels/cuda/hopper/async.cuh"
#include "kernels/cuda/hopper/epilogue.cuh"
#include "kernels/cuda/hopper/tile_gather.cuh"

template <BlockShape SHAPE, bool MAY_GATHER>
struct Layout {
    static constexpr bool GATHERS = MAY_GATHER;
    static constexpr int DOWN = BLOCK_DOWN(SHAPE), ACROSS = BLOCK_ACROSS(SHAPE);
    static constexpr int CLUSTER = BLOCK_CLUSTER(SHAPE);
    static constexpr bool PAIRED = CLUSTER > 1;
    // Two smaller blocks share an SM, so that one's epilogue runs beside the other's product.
    static constexpr int BLOCKS_PER_SM = PAIRED ? 1 : 2;
    // Registers move between whole warpgroups, and large blocks need those of the copier.
    static constexpr int COPYING_WARPS = PAIRED ? 4 : GATHERS ? 2 : 1;
    static constexpr int THREADS = DOWN * WARPGROUP + COPYING_WARPS * WARP;
    static constexpr int STAGE_BYTES = (DOWN + ACROSS) * TILE_BYTES;
    static constexpr int STAGES = 224 * 1024 / BLOCKS_PER_SM / STAGE_BYTES;
    // The ones take 128 bytes, but compute-sanitizer reckons twice that.
    static constexpr int ONES_AT = STAGES * STAGE_BYTES, BARRIERS_AT = ONES_AT + 256;
    static constexpr int BYTES = BARRIERS_AT + 2 * STAGES * 8;
    static_assert((BYTES + 1024) * BLOCKS_PER_SM <= 228 * 1024);
};

// A place in the ring of stages.
template <class L>
struct Ring {
    uint32_t base;
    int stage = 0, lap = 0;

    __device__ uint32_t a(int tile) const {
        return base + stage * L::STAGE_BYTES + tile * TILE_BYTES;
    }
    __device__ uint32_t b(int tile) const { return a(L::DOWN + tile); }
    __device__ Barrier filled() const { return {base + L::BARRIERS_AT + stage * 16}; }
    __device__ Barrier emptied() const { return {filled().address + 8}; }
    __device__ void advance() {
        if (++stage == L::STAGES) stage = 0, lap++;
    }
};

// One block's share of one split, in tiles.
template <class L, Job JOB>
struct Task {
    static constexpr bool SPLITS = JOB == JOB_GRADIENT || JOB == JOB_OUTPUTS;
    const Product &product;
    int split, down, across, first_k, end_k, block_index;

    static __device__ const Product &find(const Products &p, int task) {
        int i = 0;
        while (JOB == JOB_GRADIENT && i + 1 < p.count && task >= p.product[i + 1].first_task) i++;
        return p.product[i];
    }
    __device__ Task(const Products &p, int index)
        : product(find(p, JOB == JOB_GRADIENT ? index % p.tasks : index)) {
        split = SPLITS ? index / p.tasks : 0;
        index -= split * p.tasks;
        // Kernels take turns going down and up the rows, so each starts on what is still in L2.
        const bool upwards = JOB != JOB_GRADIENT && (p.layer + (JOB == JOB_BACKWARD)) % 2 == 0;
        const int task = upwards ? p.tasks - 1 - index : index;
        const int own = task - product.first_task;
        const int rank = blockIdx.x % L::CLUSTER, depth = ceil_div(product.depth, TILE);
        down = (own / product.tasks_across * L::CLUSTER + rank) * L::DOWN;
        across = own % product.tasks_across * L::ACROSS;
        first_k = SPLITS ? depth * split / p.splits : 0;
        end_k = SPLITS ? depth * (split + 1) / p.splits : depth;
        block_index = task * L::CLUSTER + rank;
    }
    __device__ bool gathers() const {
        return L::GATHERS && (JOB != JOB_GRADIENT || product.gathers);
    }
    template <Reading READING>
    __device__ Operand<READING> inputs(uint32_t place) const {
        return gathers() ? swizzled<READING>(place) : chunked<READING>(place);
    }
    __device__ void await_operands() const {
        JOB == JOB_GRADIENT &&product.settled ? release_next_kernel() : follow_previous_kernel();
    }
};

// A task's copies. One thread makes them all and would set the pace, so little is left to work out
// for each stage.
template <class L, Job JOB>
struct Copier {
    static constexpr int B_SHARE = L::ACROSS / L::CLUSTER; // each of a pair fetches half for both
    const int own_b = blockIdx.x % L::CLUSTER * B_SHARE;
    const char *a, *b;
    size_t a_row, b_row; // bytes in a row of tiles
    int a_bytes, b_bytes, own_b_bytes, b_column;

    static __device__ size_t row_bytes(unsigned width) {
        return size_t((width + TILE - 1) / TILE) * TILE_BYTES;
    }
    // What lies past the result's edges is not loaded, and what is computed from it is not stored.
    static __device__ int live_bytes(int width, int first_tile, int tiles) {
        const int live = max(0, min(tiles * TILE, width - first_tile * TILE));
        return JOB == JOB_GRADIENT ? live * (TILE_BYTES / TILE) : row_bytes(live);
    }

    __device__ Copier(const Task<L, JOB> &task) {
        const Product &product = task.product;
        a_row = row_bytes(JOB == JOB_GRADIENT ? product.rows : product.depth);
        b_row = row_bytes(product.columns);
        a = static_cast<const char *>(product.a) +
            task.down * (JOB == JOB_GRADIENT ? size_t(TILE_BYTES) : a_row);
        b = static_cast<const char *>(product.b) + size_t(task.across + own_b) * TILE_BYTES;
        a_bytes = live_bytes(product.rows, task.down, L::DOWN);
        b_bytes = live_bytes(product.columns, task.across, L::ACROSS);
        own_b_bytes = live_bytes(product.columns, task.across + own_b, B_SHARE);
        b_column = (task.across + own_b) * TILE;
        if (task.gathers() && JOB == JOB_GRADIENT) b_bytes = own_b_bytes = 0;
        if (task.gathers() && JOB != JOB_GRADIENT) a_bytes = 0;
    }

    __device__ void copy_a(int k, const Ring<L> &ring) const {
        if (JOB == JOB_GRADIENT) {
            if (a_bytes) copy_bytes<false>(ring.a(0), a + k * a_row, a_bytes, ring.filled());
        } else {
#pragma unroll
            for (int i = 0; i < L::DOWN; i++)
                if (i * TILE_BYTES < a_bytes)
                    copy_bytes<false>(ring.a(i), a + i * a_row + size_t(k) * TILE_BYTES, TILE_BYTES,
                                      ring.filled());
        }
    }

    // Opens the stage too.
    __device__ void copy_b(int k, const Ring<L> &ring, const CUtensorMap &weights) const {
        const Barrier filled = ring.filled();
        filled.arrive_expecting(a_bytes + b_bytes);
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
static __device__ void copy_operands(const Products &p, const CUtensorMap &weights, Ring<L> ring) {
    const Alarm alarm = {p.stalled, p.layer + 1};
    // Past the first layer, the previous kernel did not write the weights: they load while it ends.
    bool starts_early = JOB != JOB_GRADIENT && p.layer > 0;
    if (JOB != JOB_GRADIENT) prefetch_map(weights);
    for (int index = blockIdx.x / L::CLUSTER; index < p.tasks * p.splits;
         index += gridDim.x / L::CLUSTER) {
        const Task<L, JOB> task(p, index);
        const Copier<L, JOB> copier(task);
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
static __device__ void gather_operands(const Products &p, const CUtensorMap &weights,
                                       Ring<L> ring) {
    const Alarm alarm = {p.stalled, p.layer + 1};
    const Step step = current_step(p.batch.step);
    unsigned turn = same_in_warp(threadIdx.x / WARP);
    for (int index = blockIdx.x; index < p.tasks * p.splits; index += gridDim.x) {
        const Task<L, JOB> task(p, index);
        const Copier<L, JOB> copier(task);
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

template <class L>
static __device__ void release(const Ring<L> &ring) {
    const Barrier emptied = ring.emptied();
    const int lane = threadIdx.x % WARP;
    if (L::PAIRED && lane < L::CLUSTER) emptied.arrive_in_block(lane);
    if (!L::PAIRED && lane == 0) emptied.arrive();
}

template <class L, Job JOB>
static __device__ void multiply_operands(const Products &p, Ring<L> ring, int group) {
    constexpr int COUNT = L::ACROSS * TILE / 2;
    constexpr Reading B = JOB == JOB_BACKWARD ? TRANSPOSED : ALONG_K;
    const Step step = current_step(p.batch.step);
    for (int index = blockIdx.x / L::CLUSTER; index < p.tasks * p.splits;
         index += gridDim.x / L::CLUSTER) {
        const Task<L, JOB> task(p, index);
        const Part part = {task.product, task.down + group, task.across, task.split,
                           task.block_index * L::DOWN * 4 + int(threadIdx.x / WARP)};
        task.await_operands();
        float sum[COUNT];
        Epilogue<JOB, COUNT> epilogue(sum, p, part, step);
        Ring<L> previous = ring;
        pin(sum);
        if constexpr (JOB == JOB_GRADIENT) pin(epilogue.bias);
        for (int k = task.first_k; k < task.end_k; k++, ring.advance()) {
            const uint32_t a = tensor_place(ring.a(group)), b = tensor_place(ring.b(0));
            ring.filled().wait(ring.lap, {p.stalled, p.layer + 1});
            if (task.gathers()) publish_to_tensor_cores();
            if constexpr (JOB == JOB_GRADIENT)
                start_gradient(sum, epilogue.bias, task.across == 0, a,
                               task.template inputs<TRANSPOSED>(b),
                               tensor_place(ring.base + L::ONES_AT));
            else
                start_products(
                    [&] { multiply_tile(sum, task.template inputs<ALONG_K>(a), swizzled<B>(b)); });
            await_products<1>();
            if (k > task.first_k) release(previous);
            previous = ring;
        }
        await_product(sum);
        if constexpr (JOB == JOB_GRADIENT) pin(epilogue.bias);
        release(previous);
        if (JOB == JOB_GRADIENT || part.rows() > 0) epilogue.finish(sum, p, part);
    }
}

template <class L, Job JOB>
static __global__ void __launch_bounds__(L::THREADS, L::BLOCKS_PER_SM)
    product_kernel(const __grid_constant__ Products p,
                   const __grid_constant__ CUtensorMap weights) {
    extern __shared__ __align__(1024) char shared[];
    Ring<L> ring = {kept_address(shared)};
    if (threadIdx.x < L::STAGES) {
        const Ring<L> own = {ring.base, int(threadIdx.x)};
        own.filled().init(1);
        own.emptied().init(4 * L::DOWN * L::CLUSTER);
        publish_barriers();
    }
    if (JOB == JOB_GRADIENT && threadIdx.x < 32)
        reinterpret_cast<uint32_t *>(shared + L::ONES_AT)[threadIdx.x] = BF16_ONES;
    publish_to_tensor_cores();
    L::PAIRED ? cluster_sync() : __syncthreads();

    const int group = warpgroup_index();
    if (group == L::DOWN) {
        if constexpr (L::PAIRED) set_registers<168, 40>();
        if constexpr (L::GATHERS)
            gather_operands<L, JOB>(p, weights, ring);
        else if (same_in_warp(threadIdx.x % WARPGROUP / WARP) == 0 && one_lane())
            copy_operands<L, JOB>(p, weights, ring);
        if (L::PAIRED) cluster_sync(); // the other block may still signal this one's barriers
    } else {
        if constexpr (L::PAIRED) set_registers<168, 232>();
        multiply_operands<L, JOB>(p, ring, group);
        if (L::PAIRED) cluster_sync();
    }
}

template <BlockShape SHAPE, Job JOB, bool GATHERS = false>
static cudaError_t launch_shape(Queue queue, const Products &p, const CUtensorMap &weights) {
    if constexpr (!GATHERS && SHAPE != BLOCK_LARGE && JOB != JOB_BACKWARD)
        if (p.product[0].gathers) return launch_shape<SHAPE, JOB, true>(queue, p, weights);
    using L = Layout<SHAPE, GATHERS>;
    const int clusters = min_int(p.tasks * p.splits, queue.sms * L::BLOCKS_PER_SM / L::CLUSTER);
    return launch(queue, {clusters * L::CLUSTER, L::THREADS, L::BYTES, L::CLUSTER},
                  product_kernel<L, JOB>, p, weights);
}

template <Job JOB>
static cudaError_t launch_job(Queue queue, const Products &p, const CUtensorMap &weights) {
    if (p.shape == BLOCK_SMALL) return launch_shape<BLOCK_SMALL, JOB>(queue, p, weights);
    if (p.shape == BLOCK_MEDIUM) return launch_shape<BLOCK_MEDIUM, JOB>(queue, p, weights);
    return launch_shape<BLOCK_LARGE, JOB>(queue, p, weights);
}

cudaError_t launch_products(Queue queue, const Products *p, const CUtensorMap *weights) {
    switch (p->job) {
    case JOB_FORWARD: return launch_job<JOB_FORWARD>(queue, *p, *weights);
    case JOB_LOSS: return launch_shape<BLOCK_SMALL, JOB_LOSS>(queue, *p, *weights);
    case JOB_OUTPUTS: return launch_job<JOB_OUTPUTS>(queue, *p, *weights);
    case JOB_BACKWARD: return launch_job<JOB_BACKWARD>(queue, *p, *weights);
    default: return launch_job<JOB_GRADIENT>(queue, *p, *weights);
    }
}

cudaError_t describe_weights(CUtensorMap *map, void *weights, const Layer *layer) {
    void *found = nullptr;
    const cudaError_t error = find_in_driver("cuTensorMapEncodeTiled", &found);
    if (error != cudaSuccess) return error;
    const cuuint64_t size[] = {cuuint64_t(layer->in_pad), cuuint64_t(layer->out_pad)};
    const cuuint64_t row_bytes = size[0] * sizeof(bf16);
    const cuuint32_t box[] = {TILE, TILE}, every[] = {1, 1};
    const CUresult result = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(found)(
        map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, weights, size, &row_bytes, box, every,
        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}
