/* GEMMs through cuBLASLt. The library is loaded on first use: mapping it takes longer than a small
 * net trains, and only the general path and prediction need it. */
#ifndef MLPC_KERNELS_CUDA_GENERAL_BLAS_H
#define MLPC_KERNELS_CUDA_GENERAL_BLAS_H

#include <cublasLt.h>

#include "kernels/cuda/common/launch.h"

enum { BLAS_WORKSPACE_BYTES = 32 << 20 };

typedef struct {
    cublasLtHandle_t handle;
    void *workspace; /* the caller's */
    Precision precision;
} Blas;

/* A row-major matrix as it is stored. */
typedef struct {
    int rows, columns;
    bool transposed;
} BlasOperand;

/* out = a b, planned once. The algorithm comes from the heuristic, never from timing. */
typedef struct {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a, b, out;
    cublasLtMatmulAlgo_t algorithm;
} BlasGemm;

Status blas_open(Blas *, void *workspace, Precision);
void blas_close(Blas *);

/* The operands have the working precision. The result has it too, or is fp32 if `fp32_out`. */
Status blas_plan(BlasGemm *, const Blas *, BlasOperand a, BlasOperand b, bool fp32_out);
Status blas_gemm(const BlasGemm *, const Blas *, cudaStream_t, void *out, const void *a,
                 const void *b);
void blas_free(BlasGemm *);

#endif
