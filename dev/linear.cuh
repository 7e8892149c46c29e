// The problem that dev/linear.cu solves: a layer as three GEMMs of one form, with a reference.
#pragma once

#include "dev/harness/bench.cuh"

// One operand of a GEMM: `count` lines of `depth` values. In memory it is [count, depth] when it
// runs along the summed index k, and else [depth, count].
template <class T, bool IS_ALONG_K>
struct MatmulOperand {
    static constexpr bool ALONG_K = IS_ALONG_K;
    const T *data;
    int count, depth;

    __host__ __device__ int pitch() const { return ALONG_K ? depth : count; }
    __device__ bool has(int i, int k) const { return i < count && k < depth; }
    __device__ const T *at(int i, int k) const {
        return data + (ALONG_K ? i * depth + k : k * count + i);
    }
    __device__ float operator()(int i, int k) const { return has(i, k) ? float(*at(i, k)) : 0; }
};

// out[m, n] = the sum over k of a(m, k) b(n, k).
template <class Out, class T, bool A_ALONG_K, bool B_ALONG_K>
struct Matmul {
    Out *out;
    MatmulOperand<T, A_ALONG_K> a;
    MatmulOperand<T, B_ALONG_K> b;
    const T *bias = nullptr; // if set, out = relu(that + bias[n])
    float *sums = nullptr;   // if set, gets the sums of `a` over k

    dim3 blocks(int side) const { return dim3(ceil_div(b.count, side), ceil_div(a.count, side)); }
    __host__ __device__ MatmulOperand<Out, true> result() const { return {out, a.count, b.count}; }
    __device__ float finish(int n, float sum) const {
        return bias ? fmaxf(0, sum + float(bias[n])) : sum;
    }
    __device__ void store(int m, int n, float sum) const {
        if (result().has(m, n)) out[m * b.count + n] = finish(n, sum);
    }

    // The reference for `out`, and after it for `sums`. Terms cancel, so a miss counts against the
    // sum of their magnitudes.
    __device__ Expected operator()(int i) const {
        const bool is_sum = i >= a.count * b.count;
        const int m = is_sum ? i - a.count * b.count : i / b.count, n = i % b.count;
        double sum = bias ? float(bias[n]) : 0, magnitude = fabs(sum);
        for (int k = 0; k < a.depth; k++) {
            const double term = double(a(m, k)) * (is_sum ? 1 : b(n, k));
            sum += term, magnitude += fabs(term);
        }
        return {bias ? fmax(sum, 0.0) : sum, magnitude};
    }
};

struct LinearShape {
    int rows, in, out;
};

inline int whole_tiles(int count) { return ceil_div(count, TILE) * TILE; }

template <class T>
struct Linear : LinearShape {
    const T *x, *w, *bias, *dy; // [rows, in], [out, in], [out], [rows, out]
    T *y, *dx;
    float *gradient; // dw, and then the bias's

    Matmul<T, T, true, true> forward() const { return {y, {x, rows, in}, {w, out, in}, bias}; }
    Matmul<T, T, true, false> input_gradient() const { return {dx, {dy, rows, out}, {w, in, out}}; }
    Matmul<float, T, false, false> weight_gradient() const {
        return {gradient, {dy, out, rows}, {x, in, rows}, nullptr, gradient + out * in};
    }

    // For the shipped kernel.
    bf16 *tiles[3];
    const float *float_bias;
    StepRef step;
    int *stalled;
    size_t tile_values() const { return size_t(whole_tiles(rows)) * whole_tiles(max_int(in, out)); }
};

template <class T, bool FORWARD>
Linear<T> prepare(Bench &bench, LinearShape shape) {
    const auto [rows, in, out] = shape;
    Linear<T> l = {};
    static_cast<LinearShape &>(l) = shape;
    l.x = bench.input<T>(rows * in, Uniform{1});
    l.w = bench.input<T>(out * in, Uniform{2});
    l.bias = bench.input<T>(out, Uniform{3});
    l.dy = bench.input<T>(rows * out, Uniform{4});
    if (FORWARD) {
        l.y = bench.output<T>("y", rows * out, l.forward());
    } else {
        l.dx = bench.output<T>("dx", rows * in, l.input_gradient());
        l.gradient = bench.output<float>("gradient", out * in + out, l.weight_gradient());
    }

    const Step step = {};
    const int cursor = 0;
    for (bf16 *&tiles : l.tiles) tiles = bench.scratch<bf16>(l.tile_values());
    l.float_bias =
        bench.input<float>(out, [bias = l.bias] __device__(size_t i) { return float(bias[i]); });
    l.step = {bench.upload(&step, 1), nullptr, bench.upload(&cursor, 1), 0, {}, nullptr};
    l.stalled = bench.scratch<int>(1);

    bench.shape = text("%d rows, %d inputs, %d outputs", rows, in, out);
    bench.operations = (FORWARD ? 2.0 : 4.0) * rows * in * out;
    bench.tolerance = 1e-5;
    return l;
}

// To FORMAT_BF16_TILES, with zeros past the edges, and back.
inline void to_tiles(bf16 *tiles, const bf16 *plain, int rows, int width) {
    const int across = whole_tiles(width) / 8;
    for_each_index(whole_tiles(rows) * across, [=] __device__(int i) {
        const int row = i / across, column = i % across * 8;
        store_eight(eight_at<bf16>({tiles, rows, width, FORMAT_BF16_TILES}, row, column),
                    row < rows && column < width ? load_eight(plain + row * width + column)
                                                 : Eight{});
    });
}

inline void from_tiles(bf16 *plain, bf16 *tiles, int rows, int width) {
    for_each_index(rows * width / 8, [=] __device__(int i) {
        const DeviceMatrix matrix = {tiles, rows, width, FORMAT_BF16_TILES};
        store_eight(plain + 8 * i,
                    load_eight(eight_at<bf16>(matrix, 8 * i / width, 8 * i % width)));
    });
}
