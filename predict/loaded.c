#include "predict/loaded.h"

#include <string.h>

#include "base/fork.h"
#include "base/grow.h"
#include "data/encode/measure.h"
#include "model/net.h"

void loaded_free(LoadedModel *loaded) {
    if (!loaded) return;
    predictor_close(loaded->predictor);
    if (loaded->gpu && !fork_lost_cuda()) loaded->gpu->close(loaded->gpu);
    model_free(&loaded->model);
    scaling_free(&loaded->scaling);
    free(loaded);
}

static Status gather_scaling(LoadedModel *loaded) {
    const Encoding *encoding = loaded->model.encoding;
    for (int i = 0; i < encoding->features; i++)
        if (!only_scales(&encoding->feature[i].code)) return STATUS_OK;
    return scaling_gather(&loaded->scaling, encoding->feature, encoding->features);
}

Status loaded_open(LoadedModel **loaded, Model *model, int threads) {
    Status status = NEW(*loaded, 1);
    if (status) return status;
    LoadedModel *made = *loaded;
    made->model = *model;
    made->threads = threads;
    *model = (Model){0};
    status = gather_scaling(made);
    if (!status) status = predictor_open(&made->predictor, &made->model.net, made->model.params);
    if (status) {
        loaded_free(made);
        *loaded = NULL;
    }
    return status;
}

static Status copy_model(Model *copy, const Model *model) {
    copy->net = model->net;
    TRY(NEW(copy->params, model->net.size));
    memcpy(copy->params, model->params, model->net.size * sizeof(float));
    return encoding_copy(&copy->encoding, model->encoding);
}

Status loaded_copy(LoadedModel **loaded, const Model *model, int threads) {
    Model copy = {0};
    Status status = copy_model(&copy, model);
    if (!status) status = loaded_open(loaded, &copy, threads);
    model_free(&copy);
    return status;
}

/* A float's eight digits, and those that a target's offset takes up before them. */
static int output_digits(const Encoding *encoding) {
    double offset = 1;
    for (int i = 0; encoding->task == TASK_REGRESS && i < encoding->targets; i++) {
        const Code *code = &encoding->target[i].code;
        offset = fmax(offset, code->scale == 0 ? 1e7 : fabs(code->center * code->scale));
    }
    return (int)fmin(17, 8 + ceil(log10(offset)));
}

mlpc_shape loaded_shape(const LoadedModel *loaded) {
    const Encoding *encoding = loaded->model.encoding;
    return (mlpc_shape){.classify = encoding->task == TASK_CLASSIFY,
                        .inputs = encoding->features,
                        .outputs = encoding->outputs,
                        .digits = output_digits(encoding),
                        .parameters = net_param_count(&loaded->model.net),
                        .multilabel = encoding->task == TASK_MULTILABEL,
                        .targets = encoding->targets,
                        .quantiles = encoding->quantiles.count,
                        .central = central_output(encoding)};
}
