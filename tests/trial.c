#include "tests/trial.h"

#include <stdlib.h>
#include <string.h>

#include "model/net.h"
#include "model/walk.h"

/* A layer rounds about eight times on the way forward and back, each time by at most the unit
 * roundoff and typically by 0.4 of it. Such errors add in squares. The margin is then 2.5. */
static double smooth_bound(const Plan *plan) {
    const double roundoff[] = {0x1p-24, 0x1p-11, 0x1p-8};
    return FP32_BOUND + roundoff[plan->precision] * sqrt(8.0 * plan->net.layers);
}

static bool has_kinks(const Plan *plan) {
    const Loss loss = plan->objective.loss;
    return plan->net.activation == ACTIVATION_RELU || loss == LOSS_MAE || loss == LOSS_PINBALL;
}

/* Rounding also carries a share of the values, about as large, over a kink. Each of those slopes
 * is wholly wrong, so the error is the share's root. Under bf16 the reference rounds as the back
 * end does, which spares that term. cuBLAS does not say where it rounds to tf32. */
double gradient_bound(const Plan *plan) {
    const double smooth = smooth_bound(plan);
    const bool unmatched = has_kinks(plan) && plan->precision != PRECISION_BF16;
    return smooth + (unmatched ? sqrt(smooth - FP32_BOUND) : 0);
}

/* A back end in use. After a failure `backend` is NULL, and the functions below do nothing. */
typedef struct {
    const Trial *trial;
    Backend *backend;
    float *state[STATES];
    StepResult results[PROBLEM_STEPS];
    int steps; /* taken so far */
} Run;

static void expect_ok(Run *run, const char *call, Status status) {
    if (status == STATUS_OK) return;
    verdict_fail(run->trial->verdict, "%s: %s", call, error_message());
    if (run->backend) run->backend->ops.close(run->backend);
    run->backend = NULL;
}

static void attach(Run *run, Split split, const Synthetic *source) {
    const Rows rows = synthetic_rows(source);
    if (run->backend)
        expect_ok(run, "attach", run->backend->ops.attach(run->backend, split, &rows));
}

/* Leaves alone each state whose array is NULL. */
static void write_state(Run *run, float *const state[STATES]) {
    for (int i = 0; i < STATES && run->backend; i++)
        if (state[i])
            expect_ok(run, "write", run->backend->ops.write(run->backend, 0, i, state[i]));
}

static Run begin(const Trial *trial, const Plan *plan, float *const state[STATES]) {
    Run run = {.trial = trial};
    for (int i = 0; i < STATES; i++) run.state[i] = reference_zeros(plan->net.size, sizeof(float));
    expect_ok(&run, "open", trial->open(&run.backend, plan));
    write_state(&run, state);
    for (int split = 0; split < SPLITS; split++)
        attach(&run, split, &trial->problem->source[split]);
    return run;
}

static Run begin_cold(const Trial *trial, const Plan *plan) {
    return begin(trial, plan, (float *[STATES]){trial->problem->start[STATE_PARAMS]});
}

static void take(Run *run, Split split, const Step *steps, StepResult *results, int n) {
    for (int i = 0; i < n; i++) results[i] = (StepResult){NAN, NAN, -1};
    if (run->backend) expect_ok(run, "run", walk_steps(run->backend, split, steps, results, n));
}

static void train(Run *run, const Step *steps, int n) {
    take(run, SPLIT_TRAIN, steps, run->results + run->steps, n);
    run->steps += n;
}

/* Reads the state and closes the back end. Returns whether all went well. */
static bool finish(Run *run) {
    for (int i = 0; i < STATES && run->backend; i++) {
        memset(run->state[i], 0xff, run->trial->plan.net.size * sizeof(float));
        expect_ok(run, "read", run->backend->ops.read(run->backend, 0, i, run->state[i]));
    }
    if (!run->backend) return false;
    run->backend->ops.close(run->backend);
    run->backend = NULL;
    return true;
}

