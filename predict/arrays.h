/* Prediction and input gradients on the caller's arrays. */
#ifndef MLPC_PREDICT_ARRAYS_H
#define MLPC_PREDICT_ARRAYS_H

#include "predict/loaded.h"

/* Floats, or doubles where `wide`. With `dy`, `y` takes the gradient by x. */
typedef struct {
    const LoadedModel *model;
    const void *x;
    void *y;
    bool wide;
    const float *dy;
} ArrayCall;

Status predict_arrays(const ArrayCall *call, size_t rows);

#endif
