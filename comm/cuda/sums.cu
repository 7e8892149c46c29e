// The kernels of the `ordered` and `clique` reductions, which share one fold and so their bits.
#include "comm/cuda/clique.cuh"

cudaError_t launch_clique(cudaStream_t stream, const Clique *clique, const Terms *terms,
                          size_t count, CliqueForm form) {
    return clique_reduce<float, AddOp>(stream, *clique, *terms, count, form);
}

static __global__ void fold_kernel(float *out, const __grid_constant__ Terms terms, size_t count) {
    const size_t pack = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (pack < packs_in<float>(count))
        store_pack(out, pack, count, fold_pack<float, AddOp>(terms, pack, count));
}

cudaError_t launch_fold(cudaStream_t stream, float *out, const Terms *terms, size_t count) {
    constexpr unsigned THREADS = 256;
    const unsigned blocks = unsigned((packs_in<float>(count) + THREADS - 1) / THREADS);
    const cudaLaunchConfig_t config = {dim3(blocks), dim3(THREADS), 0, stream, nullptr, 0};
    return cudaLaunchKernelEx(&config, fold_kernel, out, *terms, count);
}
