/* The kernel that trains a small net for many steps without leaving the chip. cluster.cu draws it.
 */
#ifndef MLPC_KERNELS_CUDA_CLUSTER_CLUSTER_H
#define MLPC_KERNELS_CUDA_CLUSTER_CLUSTER_H

#include "kernels/cuda/rows/rows.h"

enum { CLUSTER_OWNERS = 8, CLUSTER_WORKERS = 8, CLUSTER_STEPS = 256 };
/* Runs up to CLUSTER_STEPS whole steps of a plan that has one segment. */
C_API cudaError_t launch_cluster(Queue, const RowsArgs *, Update, int workers, int steps,
                                 int *stalled);
/* How many such clusters this card holds, which may be none. */
C_API int clusters_at_once(const Card *, const RowsArgs *, int workers);

#endif