static void release(Run *run) {
    for (int i = 0; i < STATES; i++) free(run->state[i]);
}

static void expect_result(const Trial *trial, int step, StepResult got, StepResult want) {
    verdict_number(trial->verdict, "loss", step, got.loss, want.loss, smooth_bound(&trial->plan));
    verdict_number(trial->verdict, "norm", step, got.norm, want.norm, gradient_bound(&trial->plan));
}

/* The reference's gradient for one of the problem's steps, rounded as the trial's precision is. */
static StepResult solve_step(const Trial *trial, double *gradient, const float *from, int step) {
    const Plan *plan = &trial->plan;
    const Rows rows = synthetic_rows(&trial->problem->source[SPLIT_TRAIN]);
    double *params = doubles_from(from, plan->net.size);
    const ReferenceWants wants = {gradient, .bf16 = plan->precision == PRECISION_BF16};
    const double loss =
        reference_pass(plan, params, &rows, SPLIT_TRAIN, &trial->problem->steps[step], wants);
    free(params);
    return (StepResult){.norm = reference_norm(gradient, plan->net.size), .loss = (float)loss};
}

/* Finishes and releases `run`, whose state and last `steps` results must be those of `want`. */
static void expect_same(const char *how, Run *run, const Run *want, int steps) {
    const Trial *trial = run->trial;
    const bool finished = finish(run);
    for (int i = steps; i > 0 && finished; i--) {
        const StepResult a = run->results[run->steps - i];
        const StepResult b = want->results[want->steps - i];
        if (a.loss == b.loss && a.norm == b.norm) continue;
        verdict_fail(trial->verdict, "%s: step %d has loss %.9g, norm %.17g, not %.9g, %.17g", how,
                     want->steps - i, a.loss, a.norm, b.loss, b.norm);
        break;
    }
    const int failures = trial->verdict->failures;
    for (int i = 0; i < STATES && finished && trial->verdict->failures == failures; i++) {
        char name[64];
        (void)snprintf(name, sizeof name, "%s: %s", how,
                       (const char *[]){"value", "mean", "square"}[i]);
        verdict_same_bits(trial->verdict, name, &trial->plan.net, run->state[i], want->state[i]);
    }
    release(run);
}

/* One step of SGD without momentum or decay leaves the clipped gradient in the mean. */
static Run take_gradient(const Trial *trial, Plan plan, float clip, const Synthetic *source) {
    plan.rule = (Rule){.optimizer = OPTIMIZER_SGD, .clip = clip};
    Step step = trial->problem->steps[0];
    step.coefs = (Coefs){.step_size = 0.01F};
    Run run = begin_cold(trial, &plan);
    if (source) attach(&run, SPLIT_TRAIN, source);
    train(&run, &step, 1);
    return run;
}

static void check_gradient(const Trial *trial) {
    const Problem *problem = trial->problem;
    const bool bf16 = trial->plan.precision == PRECISION_BF16;
    double *rounded = bf16 ? reference_zeros(trial->plan.net.size, sizeof *rounded) : NULL;
    Run run = take_gradient(trial, trial->plan, 1e6F, NULL);
    if (finish(&run)) {
        expect_result(trial, 0, run.results[0],
                      bf16 ? solve_step(trial, rounded, problem->start[STATE_PARAMS], 0)
                           : problem->results[0]);
        verdict_tensors(trial->verdict, "gradient", &trial->plan.net, run.state[STATE_MEAN],
                        bf16 ? rounded : problem->gradient, NULL, gradient_bound(&trial->plan));
    }
    release(&run);
    free(rounded);
}

static void expect_state(const Run *run, double *const want[STATES], const float *from,
                         double bound) {
    const Trial *trial = run->trial;
    const Net *net = &trial->plan.net;
    verdict_tensors(trial->verdict, "update", net, run->state[STATE_PARAMS], want[STATE_PARAMS],
                    from, bound);
    verdict_tensors(trial->verdict, "mean", net, run->state[STATE_MEAN], want[STATE_MEAN], NULL,
                    bound);
    verdict_tensors(trial->verdict, "square", net, run->state[STATE_SQUARE], want[STATE_SQUARE],
                    NULL, 2 * bound);
}

