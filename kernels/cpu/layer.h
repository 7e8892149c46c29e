/* A layer's products, as training and prediction both form them. */
#ifndef MLPC_KERNELS_CPU_LAYER_H
#define MLPC_KERNELS_CPU_LAYER_H

#include "kernels/cpu/kernels.h"

typedef struct {
    int row, rows, column, columns;
} Block;

/* A block of a layer's sums from its inputs. `weights` is a flat array, packed for our kernels. */
FORMULA Product forward_product(const Layer *layer, const float *weights, Matrix sums,
                                Matrix inputs, Block block) {
    const size_t in = (size_t)layer->in_pad;
    return (Product){.rows = block.rows,
                     .columns = block.columns,
                     .depth = layer->in,
                     .c = matrix_from(sums, block.row, block.column),
                     .start = {(float *)weights + layer->bias + block.column, 0},
                     .a = {matrix_from(inputs, block.row, 0).at, inputs.stride, 1},
                     .b = {weights + layer->weight + (size_t)block.column * in, in, 1}};
}

/* A block of the gradient by a layer's inputs, from that by its sums, into the corner of `into`. */
FORMULA Product backward_product(const Layer *layer, const float *params, Matrix into,
                                 Matrix deltas, Block block) {
    return (Product){.rows = block.rows,
                     .columns = block.columns,
                     .depth = layer->out,
                     .c = into,
                     .a = {matrix_from(deltas, block.row, 0).at, deltas.stride, 1},
                     .b = {params + layer->weight + block.column, 1, (size_t)layer->in_pad}};
}

#endif
