#include "train/run.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/floats.h"
#include "base/grow.h"
#include "base/threads.h"
#include "predict/score.h"

/* JSON has no NaN or infinity. */
static json_t *finite_or_null(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

/* The position holds FLT_MAX for a loss that was not finite. */
static double val_loss(const Position *at) {
    return at->val_loss < FLT_MAX ? at->val_loss : INFINITY;
}

/* Takes `line`. */
static Status log_line(Run *run, json_t *line) {
    FILE *metrics = run->folder.metrics;
    const int failed = json_dumpf(line, metrics, JSON_REAL_PRECISION(9));
    json_decref(line);
    if (failed || fputc('\n', metrics) == EOF) return file_fail("write", run->folder.metrics_path);
    return STATUS_OK;
}

Status run_log_step(Run *run, const StepResult *result) {
    if (!run->folder.metrics) return STATUS_OK;
    const json_int_t step = run->state.at.step;
    return log_line(run, json_pack("{s:I, s:o, s:o, s:f}", "step", step, "loss",
                                   finite_or_null(result->loss), "grad_norm",
                                   finite_or_null(result->norm), "lr",
                                   optim_rate(&run->settings->optim, step)));
}

Status run_log_validation(Run *run) {
    if (!run->folder.metrics) return STATUS_OK;
    const Position *at = &run->state.at;
    const Encoding *encoding = run->state.model.encoding;
    const bool classify = encoding->task == TASK_CLASSIFY;
    /* The loss mixes the targets' scales, so only a lone target's own units can be recovered. */
    json_t *score = classify ? json_real(at->val_accuracy)
                    : encoding->targets == 1 && encoding->loss == LOSS_MSE
                        ? finite_or_null(sqrt(val_loss(at)) / encoding->target->code.scale)
                        : NULL;
    const json_int_t step = at->step, epoch = (step - 1) / at->steps_per_epoch + 1;
    return log_line(run, json_pack("{s:I, s:I, s:o, s:o*}", "step", step, "epoch", epoch,
                                   "val_loss", finite_or_null(val_loss(at)),
                                   classify ? "val_accuracy" : "val_rmse", score));
}

static Status read_moment(Run *run, State state, float **values) {
    const size_t size = run->state.model.net.size;
    if (!*values) TRY(NEW(*values, size));
    TRY(run->backend->ops.read(run->backend, 0, state, *values));
    if (all_finite(*values, size)) return STATUS_OK;
    return fail(STATUS_DIVERGED,
                "Diverged at step %lld: the optimizer's state is not finite; set"
                " --clip or lower --lr",
                (long long)run->state.at.step);
}

Status run_save_checkpoint(Run *run) {
    enum { TRAINING_PER_SAVING = 50 };
    Checkpoint *state = &run->state;
    if (!run->folder.path) return STATUS_OK;
    const double start = clock_now();
    if (state->at.step > 0) {
        TRY(engine_read(run->backend, state->model.params, state->at.step));
        TRY(read_moment(run, STATE_MEAN, &state->mean));
        if (run->settings->optim.optimizer == OPTIMIZER_ADAMW)
            TRY(read_moment(run, STATE_SQUARE, &state->square));
        TRY(folder_flush(&run->folder, &state->at.metrics_bytes));
    }
    TRY(checkpoint_save(state, run->folder.checkpoint));
    const double end = clock_now();
    run->saved_step = state->at.step;
    run->next_save = end + fmax(SECONDS_BETWEEN_SAVES, TRAINING_PER_SAVING * (end - start));
    return STATUS_OK;
}

/* Borrows from the run. The latest weights are read even when others are kept, to check them. */
static Status kept_model(const Run *run, Model *model) {
    *model = run->state.model;
    if (run->failure == STATUS_DEVICE)
        return fail(STATUS_DEVICE, "this run's weights went with the device or rank that failed");
    if (run->failure == STATUS_DIVERGED)
        return fail(STATUS_DIVERGED, "this run diverged, and has no model");
    if (run->backend) TRY(engine_read(run->backend, model->params, run->state.at.step));
    if (run->state.best) model->params = run->state.best;
    return STATUS_OK;
}

Status run_save_model(Run *run) {
    Model model;
    TRY(kept_model(run, &model));
    TRY(folder_flush(&run->folder, NULL));
    if (!run->folder.path) return STATUS_OK;
    TRY(model_save(&model, run->folder.model, true));
    return folder_publish(&run->folder);
}

Status run_model(const Run *run, LoadedModel **model) {
    Model kept;
    TRY(kept_model(run, &kept));
    return loaded_copy(model, &kept, threads_wanted(settings_or_none(NULL)));
}

mlpc_progress run_progress(const Run *run) {
    const Position *at = &run->state.at;
    const bool classify = run->state.model.encoding->task == TASK_CLASSIFY;
    return (mlpc_progress){
        .step = at->step,
        .steps = at->steps,
        .steps_per_epoch = at->steps_per_epoch,
        .train_rows = run->rows[SPLIT_TRAIN],
        .val_rows = run->rows[SPLIT_VALIDATE],
        .skipped = at->skipped,
        .loss = at->epoch_rows ? at->epoch_loss / (double)at->epoch_rows : NAN,
        .validated_step = at->validated_step,
        .val_loss = at->validated_step ? val_loss(at) : NAN,
        .val_accuracy = at->validated_step && classify ? at->val_accuracy : NAN,
        .kept_step = run->state.best ? at->best_step : at->step,
        .finished = at->finished,
        .rows = run->rows_trained,
        .seconds = run->seconds,
        .device = run->backend ? run->backend->device : "",
        .precision = settings_get(run->settings, "precision"),
        .path = run->backend ? run->backend->path : "",
        .declined = run->backend ? run->backend->declined : "",
    };
}

static Status summarise(const Run *run, const LoadedModel *model, mlpc_summary *summary,
                        mlpc_sink sink, void *context) {
    /* This runs on the CPU, and must not take long beside a GPU's whole run. */
    const double most_products = 1e10, least_rows = 1000, most_training_rows = 20000;
    if (!run->training.train) return fail(STATUS_USAGE, "a run that had finished loads no data");
    const Encoding *ours = run->state.model.encoding, *theirs = model->encoding;
    if (ours->inputs != theirs->inputs || ours->outputs != theirs->outputs ||
        ours->task != theirs->task || ours->targets != theirs->targets)
        return fail(STATUS_USAGE, "this model does not come from this run");
    summary->held_out = run->training.validate != NULL;
    const double rows = summary->held_out ? run->rows[SPLIT_VALIDATE]
                                          : fmin(run->rows[SPLIT_TRAIN], most_training_rows);
    const double affordable =
        fmax(least_rows, most_products / (double)loaded_shape(model).parameters);
    TRY(training_baseline(&run->training, &summary->baseline));
    return score_examples(model, summary->held_out ? run->training.validate : run->training.train,
                          (int32_t)fmin(rows, affordable), &summary->score, sink, context);
}

Status run_score(const Run *run, const LoadedModel *model, mlpc_summary *summary, mlpc_sink sink,
                 void *context) {
    const int threads = threads_swap(threads_wanted(run->settings));
    const Status status = summarise(run, model, summary, sink, context);
    threads_swap(threads);
    return status;
}
