// cuBLAS for experiments. Only those that use it pay for loading it.
#pragma once

#include <cublas_v2.h>

#include "dev/harness/bench.cuh"

inline void must(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS) throw Stop{FAILED, cublasGetStatusString(status)};
}

cublasHandle_t cublas();

template <class T>
constexpr cudaDataType CUBLAS_TYPE = sizeof(T) == 2 ? CUDA_R_16BF : CUDA_R_32F;
