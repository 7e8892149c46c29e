#include "dev/harness/cublas.cuh"
#include "dev/harness/timing.cuh"

cublasHandle_t cublas() {
    static cublasHandle_t handle;
    if (!handle) must(cublasCreate(&handle));
    return handle;
}

// On random values: a card draws less power on zeros, and so runs faster.
template <class T, int N>
static double gemm_rate() {
    Bench bench;
    const T *a = bench.input<T>(N * N, Uniform{1}), *b = bench.input<T>(N * N, Uniform{2});
    T *c = bench.scratch<T>(N * N);
    const float one = 1, zero = 0;
    const auto multiply = [&] {
        must(cublasGemmEx(cublas(), CUBLAS_OP_T, CUBLAS_OP_N, N, N, N, &one, a, CUBLAS_TYPE<T>, N,
                          b, CUBLAS_TYPE<T>, N, &zero, c, CUBLAS_TYPE<T>, N, CUBLAS_COMPUTE_32F,
                          CUBLAS_GEMM_DEFAULT));
    };
    multiply();
    return 2e-12 * N * N * N / time_hot(bench, multiply, time_once(multiply), 5).seconds;
}

const Ceiling FP32_CEILING = {"cuBLAS on 4096^3 in fp32", true, gemm_rate<float, 4096>};
const Ceiling BF16_CEILING = {"cuBLAS on 8192^3 in bf16", true, gemm_rate<bf16, 8192>};
