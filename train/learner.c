#include "train/learner.h"

#include <string.h>

#include "base/grow.h"
#include "model/net.h"
#include "model/walk.h"
#include "train/engine.h"
#include "train/find.h"

struct mlpc_learner {
    Settings *settings;
    Model model; /* its parameters are only fresh right after they are read back */
    Backend *backend;
    int64_t step;
    CallerRows batch; /* the caller's, during a step */
    QueuedOutcome outcome;
    bool queued; /* whether steps have been taken since the last wait */
};

/* PyTorch's, since there is no data to choose from. */
static const Defaults defaults = {.hidden = {128, 128},
                                  .depth = 2,
                                  .batch = 256,
                                  .lr = 1e-3,
                                  .beta1 = 0.9,
                                  .beta2 = 0.999,
                                  .weight_decay = 0.01,
                                  .clip = 1};

static bool is_identity(const Code *code) {
    return only_scales(code) && code->center == 0 && code->scale == 1;
}

static Status start_model(Model *model, const Settings *settings, int inputs, int outputs) {
    if (settings->init) TRY(model_find(model, settings->init, settings));
    const Encoding *kept = model->encoding;
    if (!kept)
        return encoding_identity(&model->encoding, inputs, outputs,
                                 settings->columns.task ? settings->columns.task : TASK_REGRESS);
    bool plain = kept->inputs == inputs && kept->outputs == outputs;
    for (int i = 0; i < kept->features; i++) plain &= is_identity(&kept->feature[i].code);
    for (int i = 0; kept->task == TASK_REGRESS && i < kept->targets; i++)
        plain &= is_identity(&kept->target[i].code);
    if (plain) return STATUS_OK;
    return fail(STATUS_USAGE,
                "a learner needs a model that takes %d inputs and gives %d outputs"
                " with no scaling, which %s is not",
                inputs, outputs, settings->init);
}

static Status open_learner(Learner *learner, int inputs, int outputs) {
    enum { TYPICAL_STEPS = 1000 };
    Settings *settings = learner->settings;
    if (inputs < 1 || inputs > MAX_WIDTH || outputs < 1 || outputs > MAX_WIDTH)
        return fail(STATUS_USAGE, "a learner has 1 to %d inputs and outputs, not %d and %d",
                    MAX_WIDTH, inputs, outputs);
    if (settings->out || settings->resume || settings->class_weights || settings->ranks)
        return fail(STATUS_USAGE,
                    "out, resume, class-weights and ranks are for runs, not learners");
    TRY(settings_default(settings, "schedule", "constant"));
    if (settings->optim.schedule != SCHEDULE_CONSTANT && !settings->optim.steps)
        return fail(STATUS_USAGE, "a falling schedule needs steps to be set");
    TRY(settings_fill(settings));
    TRY(start_model(&learner->model, settings, inputs, outputs));
    TRY(engine_net(&learner->model, settings, &defaults));
    TRY(engine_defaults(settings, &defaults, learner->model.encoding->task));
    return engine_open(&learner->backend, settings, &learner->model, false, TYPICAL_STEPS);
}

Status learner_open(Learner **learner, int inputs, int outputs, const Settings *settings) {
    Status status = NEW(*learner, 1);
    if (!status) status = settings_copy(&(*learner)->settings, settings);
    if (!status) status = open_learner(*learner, inputs, outputs);
    if (status) {
        learner_free(*learner);
        *learner = NULL;
    }
    return status;
}

void learner_free(Learner *learner) {
    if (!learner) return;
    engine_close(learner->backend);
    model_free(&learner->model);
    settings_free(learner->settings);
    free(learner);
}

static void copy_padded(float *to, const float *from, const int32_t *rows, int n, size_t width,
                        size_t padded) {
    for (int i = 0; i < n; i++, to += padded) {
        memcpy(to, from + rows[i] * width, width * sizeof *to);
        memset(to + width, 0, (padded - width) * sizeof *to);
    }
}

static void fill_batch(const void *source, const int32_t *rows, int n, float *x, void *y) {
    const Learner *learner = source;
    const Net *net = &learner->model.net;
    const Layer *first = &net->layer[0], *last = &net->layer[net->layers - 1];
    copy_padded(x, learner->batch.x, rows, n, first->in, first->in_pad);
    if (learner->model.encoding->task == TASK_REGRESS)
        copy_padded(y, learner->batch.y, rows, n, last->out, last->out_pad);
    else
        for (int i = 0; i < n; i++)
            ((int32_t *)y)[i] = ((const int32_t *)learner->batch.y)[rows[i]];
}

static Status check_batch(const Learner *learner, const CallerRows *batch, int rows) {
    const Encoding *encoding = learner->model.encoding;
    if (rows < 1 || rows > learner->settings->batch)
        return fail(STATUS_USAGE, "a step takes 1 to %d rows, as batch is set, not %d",
                    learner->settings->batch, rows);
    if (batch->on_device && !learner->backend->ops.set_rows)
        return fail(STATUS_USAGE, "this learner runs on the CPU: set device to cuda");
    const int32_t *labels = batch->y;
    for (int i = 0; !batch->on_device && encoding->task == TASK_CLASSIFY && i < rows; i++)
        if (labels[i] < 0 || labels[i] >= encoding->outputs)
            return fail(STATUS_USAGE, "row %d has class %d, and the classes are 0 to %d", i,
                        labels[i], encoding->outputs - 1);
    return STATUS_OK;
}

static int skipped_in_a_row(const QueuedOutcome *outcome) {
    return norm_is_finite(outcome->last.norm) ? 0 : outcome->skipped_before + 1;
}

Status learner_start_step(Learner *learner, CallerRows batch, int rows) {
    TRY(check_batch(learner, &batch, rows));
    TRY(engine_check(learner->backend));
    Backend *backend = learner->backend;
    const Objective *objective = &backend->plan.objective;
    batch.targets = target_weight_at(objective);
    learner->batch = batch;
    TRY(backend->ops.set_rows ? backend->ops.set_rows(backend, &batch)
                              : backend->ops.attach(backend, SPLIT_TRAIN,
                                                    &(Rows){rows, learner, .fill = fill_batch}));
    const Step step = engine_step(learner->settings, ++learner->step, rows);
    learner->queued = true;
    learner->outcome.skipped_before = skipped_in_a_row(&learner->outcome);
    return walk_steps(backend, SPLIT_TRAIN, &step, &learner->outcome.last, 1);
}

Status learner_finish_steps(Learner *learner, float *loss) {
    TRY(engine_check(learner->backend));
    Backend *backend = learner->backend;
    QueuedOutcome *outcome = &learner->outcome;
    const bool queued = learner->queued;
    learner->queued = false;
    if (queued && backend->ops.synchronize) TRY(backend->ops.synchronize(backend, outcome));
    const int skipped = skipped_in_a_row(outcome);
    if (loss) *loss = skipped || !learner->step ? NAN : outcome->last.loss;
    if (queued && outcome->bad_labels)
        return fail(STATUS_USAGE,
                    "the classes are 0 to %d, and queued rows had others (%d in all): their steps"
                    " were skipped",
                    learner->model.encoding->outputs - 1, outcome->bad_labels);
    if (queued && skipped >= MAX_SKIPS_IN_A_ROW)
        return engine_too_many_skips(learner->step, skipped);
    return STATUS_OK;
}

Status learner_model(Learner *learner, LoadedModel **model) {
    TRY(learner_finish_steps(learner, NULL));
    TRY(engine_read(learner->backend, learner->model.params, learner->step));
    return loaded_copy(model, &learner->model, threads_wanted(settings_or_none(NULL)));
}
