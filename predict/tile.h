/* Shares rows out among threads, in tiles: on the CPU, few enough to stay in cache through the
 * whole net, and on a GPU as many as a workspace holds. */
#ifndef MLPC_PREDICT_TILE_H
#define MLPC_PREDICT_TILE_H

#include "predict/loaded.h"

/* One thread's scratch, which starts as zeros, and the rows that it is to work on. */
typedef struct {
    size_t first, rows; /* at most MAX_WORKSPACE_ROWS */
    size_t in_pad, out_pad;
    float *x, *dx;           /* [rows, in_pad]; `dx` only for a gradient */
    float *y;                /* [rows, out_pad] */
    double *values;          /* [features] */
    double *decoded;         /* [2, outputs] */
    GpuWorkspace *workspace; /* the owner of x and y, on a GPU */
} Tile;

typedef Status (*TileWork)(const Tile *tile, const void *context);

Status each_tile(const LoadedModel *model, size_t rows, int threads, bool gradient, TileWork work,
                 const void *context);

/* From x to y. */
Status tile_forward(const LoadedModel *model, const Tile *tile);

#endif
