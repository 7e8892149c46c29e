// A layer's three GEMMs. Forward: y = relu(x w' + bias). Backward: dx = dy w, dw = dy' x,
// and dy's column sums for the bias. Each value is used thousands of times, so arithmetic is the
// limit, once a kernel stops fetching the same values again and again.
#include <cublasLt.h>
#include <cuda_pipeline.h>
#include <mma.h>

#include "dev/harness/cublas.cuh"
#include "dev/harness/harness.cuh"
#include "dev/linear.cuh"
#include "kernels/cuda/gemm/gemm.h"

// 1. A thread for each result: two loads for every multiply-add.
template <class P>
__global__ void naive_kernel(P p) {
    const int m = blockIdx.y * 16 + threadIdx.y, n = blockIdx.x * 16 + threadIdx.x;
    float sum = 0;
    for (int k = 0; k < p.a.depth; k++) sum += p.a(m, k) * p.b(n, k);
    p.store(m, n, sum);
}

struct Naive {
    template <class P>
    static void multiply(P p) {
        naive_kernel<<<p.blocks(16), dim3(16, 16)>>>(p);
    }
};

// 2. A block stages 16 steps of k in shared memory, where each value serves 16 threads (EACH = 1).
// 3. Shared memory is now the limit, so a thread keeps EACH x EACH results in registers.
template <int SIDE, class Side>
__device__ void stage(float (&tile)[16][SIDE + 2], Side side, int first, int first_k) {
    for (int e = threadIdx.y * 16 + threadIdx.x; e < 16 * SIDE; e += 256) {
        // Neighbouring threads read neighbouring addresses. The + 2 spreads writes over banks.
        const int i = Side::ALONG_K ? e / 16 : e % SIDE, k = Side::ALONG_K ? e % 16 : e / SIDE;
        tile[k][i] = side(first + i, first_k + k);
    }
}

template <int EACH, class P>
__global__ void __launch_bounds__(256, 2) tiled_kernel(P p) {
    constexpr int SIDE = 16 * EACH;
    __shared__ float a[16][SIDE + 2], b[16][SIDE + 2];
    const int top = blockIdx.y * SIDE, left = blockIdx.x * SIDE;
    float sum[EACH * EACH] = {};
    for (int first_k = 0; first_k < p.a.depth; first_k += 16) {
        stage<SIDE>(a, p.a, top, first_k);
        stage<SIDE>(b, p.b, left, first_k);
        __syncthreads();
#pragma unroll
        for (int k = 0; k < 16; k++)
#pragma unroll
            for (int e = 0; e < EACH * EACH; e++)
                sum[e] += a[k][e / EACH * 16 + threadIdx.y] * b[k][e % EACH * 16 + threadIdx.x];
        __syncthreads();
    }
#pragma unroll
    for (int e = 0; e < EACH * EACH; e++)
        p.store(top + e / EACH * 16 + threadIdx.y, left + e % EACH * 16 + threadIdx.x, sum[e]);
}

template <int EACH>
struct Tiled {
    template <class P>
    static void multiply(P p) {
        tiled_kernel<EACH><<<p.blocks(16 * EACH), dim3(16, 16)>>>(p);
    }
};

// 4. cuBLAS is column-major, where our matrices read as their transposes: so ask for b a', which it
// stores as our a b'. The bias and the ReLU take one more trip through memory.
struct Sgemm {
    template <class P>
    static void multiply(P p) {
        const float one = 1, zero = 0;
        const int columns = p.b.count;
        must(cublasSgemm(cublas(), p.b.ALONG_K ? CUBLAS_OP_T : CUBLAS_OP_N,
                         p.a.ALONG_K ? CUBLAS_OP_N : CUBLAS_OP_T, columns, p.a.count, p.a.depth,
                         &one, p.b.data, p.b.pitch(), p.a.data, p.a.pitch(), &zero, p.out,
                         columns));
        const auto finish = [=] __device__(int i) { p.store(i / columns, i % columns, p.out[i]); };
        if (p.bias) for_each_index(size_t(p.a.count) * columns, finish);
    }
};

