// Small nets at large batches: each team loops over tiles of rows, so that only inputs and targets
// come from memory, and writes its gradient once at the end.
#include "kernels/cuda/hopper/team.cuh"

template <int WIDTH>
static __device__ __forceinline__ void store_gradient(float *flat, const Team<WIDTH> &team) {
#pragma unroll
    for (int i = 0; i < HELD_TILES; i++) {
        if (i >= team.stage.moves) break;
        const HeldTile held(team.net, team.stage.move[i], team.warpgroup);
        const int stride = held.layer.in_pad;
        store_floats<false>(flat + held.layer.weight + held.down * stride + held.across, stride,
                            held.rows(), held.columns(), team.gradient[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; half++)
        if (const int index = team.bias_index(half); index >= 0)
            flat[index] = team.bias_gradient[half], flat[index + 8] = team.bias_gradient[2 + half];
}

template <int WIDTH>
static __global__ void __launch_bounds__(2 * WIDTH, 1)
    rows_kernel(const __grid_constant__ TeamWork work, float *partials, LossPart *losses) {
    extern __shared__ __align__(128) char shared[];
    const Step step = current_step(work.batch.step);
    Team<WIDTH> team(work, shared);
    const int first = blockIdx.x * TILE, stride = gridDim.x * TILE;
    const int rows = pass_rows(&step, work.batch.offset, work.batch.micro_batch);
    if (!team.takes_loss()) follow_previous_kernel();
    team.fetch(step, first, 0);
    if (team.takes_loss()) follow_previous_kernel();
    team.fetch_net();

    for (int row = first; row < rows; row += stride, team.buffer ^= 1) {
        team.await_fetches();
        team.forward(step, row, partials, [&] {
            if (row + stride < rows) team.fetch(step, row + stride, team.buffer ^ 1);
        });
        if (partials) team.backward(row, [](int) {});
    }

    await_own_copies();
    if (partials) store_gradient(partials + size_t(blockIdx.x) * work.net.size, team);
    const LossPart loss = warp_total(team.loss);
    if (team.takes_loss() && team.warpgroup == 0 && threadIdx.x % WARP == 0)
        losses[4 * blockIdx.x + threadIdx.x / WARP] = loss;
}

cudaError_t launch_rows(Queue queue, const TeamWork *work, int teams, float *partials,
                        LossPart *losses) {
    const int width = work->net.width;
    return launch(queue, {teams, 2 * width, work->stage.shared_bytes},
                  width == TILE ? rows_kernel<TILE> : rows_kernel<2 * TILE>, *work, partials,
                  losses);
}
