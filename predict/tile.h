/* Shares rows out among threads, in tiles: on the CPU, few enough to stay in cache through the
 * whole net, and on a GPU as many as a workspace holds. */
#ifndef MLPC_PREDICT_TILE_H
#define MLPC_PREDICT_TILE_H

#include "data/encode/examples.h"
#include "predict/loaded.h"

/* One thread's scratch, which starts as zeros, and the rows that it is to work on. */
typedef struct {
    size_t first, rows; /* at most MAX_WORKSPACE_ROWS */
    size_t out_pad;
    float *x, *dx;   /* [rows, the in_pad of the member in hand]; `dx` only for a gradient */
    float *y;        /* [rows, out_pad] */
    double *values;  /* [features] */
    double *decoded; /* [2, outputs] */
    double *sums;    /* a gradient's [rows, features], or several members' [rows, outputs] */
    GpuWorkspace *workspace; /* the owner of x and y, on a GPU */
} Tile;

typedef Status (*TileWork)(const Tile *tile, const void *context);

Status each_tile(const LoadedModel *model, size_t rows, int threads, bool gradient, TileWork work,
                 const void *context);

/* Writes x, padding and all, as the members of one input group take it. */
typedef void (*TileFill)(const Tile *tile, int group, const void *context);

/* Number `at` of `count` rows that are evenly spaced among `all`. */
static inline int32_t spaced_row(size_t at, size_t count, size_t all) {
    return (int32_t)(count == all ? at : at * all / count);
}

/* Writes x from `count` evenly spaced examples. The tiles start at number `first` of those. */
void tile_fill_spaced(const Tile *tile, const Examples *examples, size_t first, size_t count);

/* Takes the rows through one term of the blend, from x to y. Call it for each term in order. */
Status tile_forward(const LoadedModel *model, const Tile *tile, int term, TileFill fill,
                    const void *context);

/* Takes the rows through the whole model. With several members, y then holds the outputs from which
 * the first would decode their blend, or NaN if one of them overflowed. */
Status tile_predict(const LoadedModel *model, const Tile *tile, TileFill fill, const void *context);

/* After tile_predict, does for the whole model what encoding_decode does. */
int tile_decode(const LoadedModel *model, const Tile *tile, size_t row, double *decoded);

#endif
