#include "train/settings/sweep.h"

#include <string.h>

#include "base/grow.h"
#include "train/settings/options.h"

/* One NAME=A,B,... */
typedef struct {
    const Option *option;
    const char *values; /* back to back, each ending in NUL */
    int count;
} SweepAxis;

typedef struct {
    char *text; /* a copy of the setting, cut up in place */
    SweepAxis axis[MAX_OPTIONS];
    int axes, points;
} Sweep;

static Status read_name(Sweep *sweep, const Option **option, const char *name) {
    if (option_find(option, name)) return fail(STATUS_USAGE, "--sweep: %s", error_message());
    const SweepRole role = (*option)->sweep;
    if (role == SWEEP_NEVER || (role == SWEEP_IF_RECIPE && (*option)->role != ROLE_RECIPE))
        return fail(STATUS_USAGE,
                    "--sweep takes options of the net, the optimizer and the encoding, and not %s",
                    name);
    for (int i = 0; i < sweep->axes; i++)
        if (sweep->axis[i].option == *option)
            return fail(STATUS_USAGE, "--sweep names %s twice: list all its values in one", name);
    return STATUS_OK;
}

static const char *axis_value(const SweepAxis *axis, int index) {
    const char *value = axis->values;
    for (; index > 0; index--) value += strlen(value) + 1;
    return value;
}

/* This catches hidden=64,64, which is most likely meant as one net of two layers. */
static Status refuse_repeats(const SweepAxis *axis) {
    const char *name = axis->option->about.name, *end = axis_value(axis, axis->count);
    const char *hint = strcmp(name, "hidden") ? "" : ": put / between nets, as in 64,64/128";
    for (const char *value = axis->values; value < end; value += strlen(value) + 1)
        for (const char *earlier = axis->values; earlier < value; earlier += strlen(earlier) + 1)
            if (!strcmp(earlier, value))
                return fail(STATUS_USAGE, "--sweep lists %s %s twice%s", name, value, hint);
    return STATUS_OK;
}

static Status read_axis(Sweep *sweep, char *text) {
    const char *name = strsep(&text, "=");
    if (!text || !*text)
        return fail(STATUS_USAGE, "--sweep takes NAME=A,B,..., as in lr=0.001,0.01, not '%s'",
                    name);
    SweepAxis axis = {.values = text};
    TRY(read_name(sweep, &axis.option, name));
    const char *separator = strchr(text, '/') ? "/" : ",";
    for (; text && *text; axis.count++) {
        Settings scratch = {0};
        if (option_parse(axis.option, &scratch, strsep(&text, separator)))
            return fail(STATUS_USAGE, "--sweep: %s%s", error_message(),
                        axis.option->kind == KIND_PAIR ? "; put / between the pairs" : "");
    }
    if (axis.count > MAX_MEMBERS / sweep->points)
        return fail(STATUS_USAGE, "this sweep has over %d points, which is the limit", MAX_MEMBERS);
    sweep->points *= axis.count;
    sweep->axis[sweep->axes++] = axis;
    return STATUS_OK;
}

/* Free the text after a failure too. */
static Status sweep_read(Sweep *sweep, const Settings *settings) {
    *sweep = (Sweep){.points = 1};
    TRY(copy_string(&sweep->text, settings->sweep));
    for (char *rest = sweep->text; rest;) TRY(read_axis(sweep, strsep(&rest, LIST_SEPARATOR)));
    return STATUS_OK;
}

Status sweep_count(const Settings *settings, int *points) {
    Sweep sweep;
    const Status status = sweep_read(&sweep, settings);
    *points = sweep.points;
    free(sweep.text);
    return status;
}

Status sweep_check_given(const Settings *settings) {
    Sweep sweep;
    Status status = sweep_read(&sweep, settings);
    for (int i = 0; i < sweep.axes && !status; i++) {
        const char *name = sweep.axis[i].option->about.name;
        status = settings_has(settings, name)
                     ? fail(STATUS_USAGE, "--sweep chooses %s: drop --%s", name, name)
                     : refuse_repeats(&sweep.axis[i]);
    }
    free(sweep.text);
    return status;
}

Status sweep_check_same_encoding(const Settings *settings) {
    Sweep sweep;
    Status status = sweep_read(&sweep, settings);
    for (int i = 0; i < sweep.axes && !status; i++) {
        const char *name = sweep.axis[i].option->about.name;
        if (sweep.axis[i].option->sweep == SWEEP_NEW_ROWS && strcmp(name, "class-weights") != 0)
            status =
                fail(STATUS_USAGE, "--init keeps the encoding of %s: leave %s out of the sweep",
                     settings->init, name);
    }
    free(sweep.text);
    return status;
}

Status sweep_apply(Settings *point, Text *flags, const Settings *settings, int index) {
    Sweep sweep;
    Status status = sweep_read(&sweep, settings);
    for (int i = 0, period = sweep.points; i < sweep.axes && !status; i++) {
        const SweepAxis *axis = &sweep.axis[i];
        period /= axis->count;
        const char *name = axis->option->about.name;
        const char *value = axis_value(axis, index / period % axis->count);
        status = settings_set(point, name, value);
        settings_add_flag(flags, name, value);
    }
    free(sweep.text);
    return status;
}

bool sweep_same_rows(const Settings *a, const Settings *b) {
    /* No sweep varies the loss, but recipes do, and it decides how the targets are encoded. */
    if (a->columns.loss != b->columns.loss) return false;
    for (const Option *option = options; option->about.name; option++) {
        if (option->sweep != SWEEP_NEW_ROWS) continue;
        const char *ours = settings_get(a, option->about.name),
                   *theirs = settings_get(b, option->about.name);
        if (ours && theirs ? strcmp(ours, theirs) != 0 : ours != theirs) return false;
    }
    return true;
}
