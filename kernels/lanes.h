/* A trained net on a GPU, in fp32. Each thread borrows a lane, which has pinned buffers and a
 * stream of its own, so that one thread's rows travel while others' are encoded or multiplied. */
#ifndef MLPC_KERNELS_LANES_H
#define MLPC_KERNELS_LANES_H

#include "kernels/backend.h"

enum { MAX_LANE_ROWS = 8192 };

typedef struct {
    float *x; /* [Lanes.rows, in_pad]; starts as zeros, and its padding must stay so */
    float *y; /* [Lanes.rows, out_pad] */
} Lane;

typedef struct Lanes Lanes;
struct Lanes {
    int rows;
    Status (*borrow)(Lane **, Lanes *); /* waits if all are in use */
    /* From the first `rows` of x to y, the outputs before any softmax. */
    Status (*forward)(Lane *, int rows);
    void (*give_back)(Lane *);
    void (*close)(Lanes *);
};

Status lanes_open(Lanes **lanes, const Net *net, const float *params /* [net.size] */, int gpu);

#endif
