// A fetcher's part in a team: it finds each runner's next rows and copies them into shared memory,
// while the runner works on the last ones.
#pragma once

#include "kernels/cuda/hopper/team.cuh"

template <int WIDTH>
struct Fetcher : Team<WIDTH> {
    using Team = ::Team<WIDTH>;
    using Team::buffer, Team::net, Team::shared, Team::stage, Team::work;
    static constexpr int SHARE = WARPGROUP / TILE; // neighbouring threads to a row

    const int thread = threadIdx.x % WARPGROUP;

    __device__ Fetcher(const Team &team) : Team(team) {}

    __device__ int find_source(const Step &step, int first_row) const {
        return source_row(work.batch, step, first_row + thread / SHARE);
    }

    // Starts copying a runner's rows.
    __device__ __forceinline__ void fetch(int source, int first_row, int runner, int which) const {
        const int row = thread / SHARE, width = net.layer[0].in_pad;
        const bf16 *values =
            static_cast<const bf16 *>(work.batch.data.x) + size_t(max(source, 0)) * width;
        const uint32_t x = this->base + (this->x_cell(runner, which) + row) * CELL;
#pragma unroll 1
        for (int column = thread % SHARE * 8; column < width; column += SHARE * 8)
            copy_async<16>(x + column * TILE * 2, values + column, source >= 0);

        const uint32_t y = shared_address(this->y(runner, which));
        if (this->takes_loss())
            return copy_target<SHARE>(y + row * this->y_row_bytes(), work.objective,
                                      work.batch.data, source);
        const char *handed = this->handed_down(first_row) + thread * CELL;
#pragma unroll
        for (int i = 0; i < TILE * WIDTH / 8; i += WARPGROUP)
            copy_async<16>(y + (i + thread) * CELL, handed + i * CELL);
    }

    __device__ void fetch_first(const Step &step, int team_row) const {
#pragma unroll 1
        for (int runner = 0; runner < this->runners(); runner++)
            fetch(find_source(step, team_row + runner * TILE), team_row + runner * TILE, runner, 0);
    }

    // Once the first rows have arrived.
    __device__ void start_runners() const {
        for (int runner = 0; runner < this->runners(); runner++) Team::tell(runner, FETCHED);
    }

    // Starts on a runner's rows at `first_row` of `step`, once its tile before last is done with.
    __device__ __forceinline__ void request(int runner, bool more, const Step &step,
                                            int first_row) {
        const int source = find_source(step, first_row);
        Team::hear(runner, RELEASED);
        if (more) fetch(source, first_row, runner, buffer ^ 1);
    }
    static __device__ void announce(int runner) {
        await_own_copies();
        publish_to_tensor_cores();
        Team::tell(runner, FETCHED);
    }

    // Goes with one tile of each runner. With `more`, it fetches those of `next` at `next_row`.
    __device__ __forceinline__ void serve(bool more, const Step &next, int next_row) {
#pragma unroll 1
        for (int runner = 0; runner < this->runners(); runner++) {
            request(runner, more, next, next_row + runner * TILE);
            if (more) announce(runner);
        }
        buffer ^= 1;
    }
};
