/* Chooses a GPU that works. */
#ifndef MLPC_TRAIN_GPU_H
#define MLPC_TRAIN_GPU_H

#include <pthread.h>

#include "train/settings/settings.h"

/* Starts the driver and the GPU that gpu_open would try first, which is most of that call's time,
 * on a thread of its own. Failures are left for gpu_open to find. */
typedef struct {
    pthread_t thread;
    bool running;
    bool opens; /* a rank's GPU is not known yet */
    int gpu;    /* or -1 for the first that works */
} WarmUp;
void gpu_begin_warm_up(WarmUp *, const Settings *);
void gpu_end_warm_up(const WarmUp *);

/* Leaves nothing open if it fails. */
typedef Status (*GpuOpener)(int gpu, void *context);

/* Opens the GPU that the settings name. Otherwise a rank opens its own, and a lone process the
 * first that works, in CUDA's order, which by default puts the fastest first. */
Status gpu_open(const Settings *settings, GpuOpener open, void *context, Text *notes);

#endif
