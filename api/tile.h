/* Shares rows out among threads, in tiles that stay in cache through the whole net. */
#ifndef MLPC_API_TILE_H
#define MLPC_API_TILE_H

#include "model/model.h"

enum { TILE_ROWS = 256 };

/* One thread's scratch, which starts as zeros, and the rows that it is to work on. */
typedef struct {
    size_t first, rows;
    size_t in_pad, out_pad;
    float *x, *dx;   /* [rows, in_pad]; `dx` only for a gradient */
    float *y;        /* [rows, out_pad] */
    double *values;  /* [features] */
    double *decoded; /* [outputs] */
} Tile;

/* May fail only for want of memory. */
typedef Status (*TileWork)(const Tile *tile, const void *context);

Status each_tile(const Model *model, size_t rows, bool gradient, TileWork work,
                 const void *context);

#endif
