/* Gets rows to the GPU: all at once when they fit, else a window of steps at a time. */
#ifndef MLPC_KERNELS_CUDA_RUNTIME_FEED_H
#define MLPC_KERNELS_CUDA_RUNTIME_FEED_H

#include "kernels/cuda/runtime/context.h"

Status cuda_attach(Backend *, Split, const Rows *);
/* Gives one seat the targets of these rows, whose inputs are those attached. */
Status cuda_attach_targets(Cuda *, int seat, const Rows *);
/* Frees what the feed holds, and gives it room for `rows` rows as the kernels read them. */
void cuda_reset_feed(Cuda *, Feed *, size_t rows, int target_sets);
/* Queues the rows of up to Feed.window Step records into one half of the feed's buffer. */
Status cuda_stream_rows(Cuda *, Split, const Step *steps, int n, int half);
void cuda_close_staging(Cuda *);

#endif
