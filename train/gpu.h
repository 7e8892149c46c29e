/* Chooses a GPU that works. */
#ifndef MLPC_TRAIN_GPU_H
#define MLPC_TRAIN_GPU_H

#include "train/settings/settings.h"

/* Starts the driver and the GPU that gpu_open would try first, which is most of that call's time.
 * Any thread may do so ahead. Failures are left for gpu_open to find. */
void gpu_warm_up(const Settings *settings);

/* Leaves nothing open if it fails. */
typedef Status (*GpuOpener)(int gpu, void *context);

/* Opens the GPU that the settings name. Otherwise a rank opens its own, and a lone process the
 * first that works, in CUDA's order, which by default puts the fastest first. */
Status gpu_open(const Settings *settings, GpuOpener open, void *context, Text *notes);

#endif
