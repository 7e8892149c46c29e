/* mlpc eval, export and info. */
#include <math.h>
#include <stdlib.h>

#include "cli/cli.h"

static void print_measure(const char *name, double value, bool json) {
    if (!json)
        printf("%-8s %.6g\n", name, value);
    else if (isfinite(value))
        printf(", \"%s\": %.9g", name, value);
    else
        printf(", \"%s\": null", name);
}

static void print_score(const mlpc_score *score, mlpc_shape shape, bool json) {
    printf(json ? "{\"rows\": %lld" : "rows     %lld\n", (long long)score->rows);
    print_measure("loss", score->loss, json);
    if (shape.classify || shape.multilabel) {
        print_measure("accuracy", score->accuracy, json);
    } else {
        print_measure("rmse", score->rmse, json);
        print_measure("r2", score->r2, json);
        print_measure("mae", score->mae, json);
    }
    if (shape.quantiles) print_measure("pinball", score->pinball, json);
    if (shape.quantiles > 1) print_measure("coverage", score->coverage, json);
    if (json) puts("}");
}

int command_eval(const Call *call) {
    mlpc_model *model = NULL;
    mlpc_score score;
    mlpc_status status = mlpc_set(call->settings, "data", call->operands[1]);
    if (!status) status = mlpc_model_load(&model, call->operands[0], call->settings);
    if (!status) status = mlpc_evaluate(model, NULL, call->settings, &score);
    if (!status) print_score(&score, mlpc_model_shape(model), mlpc_get(call->settings, "json"));
    mlpc_model_free(model);
    return exit_code(status);
}

int command_export(const Call *call) {
    const char *path = mlpc_get(call->settings, "c");
    if (!path) return complain(EXIT_USAGE, "export needs --c FILE.c");
    mlpc_model *model = NULL;
    mlpc_status status = mlpc_model_load(&model, call->operands[0], call->settings);
    if (!status) status = mlpc_model_export(model, path, mlpc_get(call->settings, "overwrite"));
    mlpc_model_free(model);
    return exit_code(status);
}

int command_info(const Call *call) {
    mlpc_model *model = NULL;
    mlpc_status status = mlpc_model_load(&model, call->operands[0], call->settings);
    if (!status) status = mlpc_model_describe(model, log_to, stdout);
    mlpc_model_free(model);
    return exit_code(status);
}
