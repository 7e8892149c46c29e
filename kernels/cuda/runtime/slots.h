/* From the micro-batches' gradients to the update.
 *
 * Micro-batches that fit go side by side, as one pass over all their rows. Only the weight
 * gradient is cut at their borders, and each leaves its own in a slot. The kernels are planned for
 * one micro-batch, so its bits do not depend on its neighbours. */
#ifndef MLPC_KERNELS_CUDA_RUNTIME_SLOTS_H
#define MLPC_KERNELS_CUDA_RUNTIME_SLOTS_H

#include "kernels/cuda/runtime/context.h"

/* For a path that can take micro-batches side by side, each with `partials` flat arrays of scratch.
 * Sets Backend.most_beside, and returns how many micro-batches the path must have room for. */
int cuda_side_by_side(Cuda *, int partials);

/* Queues a Fold. The first to reach the last chunk after a pass also adds up that pass's losses.
 * `whole` says that the result is the step's gradient. */
void cuda_fold(Cuda *, Queue, float *out, const SumTerms *, Span, bool whole);

/* The update of one range of the parameters, whose moments start at `moments_at`. */
Update cuda_update_range(const Cuda *, Range, size_t moments_at);

/* Ops.sum_slots and Ops.update. */
void cuda_sum_slots(Backend *, SlotSum, bool whole);
void cuda_update_from_slot(Backend *);

#endif
