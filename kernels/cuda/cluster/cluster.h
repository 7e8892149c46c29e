/* The kernel that trains a small net for many steps without leaving the chip. cluster.cu draws it.
 */
#ifndef MLPC_KERNELS_CUDA_CLUSTER_CLUSTER_H
#define MLPC_KERNELS_CUDA_CLUSTER_CLUSTER_H

#include "kernels/cuda/rows/rows.h"

enum { CLUSTER_OWNERS = 8, CLUSTER_WORKERS = 8, CLUSTER_STEPS = 256 };
/* Runs up to CLUSTER_STEPS whole steps of a plan that has one segment. */
C_API cudaError_t launch_cluster(Queue, const RowsArgs *, Update, int workers, int steps,
                                 int *stalled);
/* Whether this card can start such a cluster. */
C_API bool cluster_fits(const RowsArgs *, int workers);

#endif
