// One AdamW step with clipping, and the bf16 copy of the weights that the next step multiplies by.
// The norm must be known before any weight moves, so the gradient is read twice. With the weights
// and two moments read and written, and the copy, that is 34 bytes a parameter. Every rung is
// credited with those, however many it moves.
#include "dev/harness/harness.cuh"

constexpr double RATE = 0.01, BETA1 = 0.9, BETA2 = 0.99, DECAY = 0.1, CLIP = 1;
constexpr int STEP = 10;

struct AdamwProblem {
    float *value, *mean, *square;
    bf16 *copy;
    const float *gradient;
    size_t n; // a multiple of PAD, like every flat array of the trainer
    Rule rule;
    Coefs coefs;
    float *clipped;
    double *parts, *norm;
    StepRef step;
};

// PyTorch's rule in double, with nothing taken from optim/update.h.
struct AdamwReference {
    const float *value, *mean, *square, *gradient;
    double clip, typical; // the factor on the gradient, and a clipped element's size
    State wanted;

    __device__ Expected operator()(size_t i) const {
        const double g = clip * gradient[i];
        const double m = BETA1 * mean[i] + (1 - BETA1) * g,
                     v = BETA2 * square[i] + (1 - BETA2) * g * g;
        if (wanted == STATE_MEAN) return {m, typical};
        if (wanted == STATE_SQUARE) return {v, v};
        const double direction =
            m / (1 - pow(BETA1, STEP)) / (sqrt(v / (1 - pow(BETA2, STEP))) + 1e-8);
        return {value[i] * (1 - RATE * DECAY) - RATE * direction};
    }
};

static AdamwProblem prepare(Bench &bench, size_t n) {
    const Uniform random = {1};
    double squares = 0;
#pragma omp parallel for reduction(+ : squares)
    for (size_t i = 0; i < n; i++) squares += pow(double(random(i)), 2);
    const float typical = CLIP / sqrt(n);
    const float *value = bench.input<float>(n, Uniform{2});
    const float *mean = bench.input<float>(n, Uniform{3, -typical, typical});
    const float *square =
        bench.input<float>(n, Uniform{4, typical * typical / 4, typical * typical});
    const float *gradient = bench.input<float>(n, random);
    const auto expected = [&](State state) {
        return AdamwReference{
            value, mean, square, gradient, fmin(1, CLIP / (sqrt(squares) + 1e-6)), typical, state};
    };

    Step step = {};
    step.coefs = {float(RATE / (1 - pow(BETA1, STEP))), float(RATE * DECAY),
                  float(1 / sqrt(1 - pow(BETA2, STEP)))};
    const int cursor = 0;
    bench.shape = text("%zu parameters", n);
    bench.bytes = 34.0 * n;
    bench.tolerance = 1e-6;
    return {bench.in_place("weights", value, n, expected(STATE_PARAMS)),
            bench.in_place("mean", mean, n, expected(STATE_MEAN)),
            bench.in_place("square", square, n, expected(STATE_SQUARE)),
            bench.output<bf16>("copy", n, expected(STATE_PARAMS)),
            gradient,
            n,
            {OPTIMIZER_ADAMW, 0, float(1 - BETA1), float(1 - BETA2), CLIP, true},
            step.coefs,
            bench.scratch<float>(n),
            bench.scratch<double>(MAX_SQUARE_PARTS),
            bench.scratch<double>(1),
            {bench.upload(&step, 1),
             bench.scratch<StepResult>(1),
             bench.upload(&cursor, 1),
             0,
             {},
             nullptr}};
}

__global__ void norm_kernel(double *norm, const double *parts, int count) {
    double sum = 0;
    for (int i = threadIdx.x; i < count; i += BLOCK) sum += parts[i];
    *norm = sqrt(block_sum(sum));
}

// dev/global_norm.cu is about this part. The norm stays on the device, so the host never waits.
static void find_norm(const AdamwProblem &t) {
    must(launch_squares(default_queue(), t.parts, t.gradient, t.n, FORMAT_FP32));
    norm_kernel<<<1, BLOCK>>>(t.norm, t.parts, square_parts(t.n));
}

// 1. A pass for each line of the rule, as a framework's eager mode runs it: 66 bytes a parameter.
static void separate_passes(const AdamwProblem &t, int block) {
    const auto clip = [=] __device__(size_t i) {
        t.clipped[i] = t.gradient[i] * clip_factor(t.rule.clip, *t.norm);
    };
    const auto mean = [=] __device__(size_t i) {
        t.mean[i] += t.rule.mean_rate * (t.clipped[i] - t.mean[i]);
    };
    const auto square = [=] __device__(size_t i) {
        t.square[i] += t.rule.square_rate * (t.clipped[i] * t.clipped[i] - t.square[i]);
    };
    const auto decay = [=] __device__(size_t i) { t.value[i] -= t.coefs.decay * t.value[i]; };
    const auto move = [=] __device__(size_t i) {
        t.value[i] -= t.coefs.step_size * adam_direction(t.mean[i], t.square[i], t.coefs.unbias);
    };
    const auto round = [=] __device__(size_t i) { t.copy[i] = t.value[i]; };
    find_norm(t);
    for_each_index(t.n, clip, block);
    for_each_index(t.n, mean, block);
    for_each_index(t.n, square, block);
    for_each_index(t.n, decay, block);
    for_each_index(t.n, move, block);
    for_each_index(t.n, round, block);
}

// 2. The same lines in one pass, with the values between them in registers.
static void fused(const AdamwProblem &t, int block) {
    const auto all = [=] __device__(size_t i) {
        const Param before = {t.value[i], t.mean[i], t.square[i]};
        const float gradient = t.gradient[i] * clip_factor(t.rule.clip, *t.norm);
        const Param after = update_param(before, gradient, t.rule, t.coefs, t.coefs.decay);
        t.value[i] = after.value, t.mean[i] = after.mean, t.square[i] = after.square;
        t.copy[i] = after.value;
    };
    find_norm(t);
    for_each_index(t.n, all, block);
}

// 3. kernels/cuda/common/update.cu loads 16 bytes at a time. Each of its blocks adds the norm's
// parts for itself while its first loads are in flight, which spares a kernel. That is for small
// nets: on a large one it is a little behind rung 2.
static void shipped(const AdamwProblem &t, int) {
    const Update update = {
        {t.value, t.mean, t.square},  t.copy, t.gradient, t.n, t.n, t.rule, t.step,
        {t.parts, square_parts(t.n)}, {}};
    must(launch_squares(default_queue(), t.parts, t.gradient, t.n, FORMAT_FP32));
    must(launch_update(default_queue(), update, {}, {}));
}

int main(int argc, char **argv) {
    const Ladder steps = ladder("clip and AdamW", prepare, {PAD, 257 * PAD, 62'501 * PAD, 1 << 25},
                                {
                                    {"separate passes", separate_passes, BLOCK_SIZES},
                                    {"fused", fused, BLOCK_SIZES},
                                    {"16-byte loads, norm inside", shipped, SHIPPED},
                                });
    return run_experiment(argc, argv, {steps});
}
