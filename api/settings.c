#include "train/settings/settings.h"

#include "api/api.h"
#include "train/settings/options.h"

mlpc_status mlpc_settings_new(Settings **settings) {
    REQUIRE(settings);
    return (mlpc_status)settings_copy(settings, NULL);
}

void mlpc_settings_free(Settings *settings) { settings_free(settings); }

mlpc_status mlpc_set(Settings *settings, const char *name, const char *value) {
    REQUIRE(settings);
    REQUIRE(name);
    REQUIRE(value);
    return (mlpc_status)settings_set(settings, name, value);
}

const char *mlpc_get(const Settings *settings, const char *name) {
    return settings && name ? settings_get(settings, name) : NULL;
}

void mlpc_set_log(Settings *settings, mlpc_log log, void *context) {
    if (!settings) return;
    settings->log = log;
    settings->log_context = context;
}

void mlpc_set_ranks(Settings *settings, Ranks *ranks) {
    if (settings) settings->ranks = ranks;
}

const mlpc_option *mlpc_option_at(int index) { return option_at(index); }
