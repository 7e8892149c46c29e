/* mlpc bench: an ordinary run on made-up rows, timed from its progress callback. */
#include <ctype.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "cli/cli.h"
#include "model/objective.h"

enum { WINDOWS = 5, MOST_WIDTHS = 65, LARGEST = 1 << 24, TEACHER_TERMS = 4 };
static const double WINDOW_SECONDS = 0.2;

static const char *const named_cases[][2] = {
    {"tiny", "32-64-64-16:256:mse"},
    {"mnist", "784-256-128-10:256:ce"},
    {"table", "128-512-512-512-16:1024:ce"},
    {"field64", "32-64-64-64-64-4:262144:mse"},
    {"field128", "32-128-128-128-128-4:262144:mse"},
    {"csv", "400-256-256-256-1:256:mse"},
    {"wide", "1024-4096-4096-4096-1024:8192:ce"},
};

typedef struct {
    const char *name;
    size_t inputs, outputs, rows, batch, members;
    char hidden[MOST_WIDTHS * 10];
    Loss loss;
    bool classify, weighted; /* the weights follow each row's inputs */
} Case;

/* A number from 1 to LARGEST, or 0. */
static size_t read_size(const char **text) {
    char *end = NULL;
    if (!isdigit((unsigned char)**text)) return 0;
    const size_t size = strtoul(*text, &end, 10);
    *text = end;
    return size <= LARGEST ? size : 0;
}

static bool parse_loss(Loss *loss, const char *name) {
    if (!strcmp(name, "ce")) name = loss_name(LOSS_CROSS_ENTROPY);
    if (!strcmp(name, "bce")) name = loss_name(LOSS_BINARY);
    for (*loss = 0; (int)*loss < LOSSES; ++*loss)
        if (!strcmp(name, loss_name(*loss))) return true;
    return false;
}

/* A case's last width counts the net's outputs, so quantiles divide it among the targets. */
static size_t count_quantiles(const mlpc_settings *settings) {
    size_t count = 1;
    for (const char *at = mlpc_get(settings, "quantiles"); at && *at; at++) count += *at == ',';
    return count;
}

static bool parse_case(Case *parsed, const char *name, const mlpc_settings *settings) {
    *parsed = (Case){.name = name, .hidden = "none", .weighted = mlpc_get(settings, "weighted")};
    char one[MOST_WIDTHS * 10]; /* the name without its xK */
    const char *times = strrchr(name, 'x'), *digits = times ? times + 1 : "";
    if (snprintf(one, sizeof one, "%s", name) >= (int)sizeof one) return false;
    parsed->members = times ? read_size(&digits) : 1;
    if (!parsed->members || *digits) return false;
    if (times) one[times - name] = '\0';
    const char *text = one;
    for (size_t i = 0; i < sizeof named_cases / sizeof *named_cases; i++)
        if (!strcmp(one, named_cases[i][0])) text = named_cases[i][1];
    size_t widths[MOST_WIDTHS];
    int count = 0;
    do {
        if (count == MOST_WIDTHS || !(widths[count++] = read_size(&text))) return false;
    } while (*text == '-' && *++text);
    if (count < 2 || *text++ != ':') return false;
    const size_t batch = read_size(&text);
    if (!batch || *text++ != ':' || !parse_loss(&parsed->loss, text)) return false;
    if (widths[count - 1] % count_quantiles(settings)) return false;
    parsed->classify = parsed->loss == LOSS_CROSS_ENTROPY;

    parsed->inputs = widths[0];
    parsed->outputs = widths[count - 1] / count_quantiles(settings);
    parsed->rows = batch * (65536 / batch > 8 ? 65536 / batch : 8);
    parsed->batch = batch;
    for (int i = 1, at = 0; i < count - 1; i++)
        at += snprintf(parsed->hidden + at, sizeof parsed->hidden - at, at ? ",%zu" : "%zu",
                       widths[i]);
    return !parsed->classify || parsed->outputs <= parsed->rows;
}

/* Nearly normal, with variance 1: the sum of a draw's four bytes. */
static float random_normal(uint32_t key, uint32_t counter) {
    const uint32_t bits = random_bits(key, counter);
    const uint32_t pairs = (bits & 0xff00ffU) + (bits >> 8 & 0xff00ffU);
    return (float)((int)((pairs & 0xffffU) + (pairs >> 16)) - 510) * (1 / 147.8F);
}

/* Each target follows from a few inputs, since making it from all would take longer than the
 * timing. */
