/* A net's shape, and where its parameters sit in a flat array. */
#ifndef MLPC_MODEL_NET_H
#define MLPC_MODEL_NET_H

#include "kernels/backend.h"

enum { MAX_WIDTH = 1 << 20, MAX_PARAMS = 2000000000 };

/* `widths` is [layers + 1]: the inputs, each hidden layer, the outputs. */
C_API Status net_layout(Net *net, const int *widths, int layers, Activation activation);

/* PyTorch's default: uniform within 1 / sqrt(in). Writes all of `params`, the padding as zeros. */
C_API void net_init(const Net *net, float *params /* [net.size] */, uint64_t seed);

/* Without the padding. */
C_API size_t net_param_count(const Net *net);

#endif
