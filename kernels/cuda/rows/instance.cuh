// The rows and cluster kernels are compiled for each width and activation, and for the usual step.
#pragma once

#include "kernels/cuda/fused/fragment.cuh"
#include "kernels/cuda/rows/rows.h"

// Picks the instance of a kernel for these arguments. Instances<WIDTH, Fast, USUAL>::KERNEL names
// each. One kernel with every activation and loss would spill registers.
template <template <int, class, bool> class Instances>
static auto rows_instance(const RowsArgs &args) {
    const auto with = [&](auto fast) {
        using Fast = decltype(fast);
        // At width 128 there are no registers to spare for dropout in the usual instance.
        const bool usual = is_usual_step(&args.objective, &args.batch) &&
                           (args.net.width == TILE || !args.units.dropout.threshold);
        if constexpr (HAS_WGMMA)
            if (args.net.width > TILE)
                return usual ? Instances<2 * TILE, Fast, true>::KERNEL
                             : Instances<2 * TILE, Fast, false>::KERNEL;
        return usual ? Instances<TILE, Fast, true>::KERNEL : Instances<TILE, Fast, false>::KERNEL;
    };
#define INSTANCE_WITH(constant, ...) with(FastForm<constant>{}),
    const decltype(with(FastForm<ACTIVATION_GELU>{})) kernels[] = {EACH_ACTIVATION(INSTANCE_WITH)};
    return kernels[args.units.activation];
}