static void make_row(const Case *shape, size_t row, float *x, void *y) {
    const uint32_t key = random_bits(random_key(0, STREAM_DATA), (uint32_t)row);
#pragma omp simd
    for (uint32_t i = 0; i < (uint32_t)shape->inputs; i++) x[i] = random_normal(key, i);
    if (shape->weighted) x[shape->inputs] = 0.5F + random_unit(key, (uint32_t)shape->inputs);
    const bool any_sign = loss_link(shape->loss) == LINK_IDENTITY;
    float largest = -INFINITY;
    for (size_t output = 0; output < shape->outputs; output++) {
        float sum = 0;
        uint32_t pick = random_bits(1, (uint32_t)output);
        for (int term = 0; term < TEACHER_TERMS; term++, pick *= 0x9e3779b9U)
            sum += x[pick * shape->inputs >> 32];
        if (!shape->classify)
            ((float *)y)[row * shape->outputs + output] =
                any_sign ? tanhf(sum / 2) : (float)(sum > 0);
        if (shape->classify && sum > largest) ((int32_t *)y)[row] = (int32_t)output;
        largest = sum > largest ? sum : largest;
    }
    if (shape->classify && row < shape->outputs) ((int32_t *)y)[row] = (int32_t)row; /* all occur */
}

typedef struct {
    const Case *shape;
    int windows; /* finished, with the warm-up */
    mlpc_progress last;
    double us[1 + WINDOWS];
} Timing;

/* A step is one step of every member. */
static double steps_in(const Case *shape, int64_t rows) {
    return (double)rows / (double)(shape->batch * shape->members);
}

static bool take_turns(const mlpc_progress *progress) {
    return progress->members > 1 && progress->training < progress->members;
}

static bool time_windows(const mlpc_progress *progress, void *context) {
    Timing *timing = context;
    const double seconds = progress->seconds - timing->last.seconds;
    if (seconds < WINDOW_SECONDS) return true;
    timing->us[timing->windows++] =
        1e6 * seconds / steps_in(timing->shape, progress->rows - timing->last.rows);
    timing->last = *progress;
    return timing->windows <= (take_turns(progress) ? 1 : WINDOWS);
}