/* The least difference in a weight may round it otherwise, so each step starts both sides from the
 * back end's own state. check_bits shows that steps taken together give the same. */
static void check_rounded_steps(const Trial *trial) {
    const Problem *problem = trial->problem;
    const size_t size = trial->plan.net.size;
    double *gradient = reference_zeros(size, sizeof *gradient);
    Run last = {0};
    bool going = true;
    for (int i = 0; i < problem->solved_steps && going; i++) {
        float *const *from = i ? last.state : problem->start;
        Run run = begin(trial, &trial->plan, from);
        train(&run, &problem->steps[i], 1);
        if ((going = finish(&run))) {
            double *want[STATES];
            for (int k = 0; k < STATES; k++) want[k] = doubles_from(from[k], size);
            expect_result(trial, i, run.results[0],
                          solve_step(trial, gradient, from[STATE_PARAMS], i));
            reference_update(&trial->plan, want, gradient, problem->steps[i].coefs);
            expect_state(&run, want, from[STATE_PARAMS], gradient_bound(&trial->plan));
            for (int k = 0; k < STATES; k++) free(want[k]);
        }
        release(&last);
        last = run;
    }
    release(&last);
    free(gradient);
}

/* Later steps start from parameters that already differ, hence twice the bound. */
static void check_steps(const Trial *trial) {
    if (trial->plan.precision == PRECISION_BF16) {
        check_rounded_steps(trial);
        return;
    }
    const Problem *problem = trial->problem;
    Run run = begin(trial, &trial->plan, problem->start);
    train(&run, problem->steps, problem->solved_steps);
    if (finish(&run)) {
        for (int i = 0; i < run.steps; i++)
            expect_result(trial, i, run.results[i], problem->results[i]);
        expect_state(&run, problem->end, problem->start[STATE_PARAMS],
                     2 * gradient_bound(&trial->plan));
    }
    release(&run);
}

/* From zero moments, the mean gives away the gradient that AdamW was handed. Given that, the rest
 * is fp32 in every precision. */
static void check_adamw(const Trial *trial) {
    const Problem *problem = trial->problem;
    Plan plan = trial->plan;
    if (plan.rule.optimizer != OPTIMIZER_ADAMW) return;
    Run run = begin_cold(trial, &plan);
    train(&run, problem->steps, 1);
    if (finish(&run)) {
        const size_t size = plan.net.size;
        double *gradient = doubles_from(run.state[STATE_MEAN], size);
        for (size_t i = 0; i < size; i++) gradient[i] /= plan.rule.mean_rate;
        double *want[STATES] = {doubles_from(problem->start[STATE_PARAMS], size),
                                reference_zeros(size, sizeof(double)),
                                reference_zeros(size, sizeof(double))};
        plan.rule.clip = 0;
        reference_update(&plan, want, gradient, problem->steps[0].coefs);
        expect_state(&run, want, problem->start[STATE_PARAMS], FP32_BOUND);
        for (int i = 0; i < STATES; i++) free(want[i]);
        free(gradient);
    }
    release(&run);
}

/* Weighs the rows of a validation step whose label leads every other output by more than `lead`
 * times the larger of 1 and the largest output's size. */
static float weigh_leads(const Problem *problem, const Step *step, double lead) {
    const Layer *last = &problem->plan.net.layer[problem->plan.net.layers - 1];
    float total = 0;
    for (int r = step->first; r < step->first + step->rows; r++) {
        const double *outputs = problem->validation_outputs + (size_t)r * last->out_pad;
        const int label = problem->validation_labels[r];
        double rival = -INFINITY;
        double size = 1;
        for (int j = 0; j < last->out; j++) {
            if (j != label) rival = fmax(rival, outputs[j]);
            size = fmax(size, fabs(outputs[j]));
        }
        if (outputs[label] - rival > lead * size)
            total += synthetic_weight(&problem->source[SPLIT_VALIDATE], r);
    }
    return target_is_label(&problem->plan.objective) ? total : 0;
}

