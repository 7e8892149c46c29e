#include "predict/arrays.h"

#include <omp.h>

#include "base/floats.h"
#include "model/gradient.h"

/* With categories numbered as the group knows them. */
static inline double value_at(const ArrayCall *call, int group, size_t row, int column) {
    const Blend *blend = &call->model->blend;
    int *const *recode = blend->group[group].recode;
    const size_t at = row * blend->features + column;
    const double value = call->wide ? ((const double *)call->x)[at] : ((const float *)call->x)[at];
    return recode ? code_recode(value, recode[column], blend->columns[column].code.categories)
                  : value;
}

WIDE static void encode_rows(const Tile *tile, int group, const ArrayCall *call) {
    const Blend *blend = &call->model->blend;
    const Encoding *encoding = blend->group[group].encoding;
    const Scaling *scaling = &call->model->scalings[group];
    const int count = encoding->features, in_pad = round_up(encoding->inputs, PAD);
    for (size_t r = 0; r < tile->rows; r++) {
        float *x = tile->x + r * in_pad;
        for (int i = 0; i < count;) {
            const size_t at = (tile->first + r) * count + i;
            const Code *code = &encoding->feature[i].code;
            const int run = scaling->run[i];
            if (run && call->wide)
                SCALE_RUN(x, (const double *)call->x + at, scaling, i, code->clip);
            else if (run)
                SCALE_RUN(x, (const float *)call->x + at, scaling, i, code->clip);
            else
                code_apply(x, value_at(call, group, tile->first + r, i), code);
            x += run ? run : code_width(code);
            i += run ? run : 1;
        }
        /* Another group's rows may lie where this one has its padding. */
        while (blend->groups > 1 && x < tile->x + (r + 1) * in_pad) *x++ = 0;
    }
}

void arrays_fill_tile(const Tile *tile, int group, const void *context) {
    encode_rows(tile, group, context);
}

ArrayCall arrays_of(const LoadedModel *model, const Table *table) {
    const Encoding *encoding = model->encoding;
    bool plain = !table->text && !table->row_ends && table->columns == encoding->features &&
                 (table->type == CELL_F32 || table->type == CELL_F64);
    for (int i = 0; plain && i < encoding->features; i++)
        plain = encoding->feature[i].type != COLUMN_CATEGORY && encoding->feature[i].position == i;
    return (ArrayCall){model, plain ? table->cells : NULL, .wide = table->type == CELL_F64};
}

static Status predict_tile(const Tile *tile, const void *context) {
    const ArrayCall *call = context;
    const int outputs = call->model->encoding->outputs;
    TRY(tile_predict(call->model, tile, arrays_fill_tile, call));
    for (size_t r = 0; r < tile->rows; r++) {
        const size_t at = (tile->first + r) * (size_t)outputs;
        double *decoded = call->wide ? (double *)call->y + at : tile->decoded;
        tile_decode(call->model, tile, r, decoded);
        for (int i = 0; !call->wide && i < outputs; i++)
            ((float *)call->y)[at + i] = (float)decoded[i];
    }
    return STATUS_OK;
}

/* After tile_forward. */
static Status add_gradient(const ArrayCall *call, const Tile *tile, const BlendTerm *term) {
    const Encoding *encoding = call->model->ensemble.members[term->member].encoding;
    const size_t in_pad = (size_t)round_up(encoding->inputs, PAD);
    for (size_t r = 0; r < tile->rows; r++)
        decode_backward(encoding, tile->y + r * tile->out_pad,
                        call->dy + (tile->first + r) * encoding->outputs, tile->decoded);
    TRY(predictor_input_gradient(call->model->predictors[term->member], tile->dx, tile->x, tile->y,
                                 tile->rows));
    for (size_t r = 0; r < tile->rows; r++) {
        for (int i = 0; i < encoding->features; i++)
            tile->values[i] = value_at(call, term->group, tile->first + r, i);
        encode_backward(encoding, tile->sums + r * encoding->features, term->share,
                        tile->dx + r * in_pad, tile->x + r * in_pad, tile->values);
    }
    return STATUS_OK;
}

static Status gradient_tile(const Tile *tile, const void *context) {
    const ArrayCall *call = context;
    const Blend *blend = &call->model->blend;
    const size_t count = tile->rows * blend->features;
    memset(tile->sums, 0, count * sizeof *tile->sums);
    for (int i = 0; i < blend->terms; i++) {
        TRY(tile_forward(call->model, tile, i, arrays_fill_tile, call));
        TRY(add_gradient(call, tile, &blend->term[i]));
    }
    float *dx = (float *)call->y + tile->first * blend->features;
    for (size_t i = 0; i < count; i++) dx[i] = (float)tile->sums[i];
    return STATUS_OK;
}

Status predict_arrays(const ArrayCall *call, size_t rows) {
    const int allowed = omp_get_max_threads(), wanted = call->model->threads;
    const bool gradient = call->dy != NULL;
    return each_tile(call->model, rows, wanted < allowed ? wanted : allowed, gradient,
                     gradient ? gradient_tile : predict_tile, call);
}
