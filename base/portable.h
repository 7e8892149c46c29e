/* What lets one header compile as C on the host and as CUDA on the device. */
#ifndef MLPC_BASE_PORTABLE_H
#define MLPC_BASE_PORTABLE_H

#if defined(__CUDACC__)
#define FORMULA static __host__ __device__ __forceinline__
#elif defined(__GNUC__)
#define FORMULA static inline __attribute__((always_inline, unused))
#else
#define FORMULA static inline
#endif

#ifdef __cplusplus
#define C_API extern "C"
#define CONSTANT_FORMULA FORMULA constexpr
#else
#define C_API extern
#define CONSTANT_FORMULA FORMULA
#endif

/* For lists such as EACH_ACTIVATION, whose rows start with a constant and a name. */
#define LIST_CONSTANT(constant, ...) constant,
#define LIST_COUNT(...) 1 + /* NOLINT(bugprone-macro-parentheses): one term of a sum */
#define LIST_NAME(constant, name, ...) name,
#define LIST_CHOICE(constant, name, ...) "|" name

#endif
