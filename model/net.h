/* A net's shape, and where its parameters sit in a flat array. */
#ifndef MLPC_MODEL_NET_H
#define MLPC_MODEL_NET_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "model/activation.h"

enum { MAX_LAYERS = 64, MAX_WIDTH = 1 << 20, MAX_PARAMS = 2000000000 };
enum { PAD = 16 }; /* one tensor-core tile, and one AVX-512 vector */

/* Widths are rounded up to PAD. The padding holds zeros, gets zero gradients and so stays zero. */
typedef struct {
    int in, out;
    int in_pad, out_pad;
    size_t weight; /* offset of [out_pad, in_pad] in a flat array */
    size_t bias;   /* offset of [out_pad] */
} Layer;

/* A flat array holds every layer's weights, then every layer's biases. */
typedef struct {
    int layers;
    Layer layer[MAX_LAYERS];
    Activation activation;
    size_t first_bias, size;
} Net;

/* `widths` is [layers + 1]: the inputs, each hidden layer, the outputs. */
C_API Status net_layout(Net *net, const int *widths, int layers, Activation activation);

/* PyTorch's default: uniform within 1 / sqrt(in). Writes all of `params`, the padding as zeros. */
C_API void net_init(const Net *net, float *params /* [net.size] */, uint64_t seed);

/* Without the padding. */
C_API size_t net_param_count(const Net *net);

#endif
