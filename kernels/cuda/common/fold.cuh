// Sums in the order of model/tree.h.
#pragma once

#include "kernels/cuda/common/device.cuh"

struct Plus {
    __device__ float4 operator()(float4 a, float4 b) const { return a + b; }
};

// Combines load(0), load(1)... The stack is in local memory, so it goes a run at a time, whose
// loads are in flight at once and are added up in registers.
template <int MOST = MAX_TERM_RUN, class Load, class Combine = Plus>
__device__ inline auto fold_terms(const SumOrder &order, Load load, Combine combine = {}) {
    using Value = decltype(load(0));
    Value stack[MAX_TREE_DEPTH];
#pragma unroll 1
    for (int first = 0, depth = 0;;) {
        const int count = min(1 + order.run[first], MOST);
        Value loaded[MOST];
#pragma unroll
        for (int t = 0; t < MOST; t++)
            if (t == 0 || t < count) loaded[t] = load(first + t);
#pragma unroll
        for (int apart = 1; apart < MOST; apart *= 2)
#pragma unroll
            for (int t = 0; t < MOST; t += 2 * apart)
                if (t + apart < count) loaded[t] = combine(loaded[t], loaded[t + apart]);
        Value top = loaded[0];
        first += count;
#pragma unroll 1
        for (int closes = order.closes[first - 1] - __popc(count - 1); closes > 0; closes--)
            top = combine(stack[--depth], top);
        if (first == order.count) return top;
        stack[depth++] = top;
    }
}

// The whole block calls this, and can then read each micro-batch's loss in its slot.
__device__ inline void total_losses(const PassLosses &losses, size_t net_size) {
    const int count = losses.first.count;
    for (int leaf = threadIdx.x / WARP; leaf < losses.leaves; leaf += BLOCK / WARP) {
        double sum = 0;
        add_terms<4>(losses.first.part + leaf * count, 1, threadIdx.x % WARP, count, WARP,
                     [&](LossPart part) { sum += part.loss; });
        sum = warp_sum(sum);
        if (threadIdx.x % WARP == 0) losses.slot[leaf * (net_size + PAD) + net_size] = float(sum);
    }
    __syncthreads();
}

// The step's loss travels with the chunks' squares, as the bits of a LossPart.
__device__ inline double loss_as_square(float loss) {
    return __hiloint2double(0, __float_as_int(loss));
}
