// Small nets at large batches: each team loops over tiles of rows, so that only inputs and targets
// come from memory, and writes its gradient once at the end.
#include "kernels/cuda/hopper/team.cuh"

static __device__ __forceinline__ void store_gradient(float *flat, const Team &team) {
#pragma unroll
    for (int i = 0; i < HELD_TILES; i++) {
        const HeldTile &held = team.share.held[team.warpgroup][i];
        if (held.layer < 0) continue;
        const Layer &layer = team.plan.layer[held.layer];
        store_floats<false>(flat + layer.weight + held.down * layer.in_pad + held.across,
                            layer.in_pad, layer.out_pad - held.down, layer.in_pad - held.across,
                            team.gradient[i]);
    }
    team.each_bias([&](int index, float gradient) { flat[index] = gradient; });
}

static __global__ void __launch_bounds__(BLOCK, 1)
    rows_kernel(const __grid_constant__ TeamWork work, float *partials, LossPart *losses) {
    extern __shared__ __align__(128) char shared[];
    const Step step = current_step(work.batch.step);
    clear_team_memory(work.plan, shared);
    Team team(work, blockIdx.y, shared);
    const int rank = blockIdx.x * work.plan.teams + team.index;
    const int stride = gridDim.x * work.plan.teams * TILE;
    const int rows = pass_rows(&step, work.batch.offset, work.batch.micro_batch);
    team.fetch(step, rank * TILE, 0);
    follow_previous_kernel();
    load_net(work, shared);

    for (int row = rank * TILE; row < rows; row += stride) {
        if (row + stride < rows) team.fetch(step, row + stride, team.buffer ^ 1);
        team.forward(step, row, partials);
        if (partials) team.backward();
        team.next_tile();
    }

    if (partials) store_gradient(partials + size_t(rank) * work.plan.size, team);
    const LossPart loss = warp_total(team.loss);
    if (blockIdx.y == 0 && team.warpgroup == 0 && threadIdx.x % WARP == 0)
        losses[4 * rank + threadIdx.x % WARPGROUP / WARP] = loss;
}

cudaError_t launch_rows(Queue queue, const TeamWork *work, int blocks, float *partials,
                        LossPart *losses) {
    const dim3 grid(blocks, partials ? work->plan.shares : 1);
    return launch(queue, {grid, BLOCK, work->plan.shared_bytes}, rows_kernel, *work, partials,
                  losses);
}
