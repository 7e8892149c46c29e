// A pipelined matrix product. One thread keeps the copy engine filling a ring of stages, while one
// or two warpgroups multiply what has arrived and then run the job's epilogue.
#include "kernels/cuda/hopper/copier.cuh"
#include "kernels/cuda/hopper/join.cuh"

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
    const bool keeps_weights = Task<L, JOB>::keeps_weights(p);
    const Step step = current_step(p.batch.step);
    for (int index = blockIdx.x / L::CLUSTER; index < p.tasks * p.splits;
         index += gridDim.x / L::CLUSTER) {
        const Task<L, JOB> task(p, index);
        const Part part = {task.product, task.down + group, task.across, task.split,
                           task.block_index * L::DOWN * 4 + int(threadIdx.x / WARP)};
        task.await_operands();
        float sum[COUNT];
        Epilogue<JOB, COUNT> epilogue(sum, p, part, step);
        Ring<L> previous = ring, of_b = keeps_weights ? Ring<L>{ring.base} : ring;
        int k = task.first_k;
        const auto take_stage = [&](auto start) {
            const uint32_t a = tensor_place(ring.a(group)), b = tensor_place(of_b.b(0));
            ring.filled().wait(ring.lap, {p.stalled, p.layer + 1});
            if (task.gathers()) publish_to_tensor_cores();
            start(a, b);
            await_products<1>();
            if (k++ > task.first_k) release(previous);
            previous = ring;
            ring.advance(), of_b.advance();
        };
        pin(sum);
        if constexpr (JOB == JOB_GRADIENT) {
            pin(epilogue.bias);
            while (k < task.end_k)
                take_stage([&](uint32_t a, uint32_t b) {
                    start_gradient(sum, epilogue.bias, task.across == 0, a,
                                   task.template inputs<TRANSPOSED>(b),
                                   tensor_place(ring.base + L::ONES_AT));
                });
        } else {
            const int depth = task.product.depth, end_whole = min(task.end_k, depth / TILE);
            while (k < end_whole)
                take_stage([&](uint32_t a, uint32_t b) {
                    start_products([&] {
                        multiply_tile(sum, task.template inputs<ALONG_K>(a), swizzled<B>(b));
                    });
                });
            if (k < task.end_k)
                take_stage([&](uint32_t a, uint32_t b) {
                    start_terms(sum, task.template inputs<ALONG_K>(a), swizzled<B>(b),
                                depth % TILE);
                });
        }
        await_product(sum);
        if constexpr (JOB == JOB_GRADIENT) pin(epilogue.bias);
        release(previous);
        if constexpr (Task<L, JOB>::JOINS)
            if (p.splits > 1 && !join_splits(sum, p, part)) continue;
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
    case JOB_LOSS: return launch_job<JOB_LOSS>(queue, *p, *weights);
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
