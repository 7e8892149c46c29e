// GELU in bf16, forward and backward. A cheaper formula looks like the way up, but wider accesses
// are. The reference is the erf form, and the `error` column is each rung's worst miss beyond the
// rounding to bf16: of the value over max(1, |x|), and of the slope.
#include <cub/device/device_transform.cuh>
#include <thrust/iterator/zip_iterator.h>

#include "dev/harness/harness.cuh"

struct GeluShape {
    int rows, width; // the shipped kernels take widths in multiples of PAD
};

// As in the trainer, the forward pass leaves the slope in place of its input.
struct Forward {
    bf16 *y, *x_then_slope;
    const float *no_bias;
    GeluShape shape;
    size_t n;
};

struct Backward {
    bf16 *delta; // times the slope, in place
    const bf16 *x, *slope;
    float *column_sums;
    GeluShape shape;
    size_t n;
};

__device__ double normal_below(double x) { return erfc(-x / sqrt(2.0)) / 2; }
__device__ double true_slope(double x) {
    return normal_below(x) + x * exp(-x * x / 2) / sqrt(2 * M_PI);
}

static const bf16 *make_inputs(Bench &bench, GeluShape shape) {
    const size_t n = size_t(shape.rows) * shape.width;
    bench.shape = text("%d x %d in bf16", shape.rows, shape.width);
    bench.bytes = 6.0 * n;
    bench.tolerance = 1e-6;
    return bench.input<bf16>(n, Uniform{1, -6, 6});
}

static Forward prepare_forward(Bench &bench, GeluShape shape) {
    const size_t n = size_t(shape.rows) * shape.width;
    const bf16 *x = make_inputs(bench, shape);
    const auto value = [=] __device__(size_t i) {
        const double at = float(x[i]);
        return Expected{at * normal_below(at), fmax(1.0, fabs(at))};
    };
    const auto slope = [=] __device__(size_t i) { return Expected{true_slope(float(x[i]))}; };
    return {bench.output<bf16>("y", n, value), bench.in_place("slope", x, n, slope),
            bench.input<float>(shape.width, Uniform{0, 0, 0}), shape, n};
}

static Backward prepare_backward(Bench &bench, GeluShape shape) {
    const size_t n = size_t(shape.rows) * shape.width;
    const bf16 *x = make_inputs(bench, shape), *delta = bench.input<bf16>(n, Uniform{2});
    const auto slope = [=] __device__(size_t i) { return true_slope(float(x[i])); };
    const auto product = [=] __device__(size_t i) {
        return Expected{float(delta[i]) * true_slope(float(x[i]))};
    };
    return {bench.in_place("delta", delta, n, product),
            x,
            bench.input<bf16>(n, slope),
            bench.scratch<float>(size_t(bias_parts(shape.rows)) * shape.width),
            shape,
            n};
}

// 1. The definition, through erff and expf. 2. The usual stand-in, through one tanhf.
// A thread takes one value, so a warp asks for only 64 bytes at a time.
template <Activation FORM>
static void forward(const Forward &f, int block) {
    const auto one = [=] __device__(size_t i) {
        const Activated unit = activate(FORM, float(f.x_then_slope[i]));
        f.y[i] = unit.value;
        f.x_then_slope[i] = unit.slope;
    };
    for_each_index(f.n, one, block);
}

template <Activation FORM>
static void backward(const Backward &b, int block) {
    const auto one = [=] __device__(size_t i) {
        b.delta[i] = float(b.delta[i]) * activate(FORM, float(b.x[i])).slope;
    };
    for_each_index(b.n, one, block);
}

// 3 and 4. Eight values in one 16-byte access. Either formula now hides behind the memory.
template <Activation FORM>
static void packed_forward(const Forward &f, int block) {
    const auto eight = [=] __device__(size_t i) {
        const Eight x = load_eight(f.x_then_slope + 8 * i);
        Eight value, slope;
        for (int j = 0; j < 8; j++) {
            const Activated unit = activate(FORM, x.at[j]);
            value.at[j] = unit.value, slope.at[j] = unit.slope;
        }
        store_eight(f.y + 8 * i, value);
        store_eight(f.x_then_slope + 8 * i, slope);
    };
    for_each_index(f.n / 8, eight, block);
}

