/* mlpc export and info. */
#include "cli/cli.h"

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