// 5, and 3 in bf16. cuBLASLt applies the bias and the ReLU, or sums dy, in the epilogue.
struct Epilogues {
    template <class Side>
    static cublasLtMatrixLayoutOpaque_t layout(Side side) {
        cublasLtMatrixLayoutOpaque_t result;
        must(cublasLtMatrixLayoutInit(&result, CUBLAS_TYPE<decltype(*side.data)>, side.pitch(),
                                      Side::ALONG_K ? side.count : side.depth, side.pitch()));
        return result;
    }

    template <class P>
    static void multiply(P p) {
        constexpr size_t WORKSPACE_BYTES = 32 << 20;
        static void *workspace;
        if (!workspace) must(cudaMalloc(&workspace, WORKSPACE_BYTES));
        cublasLtMatmulDescOpaque_t operation;
        must(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
        const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
            must(cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof value));
        };
        set(CUBLASLT_MATMUL_DESC_TRANSA, p.b.ALONG_K ? CUBLAS_OP_T : CUBLAS_OP_N);
        set(CUBLASLT_MATMUL_DESC_TRANSB, p.a.ALONG_K ? CUBLAS_OP_N : CUBLAS_OP_T);
        if (p.bias || p.sums) {
            set(CUBLASLT_MATMUL_DESC_EPILOGUE,
                p.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BGRADB);
            set(CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                p.bias ? static_cast<const void *>(p.bias) : p.sums);
        }
        auto a = layout(p.a), b = layout(p.b), out = layout(p.result());
        const float one = 1, zero = 0;
        must(cublasLtMatmul(reinterpret_cast<cublasLtHandle_t>(cublas()), &operation, &one,
                            p.b.data, &b, p.a.data, &a, &zero, p.out, &out, p.out, &out, nullptr,
                            workspace, WORKSPACE_BYTES, nullptr));
    }
};

// 1 in bf16. Tensor cores multiply 16 x 16 tiles, each spread over a warp's registers. A block
// makes 128 x 128 results, 64 x 32 in each of its eight warps, from slabs of 32 steps of k.
template <class Side>
struct alignas(32) Slab {
    static constexpr int LINE = Side::ALONG_K ? 32 : 128, PITCH = LINE + 8; // + 8 for the banks
    bf16 values[128 * 32 / LINE * PITCH];

    __device__ bf16 *at(int i, int k) {
        return values + (Side::ALONG_K ? i * PITCH + k : k * PITCH + i);
    }

    // The copies go from global to shared memory without passing through registers.
    __device__ void start_loading(Side side, int first, int first_k) {
        for (int e = 8 * threadIdx.x; e < 128 * 32; e += 8 * 256) {
            const int i = Side::ALONG_K ? e / LINE : e % LINE,
                      k = Side::ALONG_K ? e % LINE : e / LINE;
            if (side.has(first + i, first_k + k))
                __pipeline_memcpy_async(at(i, k), side.at(first + i, first_k + k), 16);
            else
                *reinterpret_cast<uint4 *>(at(i, k)) = {};
        }
    }
};

namespace wmma = nvcuda::wmma;
using Sums = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;
template <class Use, bool ROW_MAJOR>
using Fragment = wmma::fragment<Use, 16, 16, 16, bf16,
                                std::conditional_t<ROW_MAJOR, wmma::row_major, wmma::col_major>>;

template <class A, class B>
__device__ void multiply_slabs(Sums (&sum)[8], Slab<A> &a, Slab<B> &b, int top, int left) {
#pragma unroll
    for (int k = 0; k < 32; k += 16) {
        Fragment<wmma::matrix_b, !B::ALONG_K> columns[2];
        for (int j = 0; j < 2; j++)
            wmma::load_matrix_sync(columns[j], b.at(left + 16 * j, k), b.PITCH);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            Fragment<wmma::matrix_a, A::ALONG_K> rows;
            wmma::load_matrix_sync(rows, a.at(top + 16 * i, k), a.PITCH);
            for (int j = 0; j < 2; j++)
                wmma::mma_sync(sum[2 * i + j], rows, columns[j], sum[2 * i + j]);
        }
    }
}