static void check_validation(const Trial *trial) {
    const Problem *problem = trial->problem;
    const double bound = smooth_bound(&trial->plan);
    StepResult results[VALIDATION_STEPS];
    Run run = begin(trial, &trial->plan, problem->start);
    take(&run, SPLIT_VALIDATE, problem->validation, results, VALIDATION_STEPS);
    for (int i = 0; i < VALIDATION_STEPS && run.backend; i++) {
        verdict_number(trial->verdict, "validation loss", i, results[i].loss,
                       problem->validation_loss[i], bound);
        const float fewest = weigh_leads(problem, &problem->validation[i], bound);
        const float most = weigh_leads(problem, &problem->validation[i], -bound);
        if (results[i].hits < fewest || results[i].hits > most)
            verdict_fail(trial->verdict, "step %d has %g hits, not %g to %g", i, results[i].hits,
                         fewest, most);
    }
    Run untouched = {0};
    memcpy(untouched.state, problem->start, sizeof untouched.state);
    expect_same("after validation", &run, &untouched, 0);
}

/* A row lost among thousands hides in bf16's rounding. A net of zeros rounds nothing, and all its
 * outputs tie, so that the first class must win. */
static void check_rows(const Trial *trial) {
    const Problem *problem = trial->problem;
    const Net *net = &trial->plan.net;
    Plan flat = trial->plan;
    if (net_layout(&flat.net, (int[]){net->layer[0].in, net->layer[net->layers - 1].out}, 1, 0))
        abort();
    double *zeros = reference_zeros(flat.net.size, sizeof(double));
    const Step *steps[SPLITS] = {problem->steps, problem->validation};
    float firsts = 0;
    for (int r = 0; r < problem->validation[0].rows && target_is_label(&flat.objective); r++)
        if (problem->validation_labels[r] == 0)
            firsts += synthetic_weight(&problem->source[SPLIT_VALIDATE], r);

    Run run = begin(trial, &trial->plan, (float *[STATES]){NULL});
    for (int split = SPLIT_VALIDATE; split >= SPLIT_TRAIN; split--) {
        const Rows rows = synthetic_rows(&problem->source[split]);
        StepResult result;
        take(&run, split, steps[split], &result, 1);
        if (!run.backend) break;
        verdict_number(
            trial->verdict, split ? "validation loss of zeros" : "loss of zeros", 0, result.loss,
            reference_pass(&flat, zeros, &rows, split, steps[split], (ReferenceWants){0}),
            FP32_BOUND);
        if (split == SPLIT_VALIDATE && result.hits != firsts)
            verdict_fail(trial->verdict, "tied outputs give %g hits, not %g", result.hits, firsts);
    }
    finish(&run);
    release(&run);
    free(zeros);
}

static Run train_from_start(const Trial *trial, int threads, const Step *steps, int n) {
    Plan plan = trial->plan;
    plan.threads = threads;
    Run run = begin(trial, &plan, trial->problem->start);
    train(&run, steps, n);
    return run;
}

static void check_bits(const Trial *trial) {
    const Problem *problem = trial->problem;
    const Step *steps = problem->steps;
    const int half = problem->spec->flags & HEAVY ? 1 : PROBLEM_STEPS / 2;
    Run whole = train_from_start(trial, 2, steps, 2 * half);
    if (finish(&whole)) {
        const char *const names[] = {"a second run", "1 thread", "5 threads"};
        for (int i = 0; i < 3; i++) {
            Run run = train_from_start(trial, (int[]){2, 1, 5}[i], steps, 2 * half);
            expect_same(names[i], &run, &whole, 2 * half);
        }
        Run run = train_from_start(trial, 2, steps, half);
        take(&run, SPLIT_VALIDATE, problem->validation, &(StepResult){0}, 1);
        train(&run, steps + half, half);
        expect_same("two calls", &run, &whole, 2 * half);

        Run before = train_from_start(trial, 2, steps, half);
        finish(&before);
        Run after = begin(trial, &trial->plan, before.state);
        train(&after, steps + half, half);
        expect_same("reopened", &after, &whole, half);
        release(&before);
    }
    release(&whole);
}

