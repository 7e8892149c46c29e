// Small nets at large batches: each team loops over tiles of rows, so that only inputs and targets
// come from memory, and writes its gradient once at the end.
#include "kernels/cuda/hopper/keeper.cuh"
#include "kernels/cuda/hopper/runner.cuh"

template <int WIDTH>
static __device__ __forceinline__ void store_gradient(float *flat, const Keeper<WIDTH> &keeper) {
#pragma unroll
    for (int i = 0; i < HELD_TILES; i++) {
        if (i >= keeper.stage.moves) break;
        const HeldTile held(keeper.net, keeper.stage.move[i], keeper.number);
        const int stride = held.layer.in_pad;
        store_floats<false>(flat + held.layer.weight + held.down * stride + held.across, stride,
                            held.rows(), held.columns(), keeper.gradient[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int index = keeper.bias_index(half);
        if (index < 0) continue;
        flat[index] = keeper.bias(half);
        flat[index + 8] = keeper.bias(2 + half);
    }
}

template <int WIDTH>
static __global__ void __launch_bounds__(most_threads(WIDTH), 1)
    rows_kernel(const __grid_constant__ TeamWork work, float *partials, LossPart *losses) {
    using Team = Team<WIDTH>;
    extern __shared__ __align__(128) char shared[];
    const Step step = current_step(work.batch.step);
    const Team team(work, shared);
    team.prepare();
    const int first = blockIdx.x * work.runners * TILE, stride = gridDim.x * work.runners * TILE;
    const int rows = pass_rows(&step, work.batch.offset, work.batch.micro_batch);

    const int warpgroup = warpgroup_index();
    if (!team.takes_loss()) follow_previous_kernel();
    if (warpgroup == Team::FETCHER) Fetcher<WIDTH>(team).fetch_first(step, first);
    if (team.takes_loss()) follow_previous_kernel();
    team.fetch_net();
    if (warpgroup == Team::FETCHER && first < rows) Fetcher<WIDTH>(team).start_runners();

    const auto fetch = [&] {
        Fetcher<WIDTH> fetcher(team);
        for (int row = first; row < rows; row += stride)
            fetcher.serve(row + stride < rows, step, row + stride);
    };
    const auto keep = [&](int number) {
        Keeper<WIDTH> keeper(team, number);
        keeper.forget_gradient();
        if (first < rows) keeper.start_runners();
        for (int row = first; row < rows; row += stride)
            keeper.serve(row + stride < rows, step, row + stride, [](int, int) {});
        store_gradient(partials + size_t(blockIdx.x) * work.net.size, keeper);
    };
    const auto run = [&](int number) {
        Runner<WIDTH> runner(team, number);
        for (int row = first; row < rows; row += stride) runner.run(step, row);
        const LossPart loss = warp_total(runner.loss);
        if (team.takes_loss() && threadIdx.x % WARP == 0)
            losses[4 * (blockIdx.x * work.runners + number) + threadIdx.x / WARP % 4] = loss;
    };
    Team::play(warpgroup, fetch, keep, run);
}

cudaError_t launch_rows(Queue queue, const TeamWork *work, int teams, float *partials,
                        LossPart *losses) {
    return launch(queue, {teams, team_threads(work->runners), work->stage.shared_bytes},
                  work->net.width == TILE ? rows_kernel<TILE> : rows_kernel<2 * TILE>, *work,
                  partials, losses);
}