static int by_value(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static int print_timing(const Case *shape, Timing *timing, bool json) {
    double *us = timing->us + 1;
    qsort(us, WINDOWS, sizeof *us, by_value);
    const mlpc_progress *last = &timing->last;
    if (last->skipped || last->dropped)
        return complain(EXIT_FAILURE, "%s: a gradient was not finite", shape->name);
    if (json) {
        json_t *line =
            json_pack("{s:s, s:f, s:f, s:f, s:f, s:s, s:s, s:s, s:s}", "case", shape->name,
                      "us_per_step", us[WINDOWS / 2], "min", us[0], "max", us[WINDOWS - 1],
                      "last_loss", last->loss, "device", last->device, "precision", last->precision,
                      "path", last->path, "declined", last->declined);
        const int failed = json_dumpf(line, stdout, JSON_REAL_PRECISION(6));
        json_decref(line);
        if (failed) return complain(EXIT_FAILURE, "cannot write the output");
    } else {
        printf("%-9s %9.2f us_per_step (%.2f to %.2f)  loss %.3g  %s; %s; path: %s", shape->name,
               us[WINDOWS / 2], us[0], us[WINDOWS - 1], last->loss, last->device, last->precision,
               last->path);
        if (*last->declined) printf(" (%s)", last->declined);
    }
    putchar('\n');
    fflush(stdout);
    return EXIT_SUCCESS;
}

typedef struct {
    char chars[24];
} Digits;

static Digits digits_of(size_t number) {
    Digits digits;
    snprintf(digits.chars, sizeof digits.chars, "%zu", number);
    return digits;
}

/* The recipe on which other frameworks are timed too. The user's flags override the first four. */
static mlpc_status set_recipe(mlpc_settings *settings, const Case *shape) {
    enum { YIELDING = 4 };
    const char *optimizer = mlpc_get(settings, "optimizer");
    const bool sgd = optimizer && !strcmp(optimizer, "sgd");
    const bool pinball = shape->loss == LOSS_PINBALL, multilabel = shape->loss == LOSS_BINARY;
    const Digits batch = digits_of(shape->batch), members = digits_of(shape->members),
                 weight = digits_of(shape->inputs + 1);
    const char *const recipe[][2] = {
        {"lr", "1e-3"},
        {"clip", "1"},
        {sgd ? "momentum" : "betas", sgd ? "0.9" : "0.9,0.999"},
        {"quantiles", pinball ? "0.5" : NULL},
        {"weight-decay", "0.01"},
        {"plain", "yes"},
        {"shuffle", "yes"},
        {"steps", "1000000000"},
        {"hidden", shape->hidden},
        {"batch", batch.chars},
        {"members", members.chars},
        {"task", shape->classify ? "classify"
                 : multilabel    ? "multilabel"
                                 : "regress"},
        {"loss", shape->classify || multilabel || pinball ? NULL : loss_name(shape->loss)},
        {"weight", shape->weighted ? weight.chars : NULL},
    };
    mlpc_status status = MLPC_OK;
    for (size_t i = 0; !status && i < sizeof recipe / sizeof *recipe; i++)
        if (recipe[i][1] && (i >= YIELDING || !mlpc_get(settings, recipe[i][0])))
            status = mlpc_set(settings, recipe[i][0], recipe[i][1]);
    return status;
}

/* Each case gets its own, since a setting cannot be taken back. */
static mlpc_status copy_settings(mlpc_settings **copy, const mlpc_settings *given) {
    mlpc_status status = mlpc_settings_new(copy);
    const mlpc_option *option = NULL;
    for (int i = 0; !status && (option = mlpc_option_at(i)); i++)
        if (mlpc_get(given, option->name))
            status = mlpc_set(*copy, option->name, mlpc_get(given, option->name));
    mlpc_set_ranks(*copy, joined_ranks);
    return status;
}

/* Members that take turns are timed over whole runs, so that seating them and a last turn that is
 * not full both count. Each run is twice as long as the two windows that `probe` has had. */
static mlpc_status time_whole_runs(Timing *timing, const mlpc_progress *probe, mlpc_run **run,
                                   const mlpc_data *data, mlpc_settings *settings) {
    const double steps = fmax(4, ceil(2 * steps_in(timing->shape, probe->rows)));
    mlpc_status status = mlpc_set(settings, "steps", digits_of((size_t)steps).chars);
    for (int i = 1; i <= WINDOWS && !status; i++) {
        mlpc_run_free(*run);
        status = mlpc_run_open(run, data, NULL, settings);
        if (!status) status = mlpc_train(*run, NULL, NULL);
        timing->last = mlpc_run_progress(*run);
        timing->us[i] = 1e6 * timing->last.seconds / steps;
    }
    return status;
}

static int time_case(const Case *shape, const mlpc_settings *given, float *x, void *y) {
    const size_t columns = shape->inputs + shape->weighted;
#pragma omp parallel for
    for (size_t row = 0; row < shape->rows; row++) make_row(shape, row, x + row * columns, y);
    const mlpc_array inputs = {x, MLPC_FLOAT, (int)columns};
    const mlpc_array targets = {y, shape->classify ? MLPC_INT32 : MLPC_FLOAT,
                                shape->classify ? 1 : (int)shape->outputs};
    mlpc_data *data = NULL;
    mlpc_run *run = NULL;
    Timing timing = {.shape = shape};
    mlpc_settings *settings = NULL;
    mlpc_status status = copy_settings(&settings, given);
    if (!status) status = set_recipe(settings, shape);
    if (!status) status = mlpc_data_from_arrays(&data, shape->rows, &inputs, &targets);
    if (!status) status = mlpc_run_open(&run, data, NULL, settings);
    const bool timer = mlpc_rank(joined_ranks) == 0;
    if (!status) status = mlpc_train(run, timer ? time_windows : NULL, &timing);
    const mlpc_progress probe = mlpc_run_progress(run);
    if (!status && take_turns(&probe))
        status = time_whole_runs(&timing, &probe, &run, data, settings);
    const int code = status || !timer ? exit_code(status)
                                      : print_timing(shape, &timing, mlpc_get(settings, "json"));
    mlpc_run_free(run);
    mlpc_data_free(data);
    mlpc_settings_free(settings);
    return code;
}

int command_bench(const Call *call) {
    Case shape;
    for (int i = 0; i < call->count; i++)
        if (!parse_case(&shape, call->operands[i], call->settings))
            return complain(EXIT_USAGE,
                            "'%s' is not a case such as tiny or 32-64-64-4:4096:mse;"
                            " see mlpc bench --help",
                            call->operands[i]);
    int worst = EXIT_SUCCESS;
    for (int i = 0; i < call->count && parse_case(&shape, call->operands[i], call->settings); i++) {
        float *x = calloc(shape.rows * (shape.inputs + shape.weighted), sizeof *x);
        void *y = calloc(shape.rows * (shape.classify ? 1 : shape.outputs), sizeof(float));
        const int code = x && y ? time_case(&shape, call->settings, x, y)
                                : complain(EXIT_FAILURE, "out of memory for %s", shape.name);
        free(x);
        free(y);
        if (code > worst) worst = code;
    }
    return worst;
}
