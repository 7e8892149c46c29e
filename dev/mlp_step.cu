// A whole training step: gather, forward, loss, backward, clip and AdamW. A small net's arithmetic
// takes the card about a microsecond, so its step is all gaps between kernels, and each rung
// removes one kind. Every rung is the trainer's own code, and times are for one step of a long run.
#include "dev/harness/harness.cuh"
#include "model/net.h"
#include "model/walk.h"

extern "C" {
#include "kernels/cuda/runtime/steps.h"
#include "tests/reference.h"
}

// Rounding errors compound from step to step, so a run that is checked ends early.
constexpr int STEPS = 256, CHECKED_STEPS = 5;

struct NetShape {
    std::vector<int> widths;
    int batch;
};

// What the rungs share. It stays in one place, since the back ends point into it.
struct StepProblem {
    Plan plan = {};
    Rows rows = {};
    std::vector<Step> steps;
    std::vector<StepResult> results;
    std::vector<float> start[STATES];
    float *losses, *norms, *params;                            // outputs, in pinned memory
    std::shared_ptr<Backend> launches, graph, layers, cluster; // opened on first use
};
using SharedProblem = std::shared_ptr<StepProblem>;

// Each target is an input moved by 1, so there is something to learn.
static void fill_rows(const void *source, const int32_t *rows, int n, float *x, void *y) {
    const Net &net = *static_cast<const Net *>(source);
    const Layer &first = net.layer[0], &last = net.layer[net.layers - 1];
    float *targets = static_cast<float *>(y);
    for (int r = 0; r < n; r++, x += first.in_pad, targets += last.out_pad) {
        for (int i = 0; i < first.in_pad; i++)
            x[i] = i < first.in ? Uniform{uint32_t(rows[r])}(i) : 0;
        for (int i = 0; i < last.out_pad; i++) targets[i] = i < last.out ? 1 + x[i % first.in] : 0;
    }
}

// From zero moments AdamW follows the gradient's sign, which rounding can flip. From these, the
// weights' error follows the gradient's.
static void plan_run(StepProblem &run, const NetShape &shape) {
    Plan &plan = run.plan;
    must(net_layout(&plan.net, shape.widths.data(), shape.widths.size() - 1, ACTIVATION_GELU));
    plan.objective = {LOSS_MSE, shape.widths.back()};
    plan.dropout = dropout_of(0);
    plan.rule = {OPTIMIZER_ADAMW, 0, 0.1F, 0.001F, 0.5F, false};
    plan.batch = plan.micro_batch = shape.batch;
    plan.slots = plan.threads = 1;
    plan.precision = PRECISION_BF16;
    run.rows.count = 8 * shape.batch, run.rows.source = &plan.net, run.rows.fill = fill_rows;
    for (int i = 0; i < STEPS; i++)
        run.steps.push_back(
            {i % 8 * shape.batch, shape.batch, uint32_t(1 + i / 8), 0, {1e-3F, 1e-5F, 1}});
    run.results.resize(STEPS);
    for (int state = 0; state < STATES; state++)
        run.start[state].assign(plan.net.size, state == STATE_SQUARE ? 1e-2F : 0);
    net_init(&plan.net, run.start[STATE_PARAMS].data(), 1);
}

static float *expect(Bench &bench, const char *name, const std::vector<Expected> &values) {
    const Expected *on_device = bench.upload(values.data(), values.size());
    return bench.output<float>(
        name, values.size(), [=] __device__(size_t i) { return on_device[i]; }, Bench::PINNED);
}

// The tests' reference trains in double. A weight's miss counts against the largest move of any.
static void expect_reference(Bench &bench, StepProblem &run) {
    const size_t size = run.plan.net.size;
    std::vector<double> state[STATES], gradient(size);
    for (int i = 0; i < STATES; i++) state[i].assign(run.start[i].begin(), run.start[i].end());
    double *const arrays[] = {state[0].data(), state[1].data(), state[2].data()};
    std::vector<Expected> losses, norms, params;
    for (int i = 0; i < CHECKED_STEPS; i++) {
        const Step &step = run.steps[i];
        const double loss = reference_pass(&run.plan, arrays[STATE_PARAMS], &run.rows, SPLIT_TRAIN,
                                           &step, {gradient.data(), nullptr, nullptr});
        const double norm = reference_norm(gradient.data(), size);
        reference_update(&run.plan, arrays, gradient.data(), step.coefs);
        losses.push_back({loss, loss});
        norms.push_back({norm, norms.empty() ? norm : norms[0].value});
    }
    double moved = 0;
    for (size_t i = 0; i < size; i++)
        moved = fmax(moved, fabs(state[STATE_PARAMS][i] - run.start[STATE_PARAMS][i]));
    for (double value : state[STATE_PARAMS]) params.push_back({value, moved});
    run.losses = expect(bench, "loss", losses);
    run.norms = expect(bench, "norm", norms);
    run.params = expect(bench, "weights", params);
    bench.tolerance = 1e-2; // a few roundings to bf16, of 4e-3 each
}

