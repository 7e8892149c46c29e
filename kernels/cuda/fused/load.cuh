// Asynchronous loads from global to shared memory, which report to an mbarrier. A LOADER calls
// these: one thread if the card has TMA, and else a whole warp. It brackets a phase's loads with
// expect_loads and finish_loads, which between them make LOADER_THREADS arrivals.
#pragma once

#include "kernels/cuda/fused/form.cuh"
#include "kernels/cuda/fused/weights_map.h"

#if HAS_TMA
#include "kernels/cuda/sm90/tma.cuh"
#else
#include "kernels/cuda/sm80/warp_load.cuh"
#endif
