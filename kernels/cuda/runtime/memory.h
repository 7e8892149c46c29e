/* Device memory that belongs to a back end, and is freed with it. */
#ifndef MLPC_KERNELS_CUDA_RUNTIME_MEMORY_H
#define MLPC_KERNELS_CUDA_RUNTIME_MEMORY_H

#include "kernels/cuda/runtime/context.h"

/* These two return NULL after a failure, which cuda_allocated then reports. */
void *cuda_zeros(Cuda *, size_t bytes);
void *cuda_scratch(Cuda *, size_t bytes);
Status cuda_allocated(Cuda *);
void cuda_free(Cuda *, void *data);
void cuda_free_all(Cuda *);
/* Gives every seat the buffers that `allocate` asks for. It may be called twice. */
Status cuda_allocate_seats(Cuda *, Status (*allocate)(Cuda *));
/* A memset of a buffer that every seat has. */
void cuda_fill_seats(Cuda *, void *data, int value, size_t bytes);
Status cuda_check_guards(Cuda *, int seat);

#endif
