/* Prediction and input gradients on the caller's arrays. */
#ifndef MLPC_PREDICT_ARRAYS_H
#define MLPC_PREDICT_ARRAYS_H

#include "predict/tile.h"

/* Floats, or doubles where `wide`. With `dy`, `y` takes the gradient by x. */
typedef struct {
    const LoadedModel *model;
    const void *x;
    void *y;
    bool wide;
    const float *dy;
} ArrayCall;

Status predict_arrays(const ArrayCall *call, size_t rows);

/* For a table that holds just such rows, which are quicker to encode than its examples. For any
 * other, `x` is NULL. */
ArrayCall arrays_of(const LoadedModel *model, const Table *table);
/* A TileFill, whose context is an ArrayCall. */
void arrays_fill_tile(const Tile *tile, int group, const void *context);

#endif
