#include "predict/loaded.h"

#include "base/fork.h"
#include "base/grow.h"
#include "data/encode/measure.h"
#include "model/net.h"

void loaded_free(LoadedModel *loaded) {
    if (!loaded) return;
    for (int i = 0; loaded->predictors && i < loaded->ensemble.count; i++)
        predictor_close(loaded->predictors[i]);
    if (loaded->gpu && !fork_lost_cuda()) loaded->gpu->close(loaded->gpu);
    for (int i = 0; loaded->scalings && i < loaded->blend.groups; i++)
        scaling_free(&loaded->scalings[i]);
    blend_free(&loaded->blend);
    ensemble_free(&loaded->ensemble);
    free((void *)loaded->predictors);
    free(loaded->scalings);
    free(loaded);
}

static Status prepare(LoadedModel *loaded) {
    const Ensemble *ensemble = &loaded->ensemble;
    loaded->encoding = ensemble->members->encoding;
    TRY(blend_open(&loaded->blend, ensemble));
    TRY(NEW(loaded->scalings, loaded->blend.groups));
    for (int i = 0; i < loaded->blend.groups; i++) {
        const Encoding *encoding = loaded->blend.group[i].encoding;
        TRY(scaling_gather(&loaded->scalings[i], encoding->feature, encoding->features, NULL));
    }
    TRY(NEW(loaded->predictors, ensemble->count));
    for (int i = 0; i < ensemble->count; i++) {
        const Model *member = &ensemble->members[i];
        if ((size_t)member->net.layer->in_pad > loaded->most_in_pad)
            loaded->most_in_pad = (size_t)member->net.layer->in_pad;
        TRY(predictor_open(&loaded->predictors[i], &member->net, member->params));
    }
    return STATUS_OK;
}

Status loaded_open(LoadedModel **loaded, Ensemble *ensemble, int threads) {
    TRY(NEW(*loaded, 1));
    **loaded = (LoadedModel){*ensemble, .threads = threads};
    *ensemble = (Ensemble){0};
    const Status status = prepare(*loaded);
    if (status) {
        loaded_free(*loaded);
        *loaded = NULL;
    }
    return status;
}

Status loaded_copy_ensemble(LoadedModel **loaded, const Ensemble *ensemble, int threads) {
    Ensemble copy;
    Status status = ensemble_copy(&copy, ensemble);
    if (!status) status = loaded_open(loaded, &copy, threads);
    ensemble_free(&copy);
    return status;
}

Status loaded_copy(LoadedModel **loaded, const Model *model, int threads) {
    Model borrowed = *model;
    return loaded_copy_ensemble(loaded, &(Ensemble){.count = 1, .members = &borrowed}, threads);
}

Status loaded_use_gpu(LoadedModel *loaded, int gpu) {
    const Ensemble *ensemble = &loaded->ensemble;
    TrainedNet *nets = NULL;
    TRY(NEW(nets, ensemble->count));
    for (int i = 0; i < ensemble->count; i++)
        nets[i] = (TrainedNet){&ensemble->members[i].net, ensemble->members[i].params};
    const Status status = gpu_predictor_open(&loaded->gpu, nets, ensemble->count, gpu);
    free(nets);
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
    const Encoding *encoding = loaded->encoding;
    size_t parameters = 0;
    for (int i = 0; i < loaded->ensemble.count; i++)
        parameters += net_param_count(&loaded->ensemble.members[i].net);
    return (mlpc_shape){.classify = encoding->task == TASK_CLASSIFY,
                        .inputs = encoding->features,
                        .outputs = encoding->outputs,
                        .digits = output_digits(encoding),
                        .parameters = parameters,
                        .multilabel = encoding->task == TASK_MULTILABEL,
                        .targets = encoding->targets,
                        .quantiles = encoding->quantiles.count,
                        .central = central_output(encoding),
                        .members = loaded->ensemble.count};
}
