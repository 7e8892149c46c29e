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
    if (!kept) return encoding_identity(&model->encoding, inputs, outputs, &settings->columns);
    bool plain = kept->inputs == inputs && kept->outputs / outputs_per_target(kept) == outputs;
    for (int i = 0; i < kept->features; i++) plain &= is_identity(&kept->feature[i].code);
    for (int i = 0; kept->task == TASK_REGRESS && i < kept->targets; i++)
        plain &= is_identity(&kept->target[i].code);
    if (plain) return STATUS_OK;
    return fail(STATUS_USAGE,
                "a learner needs a model that takes %d inputs and gives %d outputs"
                " with no scaling, which %s is not",
                inputs, outputs, settings->init);
}

static Status open_backend(Learner *learner, bool weighted) {
    enum { TYPICAL_STEPS = 1000 };
    Settings *settings = learner->settings;
    Objective objective = encoding_objective(learner->model.encoding);
    objective.weighted = weighted;
    Plan plan;
    TRY(engine_plan(&plan, settings, &learner->model.net, objective, NULL));
    plan.threads = threads_wanted(settings);
    Text notes = {0};
    const Status status =
        engine_start(&learner->backend, settings, &plan, workload_of(&plan, TYPICAL_STEPS), &notes);
    Backend *backend = learner->backend;
    if (!status) engine_describe(backend, backend->device, settings, &notes);
    TRY(settings_say(settings, &notes, status));
    return backend->ops.write(backend, 0, STATE_PARAMS, learner->model.params);
}

static Status open_learner(Learner *learner, int inputs, int outputs, bool weighted) {
    Settings *settings = learner->settings;
    if (inputs < 1 || inputs > MAX_WIDTH || outputs < 1 || outputs > MAX_WIDTH)
        return fail(STATUS_USAGE, "a learner has 1 to %d inputs and outputs, not %d and %d",
                    MAX_WIDTH, inputs, outputs);
    if (settings->out || settings->resume || settings->columns.class_weights || settings->ranks)
        return fail(STATUS_USAGE,
                    "out, resume, class-weights and ranks are for runs, not learners");
    if (settings->columns.weight)
        return fail(STATUS_USAGE,
                    "a learner has no columns: drop weight, and call mlpc_learner_open_weighted");
    if (settings->members > 1 || settings->folds || settings->sweep || settings->ensemble)
        return fail(STATUS_USAGE, "members, folds, sweep and ensemble are for runs, not learners");
    TRY(settings_default(settings, "schedule", "constant"));
    if (settings->optim.schedule != SCHEDULE_CONSTANT && !settings->optim.steps)
        return fail(STATUS_USAGE, "a falling schedule needs steps to be set");
    TRY(settings_fill(settings));
    Model *model = &learner->model;
    TRY(start_model(model, settings, inputs, outputs));
    TRY(engine_layout(&model->net, model->params ? &model->net : NULL, model->encoding, settings,
                      &defaults));
    TRY(engine_draw_weights(&model->params, &model->net, settings->seed));
    TRY(engine_defaults(settings, &defaults, model->encoding->task));
    settings->scale = false; /* batches are taken as they come */
    return open_backend(learner, weighted);
}