template <Activation FORM>
static void packed_backward(const Backward &b, int block) {
    const auto eight = [=] __device__(size_t i) {
        const Eight x = load_eight(b.x + 8 * i);
        Eight delta = load_eight(b.delta + 8 * i);
        for (int j = 0; j < 8; j++) delta.at[j] *= activate(FORM, x.at[j]).slope;
        store_eight(b.delta + 8 * i, delta);
    };
    for_each_index(b.n / 8, eight, block);
}

// 5. kernels/cuda/common/elementwise.cu takes tanh from one hardware instruction, of a cubic that
// is fitted to the erf form. That pays in the fused paths, which have no memory traffic to hide
// behind. It also adds a bias, zeros here.
static void shipped_forward(const Forward &f, int) {
    must(launch_activate(default_queue(), {f.y, f.shape.rows, f.shape.width, FORMAT_BF16},
                         f.x_then_slope, f.no_bias, {ACTIVATION_GELU, dropout_of(0)}, 0, {}));
}

// Its backward pass has no formula: it reads the slope that the forward pass left, which is rounded
// to bf16. It also sums the columns, for the bias's gradient.
static void shipped_backward(const Backward &b, int) {
    must(launch_backward(default_queue(), {b.delta, b.shape.rows, b.shape.width, FORMAT_BF16},
                         b.column_sums, b.slope));
}

struct ValueAndSlope {
    __device__ thrust::tuple<bf16, bf16> operator()(bf16 x) const {
        const Activated unit = gelu_erf(float(x));
        return {bf16(unit.value), bf16(unit.slope)};
    }
};

static void cub_forward(const Forward &f, int) {
    must(cub::DeviceTransform::Transform(
        f.x_then_slope, thrust::make_zip_iterator(f.y, f.x_then_slope), f.n, ValueAndSlope()));
}

struct TimesSlope {
    __device__ bf16 operator()(bf16 delta, bf16 x) const {
        return float(delta) * gelu_erf(float(x)).slope;
    }
};

static void cub_backward(const Backward &b, int) {
    must(cub::DeviceTransform::Transform(cuda::std::tuple(b.delta, b.x), b.delta, b.n,
                                         TimesSlope()));
}

int main(int argc, char **argv) {
    constexpr Activation ERF = ACTIVATION_GELU, TANH = ACTIVATION_GELU_TANH;
    // The tiny shape is not first, for CUB's sake: see dev/vector_add.cu.
    const std::vector<GeluShape> shapes = {{257, 48}, {1, 16}, {1001, 1008}, {16384, 4096}};
    const Ladder forwards = ladder("forward", prepare_forward, shapes,
                                   {
                                       {"erf", forward<ERF>, BLOCK_SIZES},
                                       {"tanh", forward<TANH>, BLOCK_SIZES, 1e-3},
                                       {"packed erf", packed_forward<ERF>, BLOCK_SIZES},
                                       {"packed tanh", packed_forward<TANH>, BLOCK_SIZES, 1e-3},
                                       {"hardware tanh", shipped_forward, SHIPPED, 4e-3},
                                       {"cub::DeviceTransform, erf", cub_forward, LIBRARY},
                                   });
    const Ladder backwards = ladder("backward", prepare_backward, shapes,
                                    {
                                        {"erf", backward<ERF>, BLOCK_SIZES},
                                        {"tanh", backward<TANH>, BLOCK_SIZES, 1e-3},
                                        {"packed erf", packed_backward<ERF>, BLOCK_SIZES},
                                        {"packed tanh", packed_backward<TANH>, BLOCK_SIZES, 1e-3},
                                        {"saved slope", shipped_backward, SHIPPED, 4e-3},
                                        {"cub::DeviceTransform, erf", cub_backward, LIBRARY},
                                    });
    return run_experiment(argc, argv, {forwards, backwards});
}
