#include "predict/arrays.h"

#include <omp.h>

#include "base/floats.h"
#include "model/gradient.h"
#include "predict/tile.h"

static const double *row_values(const ArrayCall *call, const Tile *tile, size_t row) {
    const size_t features = (size_t)call->model->model.encoding->features;
    if (call->wide) return (const double *)call->x + row * features;
    const float *x = (const float *)call->x + row * features;
#pragma omp simd
    for (size_t i = 0; i < features; i++) tile->values[i] = x[i];
    return tile->values;
}

/* Returns false if a value is missing, which only encoding_apply handles. */
WIDE static bool scale_row(float *x, const float *values, const Scaling *scaling, int count) {
    SCALE_VALUES(x, values, scaling, 0, count);
    return all_finite(x, (size_t)count);
}

static void encode_row(const ArrayCall *call, const Tile *tile, float *x, size_t row) {
    const Encoding *encoding = call->model->model.encoding;
    const Scaling *scaling = &call->model->scaling;
    const int count = encoding->features;
    if (scaling->scale && !call->wide &&
        scale_row(x, (const float *)call->x + row * count, scaling, count))
        return;
    encoding_apply(encoding, x, row_values(call, tile, row));
}

static Status forward(const ArrayCall *call, const Tile *tile) {
    for (size_t r = 0; r < tile->rows; r++)
        encode_row(call, tile, tile->x + r * tile->in_pad, tile->first + r);
    return tile_forward(call->model, tile);
}

static Status predict_tile(const Tile *tile, const void *context) {
    const ArrayCall *call = context;
    const Encoding *encoding = call->model->model.encoding;
    TRY(forward(call, tile));
    for (size_t r = 0; r < tile->rows; r++) {
        const size_t at = (tile->first + r) * (size_t)encoding->outputs;
        double *decoded = call->wide ? (double *)call->y + at : tile->decoded;
        encoding_decode(encoding, decoded, tile->y + r * tile->out_pad);
        for (int i = 0; !call->wide && i < encoding->outputs; i++)
            ((float *)call->y)[at + i] = (float)decoded[i];
    }
    return STATUS_OK;
}

static Status gradient_tile(const Tile *tile, const void *context) {
    const ArrayCall *call = context;
    const Encoding *encoding = call->model->model.encoding;
    TRY(forward(call, tile));
    for (size_t r = 0; r < tile->rows; r++)
        decode_backward(encoding, tile->y + r * tile->out_pad,
                        call->dy + (tile->first + r) * encoding->outputs, tile->decoded);
    TRY(predictor_input_gradient(call->model->predictor, tile->dx, tile->x, tile->y, tile->rows));
    for (size_t r = 0; r < tile->rows; r++)
        encode_backward(encoding, (float *)call->y + (tile->first + r) * encoding->features,
                        tile->dx + r * tile->in_pad, tile->x + r * tile->in_pad,
                        row_values(call, tile, tile->first + r));
    return STATUS_OK;
}

Status predict_arrays(const ArrayCall *call, size_t rows) {
    const int allowed = omp_get_max_threads(), wanted = call->model->threads;
    const bool gradient = call->dy != NULL;
    return each_tile(call->model, rows, wanted < allowed ? wanted : allowed, gradient,
                     gradient ? gradient_tile : predict_tile, call);
}
