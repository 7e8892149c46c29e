/* Steps on batches that the caller supplies. */
#include <string.h>

#include "api/engine.h"
#include "api/model.h"
#include "base/grow.h"
#include "model/walk.h"

struct mlpc_learner {
    Settings *settings;
    Model model; /* its parameters are only fresh right after they are read back */
    Backend *backend;
    int64_t step, skipped_in_a_row;
    const float *x; /* the caller's batch, during a step */
    const void *y;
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

static Status open_learner(mlpc_learner *learner, int inputs, int outputs) {
    enum { TYPICAL_STEPS = 1000 };
    Settings *settings = learner->settings;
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
    return engine_open(&learner->backend, settings, &learner->model, NULL, TYPICAL_STEPS);
}

mlpc_status mlpc_learner_open(mlpc_learner **learner, int inputs, int outputs,
                              const Settings *settings) {
    Status status = NEW(*learner, 1);
    if (!status) status = settings_copy(&(*learner)->settings, settings);
    if (!status) status = open_learner(*learner, inputs, outputs);
    if (status) {
        mlpc_learner_free(*learner);
        *learner = NULL;
    }
    return (mlpc_status)status;
}

void mlpc_learner_free(mlpc_learner *learner) {
    if (!learner) return;
    if (learner->backend) learner->backend->ops.close(learner->backend);
    model_free(&learner->model);
    mlpc_settings_free(learner->settings);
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
    const mlpc_learner *learner = source;
    const Net *net = &learner->model.net;
    const Layer *first = &net->layer[0], *last = &net->layer[net->layers - 1];
    copy_padded(x, learner->x, rows, n, first->in, first->in_pad);
    if (learner->model.encoding->task == TASK_REGRESS)
        copy_padded(y, learner->y, rows, n, last->out, last->out_pad);
    else
        for (int i = 0; i < n; i++) ((int32_t *)y)[i] = ((const int32_t *)learner->y)[rows[i]];
}

static Status check_batch(const mlpc_learner *learner, int rows) {
    const Encoding *encoding = learner->model.encoding;
    if (!learner->x || !learner->y) return fail(STATUS_USAGE, "mlpc_learner_step was given NULL");
    if (rows < 1 || rows > learner->settings->batch)
        return fail(STATUS_USAGE, "a step takes 1 to %d rows, as batch is set, not %d",
                    learner->settings->batch, rows);
    const int32_t *labels = learner->y;
    for (int i = 0; encoding->task == TASK_CLASSIFY && i < rows; i++)
        if (labels[i] < 0 || labels[i] >= encoding->outputs)
            return fail(STATUS_USAGE, "row %d has class %d, and the classes are 0 to %d", i,
                        labels[i], encoding->outputs - 1);
    return STATUS_OK;
}

static Status take_step(mlpc_learner *learner, int rows, float *loss) {
    TRY(check_batch(learner, rows));
    Backend *backend = learner->backend;
    TRY(backend->ops.attach(backend, SPLIT_TRAIN, &(Rows){rows, learner, fill_batch}));
    const Step step = engine_step(learner->settings, ++learner->step, rows);
    StepResult result;
    TRY(walk_steps(backend, SPLIT_TRAIN, &step, &result, 1));
    const bool skipped = !norm_is_finite(result.norm);
    if (loss) *loss = skipped ? NAN : result.loss;
    learner->skipped_in_a_row = skipped ? learner->skipped_in_a_row + 1 : 0;
    if (learner->skipped_in_a_row < MAX_SKIPS_IN_A_ROW) return STATUS_OK;
    return engine_too_many_skips(learner->step, learner->skipped_in_a_row);
}

mlpc_status mlpc_learner_step(mlpc_learner *learner, const float *x, const void *y, int rows,
                              float *loss) {
    learner->x = x;
    learner->y = y;
    return (mlpc_status)take_step(learner, rows, loss);
}

mlpc_status mlpc_learner_model(const mlpc_learner *learner, mlpc_model **model) {
    *model = NULL;
    const Status status = engine_read(learner->backend, learner->model.params, learner->step);
    return (mlpc_status)(status ? status : model_publish(model, &learner->model));
}