static SharedProblem prepare(Bench &bench, NetShape shape) {
    const SharedProblem run = std::make_shared<StepProblem>();
    plan_run(*run, shape);
    expect_reference(bench, *run);
    for (size_t l = 0; l + 1 < shape.widths.size(); l++) {
        bench.shape += text("%d-", shape.widths[l]);
        // Three GEMMs a layer, but the inputs need no gradient.
        bench.operations += (l ? 6.0 : 4.0) * shape.batch * shape.widths[l] * shape.widths[l + 1];
    }
    bench.shape += text("%d, batch %d, bf16", shape.widths.back(), shape.batch);
    bench.steps = STEPS;
    return run;
}

static std::shared_ptr<Backend> open_path(const StepProblem &run, const char *path) {
    Plan plan = run.plan;
    plan.path = path;
    Backend *backend;
    const Status status = cuda_open(&backend, &plan);
    if (status == STATUS_USAGE) decline(error_message());
    must(status);
    std::shared_ptr<Backend> owned(backend, backend->ops.close);
    must(backend->ops.attach(backend, SPLIT_TRAIN, &run.rows));
    return owned;
}

// While it is timed, the net simply trains on.
static void train(StepProblem &run, Backend *backend) {
    for (int state = 0; being_checked() && state < STATES; state++)
        must(backend->ops.write(backend, 0, State(state), run.start[state].data()));
    const int steps = being_checked() ? CHECKED_STEPS : STEPS;
    must(walk_steps(backend, SPLIT_TRAIN, run.steps.data(), run.results.data(), steps));
    if (!being_checked()) return;
    must(backend->ops.read(backend, 0, STATE_PARAMS, run.params));
    for (int i = 0; i < steps; i++)
        run.losses[i] = run.results[i].loss, run.norms[i] = run.results[i].norm;
}

// Ops.run without its graphs: it calls the step's body for each step, where the back end's own
// records the body once.
static Status run_unrecorded(Backend *backend, Split split, const Step *steps, StepResult *results,
                             int n, StepBody body, void *context) {
    using StepCall = std::function<void()>;
    const StepCall one_step = [&] { body(backend, split, context); };
    const QueueSteps queue = [](Cuda *cuda, int count, const void *step) {
        for (int &ahead = cuda->step.ahead; ahead < count; ahead++)
            (*static_cast<const StepCall *>(step))();
        cuda->step.ahead = 0;
        cuda_check(cuda, launch_advance(cuda->queue, cuda->cursor, count));
    };
    return cuda_run_queued(cuda_of(backend), split, steps, results, n, queue, &one_step);
}

// 1. cuBLASLt and element-wise kernels, launched one by one. The card waits for the host.
static void separate_launches(const SharedProblem &run, int) {
    if (!run->launches) run->launches = open_path(*run, "general");
    run->launches->ops.run = run_unrecorded;
    train(*run, run->launches.get());
}

// 2. The same kernels, recorded in a CUDA graph. The host is out of the way, but each kernel must
// still drain before the next one fills the card.
static void graph(const SharedProblem &run, int) {
    if (!run->graph) run->graph = open_path(*run, "general");
    train(*run, run->graph.get());
}

// 3. Fewer kernels: each GEMM does its layer's element-wise work in its epilogue, in registers.
static void fused_layers(const SharedProblem &run, int) {
    if (!run->layers) run->layers = open_path(*run, "layers");
    train(*run, run->layers.get());
}

// 4. One kernel for the whole run, with the weights in shared memory. The net must fit there.
static void one_kernel(const SharedProblem &run, int) {
    if (!run->cluster) run->cluster = open_path(*run, "cluster");
    train(*run, run->cluster.get());
}

int main(int argc, char **argv) {
    const std::vector<NetShape> small = {{{3, 33, 1}, 257}, {{32, 64, 64, 16}, 256}};
    const std::vector<NetShape> middle = {{{301, 170, 37}, 99}, {{784, 256, 128, 10}, 256}};
    std::vector<Variant<SharedProblem>> variants = {
        {"separate launches", separate_launches},
        {"a CUDA graph", graph, SHIPPED},
        {"fused layers", fused_layers, SHIPPED},
    };
    const Ladder middle_net = ladder("middle net", prepare, middle, variants, BF16_CEILING);
    variants.push_back({"one persistent kernel", one_kernel, SHIPPED});
    const Ladder small_net = ladder("small net", prepare, small, variants, BF16_CEILING);
    return run_experiment(argc, argv, {small_net, middle_net});
}