/* The short step comes last, so that anything the bad row left behind in scratch shows. */
static void check_skip(const Trial *trial) {
    const Problem *problem = trial->problem;
    const Step good[] = {problem->steps[0], problem->steps[1]};
    const Step all[] = {good[0], problem->steps[2], good[1]};
    Synthetic source = problem->source[SPLIT_TRAIN];
    source.bad_row = step_row(&all[1], all[1].rows - 1, source.count);
    Run clean = train_from_start(trial, 2, good, 2);
    const bool ready = finish(&clean);
    for (int i = 0; i < 2 && ready; i++) {
        source.bad_value = i ? INFINITY : NAN;
        Run run = begin(trial, &trial->plan, problem->start);
        attach(&run, SPLIT_TRAIN, &source);
        train(&run, all, 3);
        if (isfinite(run.results[1].norm))
            verdict_fail(trial->verdict, "an input of %g gives a norm of %g", source.bad_value,
                         run.results[1].norm);
        expect_same(i ? "after an infinity" : "after a NaN", &run, &clean, 1);
    }
    release(&clean);
}

static void check_overflow(const Trial *trial) {
    const float huge = 0x1p74F;
    Plan plan = trial->plan;
    Synthetic source = trial->problem->source[SPLIT_TRAIN];
    source.plan = &plan;
    if (plan.objective.loss == LOSS_MSE)
        source.target_scale = huge;
    else
        plan.objective.weighted = true, source.weight_scale = 4 * huge;

    Run run = take_gradient(trial, plan, 1, &source);
    if (finish(&run)) {
        if (!(run.results[0].norm > 1e21 && isfinite(run.results[0].norm)))
            verdict_fail(trial->verdict, "the norm is %g, not past 1e21", run.results[0].norm);
        double *clipped = doubles_from(run.state[STATE_MEAN], plan.net.size);
        verdict_number(trial->verdict, "clipped norm", 0, reference_norm(clipped, plan.net.size), 1,
                       smooth_bound(&plan));
        free(clipped);
    }
    release(&run);
}

/* Steps on other rows, fewer and then more, must leave no trace once the state is written back. */
static void check_attach(const Trial *trial) {
    const Problem *problem = trial->problem;
    Run fresh = train_from_start(trial, 2, problem->steps, 1);
    if (finish(&fresh)) {
        Run run = begin(trial, &trial->plan, problem->start);
        Synthetic others[] = {problem->source[SPLIT_TRAIN], problem->source[SPLIT_TRAIN]};
        for (int i = 0; i < 2; i++) {
            others[i].key += 1 + i;
            others[i].count = i ? others[i].count + 100 : trial->plan.batch;
            attach(&run, SPLIT_TRAIN, &others[i]);
            write_state(&run, problem->start);
            train(&run, problem->steps, 1);
            if (run.results[i].norm == fresh.results[0].norm)
                verdict_fail(trial->verdict, "other rows give the same gradient");
        }
        attach(&run, SPLIT_TRAIN, &problem->source[SPLIT_TRAIN]);
        write_state(&run, problem->start);
        train(&run, problem->steps, 1);
        expect_same("attached again", &run, &fresh, 1);
    }
    release(&fresh);
}

const TrialCheck trial_checks[] = {
    {"gradient", check_gradient}, {"steps", check_steps},
    {"adamw", check_adamw},       {"validation", check_validation},
    {"rows", check_rows},         {"bits", check_bits},
    {"skip", check_skip},         {"overflow", check_overflow},
    {"attach", check_attach},     {0},
};
