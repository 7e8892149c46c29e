/* Models, and prediction with them. */
#include "api/api.h"
#include "model/file/export_files.h"
#include "predict/arrays.h"
#include "predict/copies.h"
#include "predict/importance.h"
#include "predict/scorecard.h"
#include "train/engine.h"
#include "train/find.h"

mlpc_status mlpc_model_load(mlpc_model **model, const char *path, const Settings *settings) {
    REQUIRE_EMPTIED(model);
    REQUIRE(path);
    return (mlpc_status)model_find_loaded(model, path, settings_or_none(settings));
}

mlpc_status mlpc_model_save(const mlpc_model *model, const char *path, bool overwrite) {
    REQUIRE(model);
    REQUIRE(path);
    return (mlpc_status)ensemble_save(&model->ensemble, path, overwrite);
}

mlpc_status mlpc_model_export(const mlpc_model *model, const char *path, bool overwrite) {
    REQUIRE(model);
    REQUIRE(path);
    return (mlpc_status)export_files(&model->ensemble, &model->blend, path, overwrite);
}

void mlpc_model_free(mlpc_model *model) { loaded_free(model); }

mlpc_shape mlpc_model_shape(const mlpc_model *model) {
    return model ? loaded_shape(model) : (mlpc_shape){0};
}

mlpc_status mlpc_model_describe(const mlpc_model *model, mlpc_log log, void *context) {
    REQUIRE(model);
    REQUIRE(log);
    Text text = {0};
    blend_describe(&model->blend, &model->ensemble, &text);
    const Status status = text.failed ? fail(STATUS_MEMORY, "out of memory for text") : STATUS_OK;
    return (mlpc_status)settings_say(&(Settings){.log = log, .log_context = context}, &text,
                                     status);
}

const char *mlpc_input_name(const mlpc_model *model, int input) {
    if (!model) return NULL;
    const Encoding *encoding = model->encoding;
    return input >= 0 && input < encoding->features ? encoding->feature[input].name : NULL;
}

const char *mlpc_output_name(const mlpc_model *model, int output) {
    if (!model) return NULL;
    const Encoding *encoding = model->encoding;
    return output >= 0 && output < encoding->outputs ? encoding_output_name(encoding, output)
                                                     : NULL;
}

const char *mlpc_target_name(const mlpc_model *model, int target) {
    if (!model) return NULL;
    const Encoding *encoding = model->encoding;
    return target >= 0 && target < encoding->targets ? encoding->target[target].name : NULL;
}

const char *mlpc_label_name(const mlpc_model *model, int target, bool present) {
    if (!mlpc_target_name(model, target)) return NULL;
    const Encoding *encoding = model->encoding;
    return encoding->task == TASK_MULTILABEL ? encoding_label_name(encoding, target, present)
                                             : NULL;
}

int mlpc_category(const mlpc_model *model, int input, const char *name) {
    if (!name || !mlpc_input_name(model, input)) return -1;
    const Column *column = &model->blend.columns[input];
    return code_find((const char *const *)column->categories, column->code.categories, name);
}

/* A negative count reaches us as a huge one, which no array could hold. */
static mlpc_status predict_rows(const ArrayCall *call, size_t rows) {
    const Encoding *encoding = call->model->encoding;
    if (rows > PTRDIFF_MAX / sizeof(double) / (size_t)(encoding->features + encoding->outputs))
        return fail(MLPC_USAGE, "cannot predict %td rows", (ptrdiff_t)rows);
    return (mlpc_status)predict_arrays(call, rows);
}

mlpc_status mlpc_predict(const mlpc_model *model, float *y, const float *x, size_t rows) {
    REQUIRE(model);
    if (!rows) return MLPC_OK;
    REQUIRE(y);
    REQUIRE(x);
    return predict_rows(&(ArrayCall){model, x, y, false, NULL}, rows);
}

mlpc_status mlpc_predict_double(const mlpc_model *model, double *y, const double *x, size_t rows) {
    REQUIRE(model);
    if (!rows) return MLPC_OK;
    REQUIRE(y);
    REQUIRE(x);
    return predict_rows(&(ArrayCall){model, x, y, true, NULL}, rows);
}

mlpc_status mlpc_input_gradient(const mlpc_model *model, float *dx, const float *x, const float *dy,
                                size_t rows) {
    REQUIRE(model);
    if (!rows) return MLPC_OK;
    REQUIRE(dx);
    REQUIRE(x);
    REQUIRE(dy);
    return predict_rows(&(ArrayCall){model, x, dx, false, dy}, rows);
}

static Status predict_or_score(const mlpc_model *model, const mlpc_data *data,
                               const Settings *settings, mlpc_score *score, Receiver receiver) {
    const Source source = {.path = settings->data,
                           .labels = settings->labels,
                           .dialect = settings->dialect,
                           .threads = threads_wanted(settings)};
    Text notes = {0};
    Text *wanted = settings->log ? &notes : NULL; /* they take a pass over the rows */
    const Status status = score_data(model, DATASET(data), &source, score, receiver, wanted);
    return settings_say(settings, &notes, status);
}

mlpc_status mlpc_predict_data(const mlpc_model *model, const mlpc_data *data,
                              const Settings *settings, mlpc_sink sink, void *context) {
    REQUIRE(model);
    return (mlpc_status)predict_or_score(model, data, settings_or_none(settings), NULL,
                                         (Receiver){NULL, sink, context});
}

mlpc_status mlpc_predict_with(const mlpc_model *model, const mlpc_data *data,
                              const Settings *settings, mlpc_copying_sink sink, void *context) {
    REQUIRE(model);
    REQUIRE(sink);
    settings = settings_or_none(settings);
    Copier *copier = NULL;
    Status status = copier_open(&copier, settings->with, model->encoding->outputs, sink, context);
    if (!status) status = predict_or_score(model, data, settings, NULL, copier_receiver(copier));
    copier_free(copier);
    return (mlpc_status)status;
}

mlpc_status mlpc_evaluate(const mlpc_model *model, const mlpc_data *data, const Settings *settings,
                          mlpc_score *score) {
    REQUIRE(model);
    REQUIRE(score);
    return mlpc_evaluate_fully(model, data, settings, score, NULL, NULL);
}

typedef struct {
    Scorecard *card;
    Shuffler *shuffler;
} Evaluation;

static Status sample_piece(const Examples *piece, void *evaluation) {
    return shuffler_add(((Evaluation *)evaluation)->shuffler, piece);
}

static mlpc_status add_to_card(const mlpc_predictions *batch, void *evaluation) {
    return (mlpc_status)scorecard_add(((Evaluation *)evaluation)->card, batch);
}

mlpc_status mlpc_evaluate_fully(const mlpc_model *model, const mlpc_data *data,
                                const Settings *settings, mlpc_score *score, mlpc_scorecard *card,
                                mlpc_importance *importance) {
    REQUIRE(model);
    REQUIRE(score);
    if (card && scorecard_model(card) != model)
        return fail(MLPC_USAGE, "this scorecard was made for another model");
    settings = settings_or_none(settings);
    Evaluation evaluation = {card, NULL};
    const Receiver receiver = {importance ? sample_piece : NULL, card ? add_to_card : NULL,
                               &evaluation};
    Status status = importance ? shuffler_open(&evaluation.shuffler, model) : STATUS_OK;
    if (!status) status = predict_or_score(model, data, settings, score, receiver);
    if (!status && importance)
        status = shuffler_rank(evaluation.shuffler, threads_wanted(settings), importance);
    shuffler_free(evaluation.shuffler);
    return (mlpc_status)status;
}
