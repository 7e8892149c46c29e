// The problem of the experiments that time whole training steps, and its answer.
#pragma once

#include <map>

#include "dev/harness/harness.cuh"
#include "model/net.h"
#include "model/walk.h"

extern "C" {
#include "tests/reference.h"
}

// Rounding errors compound from step to step, so a run that is checked ends early.
constexpr int STEPS = 256, CHECKED_STEPS = 5;

struct NetShape {
    std::vector<int> widths;
    int batch, members = 1;
};

// What the rungs share. It stays in one place, since the back ends point into it.
struct StepProblem {
    Plan plan = {};
    Rows rows = {};
    std::vector<Step> steps;
    std::vector<float> start[STATES];
    float *losses, *norms, *params;                   // outputs, in pinned memory
    std::map<int, std::shared_ptr<Backend>> backends; // by a number of the rung's choosing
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
    plan.objective.loss = LOSS_MSE, plan.objective.outputs = shape.widths.back();
    plan.dropout = dropout_of(0);
    plan.rule = {OPTIMIZER_ADAMW, 0, 0.1F, 0.001F, 0.5F, false};
    plan.batch = plan.micro_batch = shape.batch;
    plan.slots = plan.threads = 1;
    plan.members = shape.members;
    plan.precision = PRECISION_BF16;
    run.rows.count = 8 * shape.batch, run.rows.source = &plan.net, run.rows.fill = fill_rows;
    for (int i = 0; i < STEPS; i++)
        run.steps.push_back(
            {i % 8 * shape.batch, shape.batch, uint32_t(1 + i / 8), 0, 0, 0, {1e-3F, 1e-5F, 1}});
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
                                           &step, {gradient.data(), nullptr, nullptr, false});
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
        bench.operations +=
            (l ? 6.0 : 4.0) * shape.members * shape.batch * shape.widths[l] * shape.widths[l + 1];
    }
    bench.shape += text("%d, batch %d, bf16", shape.widths.back(), shape.batch);
    if (shape.members > 1) bench.shape += text(", %d nets", shape.members);
    bench.steps = STEPS;
    return run;
}

// Opens the back end on first use. A NULL path leaves the choice to it.
inline Backend *backend_of(StepProblem &run, int number, const char *path, int members = 1) {
    std::shared_ptr<Backend> &owned = run.backends[number];
    if (owned) return owned.get();
    Plan plan = run.plan;
    plan.path = path, plan.members = members;
    Backend *backend;
    const Status status = cuda_open(&backend, &plan);
    if (status == STATUS_USAGE) decline(error_message());
    must(status);
    owned.reset(backend, backend->ops.close);
    must(backend->ops.attach(backend, SPLIT_TRAIN, &run.rows));
    return backend;
}

// Trains every seat's net, and checks the last one's. While it is timed, a net simply trains on.
inline void train(StepProblem &run, Backend *backend) {
    const int seats = backend->seats, last = seats - 1, n = being_checked() ? CHECKED_STEPS : STEPS;
    for (int i = 0; being_checked() && i < seats * STATES; i++)
        must(backend->ops.write(backend, i / STATES, State(i % STATES),
                                run.start[i % STATES].data()));
    std::vector<Step> steps(n * seats);
    std::vector<StepResult> results(steps.size());
    for (int i = 0; i < n * seats; i++) {
        steps[i] = run.steps[i / seats];
        steps[i].order_key += last - i % seats; // the others take other rows
    }
    must(walk_steps(backend, SPLIT_TRAIN, steps.data(), results.data(), n));
    if (!being_checked()) return;
    must(backend->ops.read(backend, last, STATE_PARAMS, run.params));
    for (int i = 0; i < n; i++)
        run.losses[i] = results[i * seats + last].loss,
        run.norms[i] = results[i * seats + last].norm;
}
