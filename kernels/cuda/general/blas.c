#include "kernels/cuda/general/blas.h"

#include <dlfcn.h>
#include <pthread.h>

#define QUOTED(text) #text
#define LIBRARY_NAME(major) "libcublasLt.so." QUOTED(major)

// clang-format off
#define FUNCTIONS(F) \
    F(Create) F(Destroy) F(GetStatusString) F(Matmul) F(MatmulAlgoGetHeuristic) \
    F(MatmulDescCreate) F(MatmulDescDestroy) F(MatmulDescSetAttribute) F(MatmulPreferenceCreate) \
    F(MatmulPreferenceDestroy) F(MatmulPreferenceSetAttribute) F(MatrixLayoutCreate) \
    F(MatrixLayoutDestroy)
// clang-format on

#define DECLARE(name) __typeof__(cublasLt##name) *(name);
static struct {
    FUNCTIONS(DECLARE)
    bool loaded;
} lt;

static void load_library(void) {
    void *library = dlopen(LIBRARY_NAME(CUBLAS_VER_MAJOR), RTLD_LAZY);
    if (!library) return;
    lt.loaded = true;
#define FIND(name) lt.loaded &= (*(void **)&lt.name = dlsym(library, "cublasLt" #name)) != NULL;
    FUNCTIONS(FIND)
}

static Status check(cublasStatus_t status) {
    if (status == CUBLAS_STATUS_SUCCESS) return STATUS_OK;
    return fail(STATUS_DEVICE, "cuBLASLt failed: %s", lt.GetStatusString(status));
}

Status blas_open(Blas *blas, void *workspace, Precision precision) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, load_library);
    if (!lt.loaded)
        return fail(STATUS_DEVICE, "cannot load %s: add its folder to LD_LIBRARY_PATH",
                    LIBRARY_NAME(CUBLAS_VER_MAJOR));
    *blas = (Blas){.workspace = workspace, .precision = precision};
    return check(lt.Create(&blas->handle));
}

void blas_close(Blas *blas) {
    if (blas->handle) (void)lt.Destroy(blas->handle);
}

/* cuBLASLt is column-major, where a row-major matrix reads as its transpose. So everything is
 * described transposed, and out = a b is asked for as out' = b' a'. */
static Status describe(cublasLtMatrixLayout_t *layout, cudaDataType type, int rows, int columns) {
    return check(lt.MatrixLayoutCreate(layout, type, (uint64_t)columns, (uint64_t)rows, columns));
}

static Status set_transposed(const BlasGemm *gemm, cublasLtMatmulDescAttributes_t side, bool flag) {
    const int32_t operation = flag ? CUBLAS_OP_T : CUBLAS_OP_N;
    return check(lt.MatmulDescSetAttribute(gemm->operation, side, &operation, sizeof operation));
}

static Status choose_algorithm(BlasGemm *gemm, const Blas *blas,
                               cublasLtMatmulPreference_t preference) {
    const uint64_t workspace = BLAS_WORKSPACE_BYTES;
    const uint32_t fp32_sums = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    const uint32_t slot_alignment = PAD * sizeof(float);
    TRY(check(lt.MatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                              &workspace, sizeof workspace)));
    TRY(check(lt.MatmulPreferenceSetAttribute(
        preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &fp32_sums, sizeof fp32_sums)));
    const cublasLtMatmulPreferenceAttributes_t results[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    for (int i = 0; i < 2; i++)
        TRY(check(lt.MatmulPreferenceSetAttribute(preference, results[i], &slot_alignment,
                                                  sizeof slot_alignment)));
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    TRY(check(lt.MatmulAlgoGetHeuristic(blas->handle, gemm->operation, gemm->b, gemm->a, gemm->out,
                                        gemm->out, preference, 1, &best, &found)));
    if (!found) return fail(STATUS_DEVICE, "cuBLASLt has no algorithm for a layer of this size");
    gemm->algorithm = best.algo;
    return STATUS_OK;
}

Status blas_plan(BlasGemm *gemm, const Blas *blas, BlasOperand a, BlasOperand b, bool fp32_out) {
    const cudaDataType type = blas->precision == PRECISION_BF16 ? CUDA_R_16BF : CUDA_R_32F;
    const cublasComputeType_t compute =
        blas->precision == PRECISION_TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    TRY(check(lt.MatmulDescCreate(&gemm->operation, compute, CUDA_R_32F)));
    TRY(set_transposed(gemm, CUBLASLT_MATMUL_DESC_TRANSA, b.transposed));
    TRY(set_transposed(gemm, CUBLASLT_MATMUL_DESC_TRANSB, a.transposed));
    TRY(describe(&gemm->a, type, a.rows, a.columns));
    TRY(describe(&gemm->b, type, b.rows, b.columns));
    TRY(describe(&gemm->out, fp32_out ? CUDA_R_32F : type, a.transposed ? a.columns : a.rows,
                 b.transposed ? b.rows : b.columns));
    cublasLtMatmulPreference_t preference = NULL;
    TRY(check(lt.MatmulPreferenceCreate(&preference)));
    const Status status = choose_algorithm(gemm, blas, preference);
    (void)lt.MatmulPreferenceDestroy(preference);
    return status;
}

Status blas_gemm(const BlasGemm *gemm, const Blas *blas, cudaStream_t stream, void *out,
                 const void *a, const void *b) {
    const float one = 1;
    const float zero = 0;
    return check(lt.Matmul(blas->handle, gemm->operation, &one, b, gemm->b, a, gemm->a, &zero, out,
                           gemm->out, out, gemm->out, &gemm->algorithm, blas->workspace,
                           BLAS_WORKSPACE_BYTES, stream));
}

void blas_free(BlasGemm *gemm) {
    if (gemm->operation) (void)lt.MatmulDescDestroy(gemm->operation);
    if (gemm->a) (void)lt.MatrixLayoutDestroy(gemm->a);
    if (gemm->b) (void)lt.MatrixLayoutDestroy(gemm->b);
    if (gemm->out) (void)lt.MatrixLayoutDestroy(gemm->out);
}