Status learner_open(Learner **learner, int inputs, int outputs, bool weighted,
                    const Settings *settings) {
    Status status = NEW(*learner, 1);
    if (!status) status = settings_copy(&(*learner)->settings, settings);
    if (!status) status = open_learner(*learner, inputs, outputs, weighted);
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

static void fill_record(float *record, const CallerRows *batch, const Objective *objective,
                        size_t row) {
    int word = 0;
    if (target_is_label(objective))
        memcpy(&record[word++], (const int32_t *)batch->y + row, sizeof *record);
    if (!word && batch->targets == objective->outputs) { /* the same as below, but quicker */
        word = batch->targets;
        memcpy(record, (const float *)batch->y + row * word, word * sizeof *record);
    }
    for (; word < target_stride(objective); word++)
        record[word] = caller_target(batch, objective, row, word);
}

static void fill_batch(const void *source, const int32_t *rows, int n, float *x, void *y) {
    const Learner *learner = source;
    const Objective objective = learner->backend->plan.objective;
    const size_t in = (size_t)learner->model.net.layer->in,
                 in_pad = (size_t)learner->model.net.layer->in_pad;
    for (int i = 0; x && i < n; i++, x += in_pad) {
        memcpy(x, learner->batch.x + rows[i] * in, in * sizeof *x);
        memset(x + in, 0, (in_pad - in) * sizeof *x);
    }
    for (size_t i = 0; y && i < (size_t)n; i++)
        fill_record((float *)y + i * target_stride(&objective), &learner->batch, &objective,
                    (size_t)rows[i]);
}

static Status check_row(const Objective *objective, const CallerRows *batch, int row) {
    if (batch->weights &&
        target_word_is_wrong(objective, target_weight_at(objective), batch->weights[row]))
        return fail(STATUS_USAGE, "row %d has the negative weight %g", row, batch->weights[row]);
    if (target_is_label(objective)) {
        const int32_t label = ((const int32_t *)batch->y)[row];
        if (label >= 0 && label < objective->outputs) return STATUS_OK;
        return fail(STATUS_USAGE, "row %d has class %d, and the classes are 0 to %d", row, label,
                    objective->outputs - 1);
    }
    const float *targets = (const float *)batch->y + (size_t)row * batch->targets;
    for (int i = 0; loss_link(objective->loss) != LINK_IDENTITY && i < batch->targets; i++)
        if (loss_refuses(objective->loss, targets[i]))
            return fail(STATUS_USAGE, "row %d has the target %g, which the %s loss cannot take",
                        row, targets[i], loss_name(objective->loss));
    return STATUS_OK;
}

static Status check_batch(const Learner *learner, const CallerRows *batch, int rows) {
    const Objective *objective = &learner->backend->plan.objective;
    if (rows < 1 || rows > learner->settings->batch)
        return fail(STATUS_USAGE, "a step takes 1 to %d rows, as batch is set, not %d",
                    learner->settings->batch, rows);
    if (batch->on_device && !learner->backend->ops.set_rows)
        return fail(STATUS_USAGE, "this learner runs on the CPU: set device to cuda");
    if (objective->weighted != (batch->weights != NULL))
        return fail(STATUS_USAGE,
                    "a learner takes weights if and only if mlpc_learner_open_weighted made it");
    for (int i = 0; !batch->on_device && i < rows; i++) TRY(check_row(objective, batch, i));
    return STATUS_OK;
}

static int skipped_in_a_row(const QueuedOutcome *outcome) {
    return norm_is_finite(outcome->last.norm) ? 0 : outcome->skipped_before + 1;
}

Status learner_start_step(Learner *learner, CallerRows batch, int rows) {
    batch.targets = learner->model.encoding->targets;
    TRY(check_batch(learner, &batch, rows));
    TRY(engine_check(learner->backend));
    Backend *backend = learner->backend;
    learner->batch = batch;
    TRY(backend->ops.set_rows ? backend->ops.set_rows(backend, &batch)
                              : backend->ops.attach(backend, SPLIT_TRAIN,
                                                    &(Rows){rows, learner, .fill = fill_batch}));
    const uint32_t key = random_key((uint64_t)learner->settings->seed, STREAM_DROPOUT);
    learner->step++;
    const Step step = {.rows = rows,
                       .dropout_key = random_bits(key, (uint32_t)learner->step),
                       .coefs = optim_coefs(&learner->settings->optim, learner->step)};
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
                    "queued rows had classes, targets or weights out of range (%d in all): their"
                    " steps were skipped",
                    outcome->bad_labels);
    if (queued && skipped >= MAX_SKIPS_IN_A_ROW)
        return engine_too_many_skips(learner->step, skipped);
    return STATUS_OK;
}

Status learner_model(Learner *learner, LoadedModel **model) {
    TRY(learner_finish_steps(learner, NULL));
    TRY(engine_read_state(learner->backend, 0, STATE_PARAMS, learner->model.params, learner->step));
    return loaded_copy(model, &learner->model, threads_wanted(settings_or_none(NULL)));
}
