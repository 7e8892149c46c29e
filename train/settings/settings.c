#include "train/settings/settings.h"

#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/grow.h"
#include "base/printable.h"
#include "train/settings/options.h"

#define no_memory() fail(STATUS_MEMORY, "out of memory for the settings")

const char *settings_get(const Settings *settings, const char *name) {
    return json_string_value(json_object_get(settings->text, name));
}

bool settings_has(const Settings *settings, const char *name) {
    return settings_get(settings, name) != NULL;
}

bool settings_forbid_split(const Settings *settings) {
    return settings_has(settings, "val-split") && settings->columns.val_split == 0;
}

const Settings *settings_or_none(const Settings *settings) {
    static const Settings none;
    return settings ? settings : &none;
}

Status settings_set(Settings *settings, const char *name, const char *value) {
    const Option *option = NULL;
    TRY(option_find(&option, name));
    const char *earlier = option->kind == KIND_LIST ? settings_get(settings, name) : NULL;
    json_t *text = earlier ? json_sprintf("%s" LIST_SEPARATOR "%s", earlier, value)
                           : json_string_nocheck(value); /* a path need not be UTF-8 */
    if (!text) return no_memory();
    Settings changed = *settings;
    Status status = option_parse(option, &changed, json_string_value(text));
    if (!status && json_object_set(settings->text, name, text) != 0) status = no_memory();
    if (!status) *settings = changed;
    json_decref(text);
    return status;
}

Status settings_default(Settings *settings, const char *name, const char *value) {
    return !value || settings_has(settings, name) ? STATUS_OK : settings_set(settings, name, value);
}

Status settings_default_number(Settings *settings, const char *name, double value) {
    return settings_default(settings, name, number_text(value).chars);
}

Status settings_fill(Settings *settings) {
    for (const Option *option = options; option->about.name; option++) {
        if (settings->plain) TRY(settings_default(settings, option->about.name, option->plain));
        TRY(settings_default(settings, option->about.name, option->preset));
    }
    return STATUS_OK;
}

int64_t settings_steps(const Settings *settings, int64_t steps_per_epoch) {
    const int64_t steps = settings->optim.steps ? settings->optim.steps : INT64_MAX;
    return settings->epochs ? min_int64(steps, settings->epochs * steps_per_epoch) : steps;
}

static Status copy_into(Settings *copy, const Settings *from) {
    if (!(copy->text = json_object())) return no_memory();
    copy->log = from->log;
    copy->log_context = from->log_context;
    copy->ranks = from->ranks;
    for (const Option *option = options; option->about.name; option++)
        TRY(settings_default(copy, option->about.name, settings_get(from, option->about.name)));
    return STATUS_OK;
}

Status settings_copy(Settings **copy, const Settings *from) {
    TRY(NEW(*copy, 1));
    const Status status = copy_into(*copy, settings_or_none(from));
    if (status) {
        settings_free(*copy);
        *copy = NULL;
    }
    return status;
}

void settings_free(Settings *settings) {
    if (settings) json_decref(settings->text);
    free(settings);
}

Status settings_say(const Settings *settings, Text *notes, Status status) {
    if (settings->log && notes->length && ranks_own(settings->ranks) == 0) {
        char *lines = printable_copy(notes->chars);
        if (lines) settings->log(lines, settings->log_context);
        if (!lines && !status) status = out_of_memory(notes->length, 1);
        free(lines);
    }
    text_free(notes);
    return status;
}

/* Links are not followed, so that /dev/stdin keeps its name. */
static json_t *stored_text(const Option *option, const char *value, const char *folder) {
    const bool relative = option->kind == KIND_PATH && *value != '/' && strcmp(value, "-") != 0;
    return relative ? json_sprintf("%s/%s", folder, value) : json_string(value);
}

Status settings_store(const Settings *settings, json_t **stored) {
    char *folder = getcwd(NULL, 0);
    Status status = (*stored = json_object()) ? STATUS_OK : no_memory();
    for (const Option *option = options; !status && option->about.name; option++) {
        const char *name = option->about.name, *value = settings_get(settings, name);
        if (!value || option->role == ROLE_CALL) continue;
        /* JSON cannot hold a path that is not UTF-8, so a resume asks for that one again. */
        if (json_object_set_new(*stored, name, stored_text(option, value, folder ? folder : ".")) &&
            option->kind != KIND_PATH)
            status = fail(STATUS_USAGE, "--%s is not UTF-8 text", name);
    }
    free(folder);
    return status;
}

/* Numbers have several spellings. */
static bool same_value(const Settings *settings, const Option *option, const char *given,
                       const char *stored) {
    if (!stored || !strcmp(given, stored)) return stored != NULL;
    Settings parsed;
    memcpy(&parsed, settings, sizeof parsed);
    return !option_parse(option, &parsed, stored) &&
           !memcmp((const char *)&parsed, (const char *)settings, sizeof parsed);
}

static Status restore_one(Settings *settings, const Option *option, const char *stored) {
    const char *name = option->about.name, *given = settings_get(settings, name);
    if (option->role == ROLE_CALL) return STATUS_OK;
    /* The first weights are in the checkpoint, however the path to them is spelled now. */
    const bool may_differ = option->role == ROLE_FREE || (option->kind == KIND_PATH && stored);
    if (given && !may_differ && !same_value(settings, option, given, stored))
        return fail(STATUS_USAGE, "--%s cannot change on a resume (it was %s)", name,
                    stored ? stored : "not given");
    if (settings_default(settings, name, stored))
        return fail(STATUS_DATA, "the stored settings are damaged: %s", error_message());
    return STATUS_OK;
}

Status settings_restore(Settings *settings, json_t *stored) {
    if (!json_is_object(stored)) return fail(STATUS_DATA, "the stored settings are damaged");
    /* One device's precision and path mean nothing to another. */
    const char *device = json_string_value(json_object_get(stored, "device"));
    if (device && settings->device && strcmp(device, settings_get(settings, "device")) != 0) {
        json_object_del(stored, "precision");
        json_object_del(stored, "path");
    }
    if (device && !strcmp(device, "cpu") && !cpu_has_bf16()) json_object_del(stored, "precision");
    /* Ranks each take a GPU of their own. */
    if (settings->ranks || settings->device == DEVICE_CPU) json_object_del(stored, "gpu");
    if (!settings->device) json_object_del(settings->text, "device");
    for (const Option *option = options; option->about.name; option++)
        TRY(restore_one(settings, option,
                        json_string_value(json_object_get(stored, option->about.name))));
    return STATUS_OK;
}

void settings_add_flag(Text *flags, const char *name, const char *value) {
    const char *plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+,-./:=_";
    text_add(flags, "%s--%s ", flags->length ? " " : "", name);
    if (!value[strspn(value, plain)]) {
        text_add(flags, "%s", value);
        return;
    }
    text_add(flags, "'");
    for (; *value; value++) text_add(flags, *value == '\'' ? "'\\%c'" : "%c", *value);
    text_add(flags, "'");
}

void settings_describe(const Settings *settings, Text *text) {
    enum { WIDTH = 96 };
    size_t line = text->length;
    text_add(text, "settings:");
    for (const Option *option = options; option->about.name; option++) {
        const char *name = option->about.name, *value = settings_get(settings, name);
        if (!value || option->role != ROLE_RECIPE) continue;
        if (text->length - line + strlen(name) + strlen(value) > WIDTH) {
            line = text->length;
            text_add(text, "\n%9s", "");
        }
        settings_add_flag(text, name, value);
    }
    text_add(text, "\n");
}
