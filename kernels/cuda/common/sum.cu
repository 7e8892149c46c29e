// Sums over flat arrays. Work is cut into parts by the array's size, and blocks take whole parts,
// so neither the grid nor the card changes the order of any addition.
#include "kernels/cuda/common/fold.cuh"

int square_parts(size_t count) { return min_int(ceil_div(count, 8 * BLOCK), MAX_SQUARE_PARTS); }

template <class T>
static __global__ void __launch_bounds__(BLOCK, blocks_in_sm(8))
    squares_kernel(double *parts, int part_count, const void *array, size_t count) {
    pdl_wait();
    const T *values = static_cast<const T *>(array);
    const size_t whole = count / 8 * 8, stride = size_t(part_count) * BLOCK * 8;
    for (int part = blockIdx.x; part < part_count; part += gridDim.x) {
        double sum = 0;
#pragma unroll 2
        for (size_t i = (size_t(part) * BLOCK + threadIdx.x) * 8; i < whole; i += stride)
            for (float value : load_eight(values + i).at) sum = add_square(sum, value);
        if (part == 0 && whole + threadIdx.x < count)
            sum = add_square(sum, float(values[whole + threadIdx.x]));
        sum = block_sum(sum);
        if (threadIdx.x == 0) parts[part] = sum;
    }
}

cudaError_t launch_squares(Queue queue, double *parts, const void *values, size_t count,
                           MatrixFormat format) {
    const int part_count = square_parts(count);
    return launch(queue, {striding_blocks(queue, size_t(part_count) * BLOCK)},
                  format == FORMAT_FP32 ? squares_kernel<float> : squares_kernel<bf16>, parts,
                  part_count, values, count);
}

// A sum of many arrays has short ones, so a block's warps then divide the arrays among them instead
// of the elements.
static __host__ __device__ int sum_ways(int terms) { return terms > 8 ? BLOCK / WARP : 1; }

int sum_parts(size_t count, int terms) {
    return min_int(ceil_div(count / 4, BLOCK / sum_ways(terms)), MAX_SQUARE_PARTS);
}

static __global__ void __launch_bounds__(BLOCK, blocks_in_sm(4))
    sum_kernel(float4 *sum, double *squares, const float4 *arrays, size_t count, int terms,
               Seats seats) {
    __shared__ float4 of_thread[BLOCK];
    sum = in_seat(seats, sum) + blockIdx.z * (count + PAD / 4);
    arrays = in_seat(seats, arrays) + blockIdx.z * count * terms;
    pdl_wait();
    const int ways = sum_ways(terms), span = BLOCK / ways, way = threadIdx.x / span;
    double square = 0;
    for (size_t first = size_t(blockIdx.x) * span; first < count; first += gridDim.x * span) {
        const size_t i = first + threadIdx.x % span;
        float4 total = {};
        constexpr int IN_FLIGHT = 9; // twice this in each way covers a term from every SM
        if (i < count)
            add_terms<IN_FLIGHT>(arrays + i, count, way, terms, ways,
                                 [&](float4 term) { total = total + term; });
        if (ways > 1) {
            of_thread[threadIdx.x] = total;
            __syncthreads();
            // `ways` is this constant here, which lets the loop unroll.
            for (int other = 1; way == 0 && other < BLOCK / WARP; other++)
                total = total + of_thread[other * span + threadIdx.x];
            __syncthreads();
        }
        if (way > 0 || i >= count) continue;
        sum[i] = total;
        square = add_squares(square, total);
    }
    if (!squares) return;
    square = block_sum(square);
    if (threadIdx.x == 0) in_seat(seats, squares)[blockIdx.x] = square;
}

cudaError_t launch_sum(Queue queue, float *sum, double *squares, const float *arrays, size_t count,
                       int terms, int beside) {
    constexpr size_t BOUND_BY_BANDWIDTH = 2 << 20; // bytes
    LaunchShape grid = {dim3(sum_parts(count, terms), 1, 1 + beside)};
    grid.spread = count * terms * sizeof(float) >= BOUND_BY_BANDWIDTH;
    return launch(queue, grid, sum_kernel, reinterpret_cast<float4 *>(sum), squares,
                  reinterpret_cast<const float4 *>(arrays), count / 4, terms, queue.seats);
}

// A block for each chunk. The loss's comes first, since it has the longest chain of loads.
static __global__ void __launch_bounds__(BLOCK, blocks_in_sm(5))
    fold_kernel(const Fold fold, const __grid_constant__ SumTerms terms) {
    const int chunk = fold.span.end - 1 - blockIdx.x;
    const bool is_loss = chunk == fold.chunks.count - 1;
    const Range range = chunk_range(fold.chunks, {chunk, chunk + 1});
    const unsigned first = (range.first - chunk_start(fold.chunks, fold.span.first)) / 4;
    const bool stores = terms.order.count > 1 || terms.at[0] != fold.out;
    pdl_wait();
    if (is_loss) total_losses(fold.losses, fold.chunks.size);
    double squares = 0;
#pragma unroll 1
    for (unsigned i = first + threadIdx.x, end = first + range.count / 4; i < end; i += BLOCK) {
        const float4 sum = fold_terms(
            terms.order, [&](int t) { return static_cast<const float4 *>(terms.at[t])[i]; });
        if (stores) reinterpret_cast<float4 *>(fold.out)[i] = sum;
        squares = is_loss ? loss_as_square(sum.x) : add_squares(squares, sum);
    }
    if (!fold.squares) return;
    if (!is_loss) squares = block_sum(squares);
    if (threadIdx.x == 0) fold.squares[chunk] = squares;
}

cudaError_t launch_fold(Queue queue, Fold fold, const SumTerms *terms) {
    return launch(queue, {fold.span.end - fold.span.first}, fold_kernel, fold, *terms);
}