// Which lane holds which sum is not specified, so they pass through shared memory.
template <class P>
__device__ void store_sums(P p, const Sums &sums, int top, int left) {
    __shared__ __align__(32) float staged[8][16 * 16];
    const int lane = threadIdx.x % WARP, m = top + lane / 2, n = left + lane % 2 * 8;
    wmma::store_matrix_sync(staged[threadIdx.x / WARP], sums, 16, wmma::mem_row_major);
    __syncwarp();
    Eight eight = load_eight(staged[threadIdx.x / WARP] + 8 * lane);
    __syncwarp();
    if (!p.result().has(m, n)) return;
    for (int j = 0; j < 8; j++) eight.at[j] = p.finish(n + j, eight.at[j]);
    store_eight(p.out + size_t(m) * p.b.count + n, eight);
}

// 2 in bf16. With AHEAD = 1, the next slab arrives while this one is multiplied.
template <int AHEAD, class P>
__global__ void __launch_bounds__(256, 2) tensor_kernel(P p) {
    __shared__ Slab<decltype(p.a)> a[AHEAD + 1];
    __shared__ Slab<decltype(p.b)> b[AHEAD + 1];
    const int warp = threadIdx.x / WARP, top = warp / 4 * 64, left = warp % 4 * 32;
    Sums sum[8];
    for (Sums &each : sum) wmma::fill_fragment(each, 0);
    for (int slab = -AHEAD; 32 * slab < p.a.depth; slab++) {
        const int next = slab + AHEAD;
        a[next % (AHEAD + 1)].start_loading(p.a, 128 * blockIdx.y, 32 * next);
        b[next % (AHEAD + 1)].start_loading(p.b, 128 * blockIdx.x, 32 * next);
        __pipeline_commit();
        if (slab < 0) continue;
        __pipeline_wait_prior(AHEAD);
        __syncthreads();
        multiply_slabs(sum, a[slab % (AHEAD + 1)], b[slab % (AHEAD + 1)], top, left);
        __syncthreads();
    }
#pragma unroll
    for (int e = 0; e < 8; e++)
        store_sums(p, sum[e], 128 * blockIdx.y + top + e / 2 * 16,
                   128 * blockIdx.x + left + e % 2 * 16);
}

template <int AHEAD>
struct TensorCores {
    template <class P>
    static void multiply(P p) {
        tensor_kernel<AHEAD><<<p.blocks(128), 256>>>(p);
    }
};

// A block sums 32 columns, 32 rows at a time.
template <class Side>
__global__ void sums_kernel(float *sums, Side dy) {
    __shared__ float part[WARP][WARP + 1];
    float sum = 0;
#pragma unroll 8
    for (int k = threadIdx.y; k < dy.depth; k += WARP)
        sum += dy(blockIdx.x * WARP + threadIdx.x, k);
    part[threadIdx.x][threadIdx.y] = sum;
    __syncthreads();
    sum = warp_sum(part[threadIdx.y][threadIdx.x]);
    if (const int i = blockIdx.x * WARP + threadIdx.y; i < dy.count && threadIdx.x == 0)
        sums[i] = sum;
}

template <class Rung, class T>
static void forward(const Linear<T> &layer, int) {
    Rung::multiply(layer.forward());
}

template <class Rung, class T>
static void backward(const Linear<T> &layer, int) {
    const auto weights = layer.weight_gradient();
    Rung::multiply(layer.input_gradient());
    Rung::multiply(weights);
    if (!std::is_same_v<Rung, Epilogues>)
        sums_kernel<<<ceil_div(layer.out, WARP), dim3(WARP, WARP)>>>(weights.sums, weights.a);
}

