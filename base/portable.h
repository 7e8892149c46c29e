/* What lets one header compile as C11 on the host and as CUDA on the device. */
#ifndef MLPC_BASE_PORTABLE_H
#define MLPC_BASE_PORTABLE_H

#ifdef __CUDACC__
#define FORMULA static __host__ __device__ __forceinline__
#else
#define FORMULA static inline __attribute__((always_inline, unused))
#endif

#ifdef __cplusplus
#define C_API extern "C"
#else
#define C_API extern
#endif

#endif