// 4 in bf16. kernels/cuda/gemm/: TMA fills the slabs, and a warpgroup of four warps multiplies
// straight from shared memory, without waiting (wgmma). The trainer keeps its activations in tiles,
// so the conversions here are made only for the check.
static void shipped_gemm(const Linear<bf16> &layer, GemmOp op, GemmProblem problem) {
    if (!default_queue().card.clusters) decline("needs an H100 or H200");
    GemmArgs p = {};
    p.op = op, p.shape = BLOCK_LARGE, p.count = p.splits = 1;
    problem.work_tiles_across = ceil_div(problem.columns, BLOCK_ACROSS(p.shape) * TILE);
    p.work_tiles = problem.work_tiles_across *
                   ceil_div(problem.rows, BLOCK_DOWN(p.shape) * BLOCK_CLUSTER(p.shape) * TILE);
    p.problem[0] = problem;
    p.out = layer.tiles[2], p.floats = layer.gradient, p.bias = layer.float_bias;
    p.batch.step = layer.step, p.stalled = layer.stalled;
    p.units = {ACTIVATION_RELU, dropout_of(0)};
    const Layer shape = {layer.in, layer.out, layer.in, layer.out, 0, 0};
    WeightsMap weights;
    if (make_weights_map(&weights, const_cast<bf16 *>(layer.w), &shape, default_queue()))
        decline(error_message());
    must(launch_gemm(default_queue(), &p, &weights));
}

static void shipped_forward(const Linear<bf16> &l, int) {
    if (being_checked()) to_tiles(l.tiles[0], l.x, l.rows, l.in);
    shipped_gemm(l, GEMM_FORWARD,
                 {l.tiles[0], nullptr, whole_tiles(l.rows), l.out, l.in, 0, 0, 0, 0, false, false});
    if (being_checked()) from_tiles(l.y, l.tiles[2], l.rows, l.out);
}

// It also multiplies dx by the slopes that it finds in dx's place: ones, for the check.
static void shipped_backward(const Linear<bf16> &l, int) {
    if (being_checked()) {
        to_tiles(l.tiles[0], l.x, l.rows, l.in);
        to_tiles(l.tiles[1], l.dy, l.rows, l.out);
        for_each_index(l.tile_values(), [ones = l.tiles[2]] __device__(size_t i) { ones[i] = 1; });
    }
    shipped_gemm(l, GEMM_BACKWARD,
                 {l.tiles[1], nullptr, whole_tiles(l.rows), l.in, l.out, 0, 0, 0, 0, false, false});
    shipped_gemm(
        l, GEMM_GRADIENT,
        {l.tiles[1], l.tiles[0], l.out, l.in, l.rows, 0, 0, 0, size_t(l.out) * l.in, false, false});
    if (being_checked()) from_tiles(l.dx, l.tiles[2], l.rows, l.in);
}

// A rung serves both ways.
template <bool FORWARD, class Rung, class T = float>
constexpr auto pass = FORWARD ? forward<Rung, T> : backward<Rung, T>;

template <bool FORWARD>
static Ladder in_fp32(const char *title) {
    return ladder(title, prepare<float, FORWARD>,
                  {{1, 1, 1}, {33, 7, 129}, {257, 301, 131}, {2048, 2048, 2048}},
                  {
                      {"naive", pass<FORWARD, Naive>},
                      {"tiles in shared memory", pass<FORWARD, Tiled<1>>},
                      {"tiles in registers", pass<FORWARD, Tiled<8>>},
                      {"cublasSgemm, bias kernel", pass<FORWARD, Sgemm>, LIBRARY},
                      {"cuBLASLt epilogues", pass<FORWARD, Epilogues>, LIBRARY},
                  },
                  FP32_CEILING);
}

// Widths are multiples of PAD here, as they are in the trainer.
template <bool FORWARD>
static Ladder in_bf16(const char *title) {
    return ladder(title, prepare<bf16, FORWARD>,
                  {{1, 16, 16}, {33, 48, 144}, {521, 304, 272}, {4096, 4096, 4096}},
                  {
                      {"tensor cores (wmma)", pass<FORWARD, TensorCores<0>, bf16>},
                      {"loading a slab ahead", pass<FORWARD, TensorCores<1>, bf16>},
                      {"cuBLASLt epilogues", pass<FORWARD, Epilogues, bf16>, LIBRARY},
                      {"TMA and wgmma", FORWARD ? shipped_forward : shipped_backward, SHIPPED},
                  },
                  BF16_CEILING);
}

int main(int argc, char **argv) {
    return run_experiment(argc, argv,
                          {in_fp32<true>("forward, fp32"), in_bf16<true>("forward, bf16"),
                           in_fp32<false>("backward, fp32"), in_bf16<false>("backward, bf16")});
}
