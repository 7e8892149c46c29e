#include "train/engine.h"

#include <limits.h>
#include <omp.h>
#include <string.h>

#include "base/floats.h"
#include "base/fork.h"
#include "base/grow.h"
#include "base/integers.h"
#include "base/threads.h"
#include "model/net.h"
#include "model/walk.h"
#include "train/gpu.h"

int threads_wanted(const Settings *settings) {
    if (settings->threads) return settings->threads;
    if (!settings->ranks) return cores_allowed(omp_get_max_threads());
    const Ranks *ranks = settings->ranks;
    const int of_affinity = omp_get_num_procs() / ranks->sharing_cores;
    const int of_quota = cores_allowed(INT_MAX) / ranks->local_count;
    return max_int(1, min_int(min_int(of_affinity, of_quota), omp_get_max_threads()));
}

static Status default_text(Settings *settings, const char *name, Text *text) {
    const Status status = text->failed ? fail(STATUS_MEMORY, "out of memory for the settings")
                                       : settings_default(settings, name, text->chars);
    text_free(text);
    return status;
}

static Status default_hidden(Settings *settings, const int *widths, int count) {
    Text text = {0};
    for (int i = 0; i < count; i++) text_add(&text, i ? ",%d" : "%d", widths[i]);
    if (!count) text_add(&text, "none");
    return default_text(settings, "hidden", &text);
}

static Status adopt_net(const Net *net, const Encoding *encoding, Settings *settings) {
    const char *name = settings->init ? settings->init : "the checkpoint";
    const int inputs = net->layer[0].in, outputs = net->layer[net->layers - 1].out;
    if (inputs != encoding->inputs || outputs != encoding->outputs)
        return fail(STATUS_DATA, "%s has %d inputs and %d outputs, and the data has %d and %d",
                    name, inputs, outputs, encoding->inputs, encoding->outputs);
    Widths hidden = {.count = net->layers - 1};
    for (int l = 0; l < hidden.count; l++) hidden.width[l] = net->layer[l].out;
    TRY(default_hidden(settings, hidden.width, hidden.count));
    if (memcmp(&hidden, &settings->hidden, sizeof hidden) != 0)
        return fail(STATUS_USAGE, "%s has other hidden layers than --hidden: drop it", name);
    return settings_default(settings, "activation", activation_name(net->activation));
}

Status engine_layout(Net *net, const Net *given, const Encoding *encoding, Settings *settings,
                     const Defaults *defaults) {
    if (given) TRY(adopt_net(given, encoding, settings));
    TRY(default_hidden(settings, defaults->hidden, defaults->depth));
    TRY(settings_default(settings, "activation", defaults->relu ? "relu" : "gelu"));
    const Widths *hidden = &settings->hidden;
    int widths[MAX_LAYERS + 1] = {encoding->inputs};
    memcpy(widths + 1, hidden->width, hidden->count * sizeof *widths);
    widths[hidden->count + 1] = encoding->outputs;
    return net_layout(net, widths, hidden->count + 1, settings->activation);
}

Status engine_draw_weights(float **params, const Net *net, int64_t seed) {
    if (*params) return STATUS_OK;
    TRY(NEW(*params, net->size));
    net_init(net, *params, (uint64_t)seed);
    return STATUS_OK;
}

/* The defaults' rate and decay are AdamW's, and would barely move SGD. */
static Status sgd_defaults(Settings *settings) {
    if (settings_has(settings, "betas"))
        return fail(STATUS_USAGE, "--betas is for AdamW; SGD takes --momentum");
    TRY(settings_default(settings, "lr", "0.05"));
    TRY(settings_default(settings, "momentum", "0.9"));
    return settings_default(settings, "weight-decay", "0");
}

static Status adamw_defaults(Settings *settings, const Defaults *defaults) {
    if (settings_has(settings, "momentum"))
        return fail(STATUS_USAGE, "--momentum needs --optimizer sgd; AdamW takes --betas");
    TRY(settings_default_number(settings, "lr", defaults->lr));
    TRY(settings_default_number(settings, "weight-decay", defaults->weight_decay));
    Text betas = {0};
    text_add(&betas, "%s,%s", number_text(defaults->beta1).chars,
             number_text(defaults->beta2).chars);
    return default_text(settings, "betas", &betas);
}

Status engine_defaults(Settings *settings, const Defaults *defaults, Task task) {
    TRY(settings->optim.optimizer == OPTIMIZER_SGD ? sgd_defaults(settings)
                                                   : adamw_defaults(settings, defaults));
    TRY(settings_default_number(settings, "clip", defaults->clip));
    TRY(settings_default_number(settings, "dropout", defaults->dropout));
    TRY(settings_default_number(settings, "batch", defaults->batch));
    if (task == TASK_CLASSIFY)
        return settings_default_number(settings, "label-smoothing", defaults->smoothing);
    if (settings->smoothing > 0 || settings->columns.class_weights)
        return fail(STATUS_USAGE, "--label-smoothing and --class-weights need --task classify");
    return STATUS_OK;
}

static bool is_path_of(const char *const *paths, const char *name) {
    for (const char *const *path = paths; name && *path; path++)
        if (!strcmp(name, *path)) return true;
    return false;
}

static bool needs_a_gpu(const Settings *settings) {
    return settings->precision == PRECISION_TF32 || settings_has(settings, "gpu") ||
           settings->reduce > REDUCE_ORDERED ||
           (is_path_of(cuda_paths, settings->path) && !is_path_of(cpu_paths, settings->path));
}

static bool needs_the_cpu(const Settings *settings) {
    return is_path_of(cpu_paths, settings->path) && !is_path_of(cuda_paths, settings->path);
}

/* Judged from sizes alone, for a nominal CPU, so that neither timing, --threads nor the host's
 * processor changes the bits. One with more cores or with bf16 loses at most the GPU's start. */
static bool worth_a_gpu(Workload workload) {
    const double cpu_flops = 1.5e11, cpu_step_seconds = 2e-5, gpu_start_seconds = 0.5;
    return workload.steps * cpu_step_seconds + 6 * workload.products / cpu_flops >
           gpu_start_seconds;
}

/* A low estimate: it counts only the first layer, and takes each value to fill eight bytes. */
bool engine_expects_gpu(const Settings *settings, int64_t data_bytes, int members) {
    if (settings->device != DEVICE_AUTO) return settings->device == DEVICE_CUDA;
    if (needs_the_cpu(settings)) return false;
    if (needs_a_gpu(settings) || settings->precision == PRECISION_BF16) return true;
    if (settings->optim.steps || settings->init) return false;
    const int units = settings_has(settings, "hidden") ? settings->hidden.width[0] : TYPICAL_WIDTH;
    const double epochs = (double)members * (settings->epochs ? settings->epochs : TYPICAL_EPOCHS);
    return worth_a_gpu((Workload){epochs, epochs * (double)data_bytes / sizeof(double) * units});
}

/* A back end that is yet to be opened. */
typedef struct {
    Backend **backend;
    Plan plan;
} BackendRequest;

static Status open_on_gpu(int gpu, void *context) {
    BackendRequest *request = context;
    request->plan.gpu = gpu;
    return cuda_open(request->backend, &request->plan);
}

static Status open_device(BackendRequest request, Device device, Settings *settings, Text *notes) {
    const bool gpu = device == DEVICE_CUDA;
    /* A plan may be older than the choice of the device, when a later stage opens it again. */
    /* Raw inputs, such as years, can need more digits than bf16 has, so the CPU keeps them. */
    request.plan.or_fp32 = !settings_has(settings, "precision") && (gpu || settings->scale);
    request.plan.precision = request.plan.or_fp32 ? PRECISION_BF16 : settings->precision;
    if (gpu) request.plan.threads = threads_wanted(settings);
    TRY(gpu ? gpu_open(settings, open_on_gpu, &request, notes)
            : cpu_open(request.backend, &request.plan));
    TRY(settings_set(settings, "device", gpu ? "cuda" : "cpu"));
    const bool bf16 = (*request.backend)->plan.precision == PRECISION_BF16;
    return settings_default(settings, "precision", bf16 ? "bf16" : "fp32");
}

/* `auto` falls back on the CPU whatever is wrong with the GPUs, unless a setting needs one or is
 * itself wrong. A job in bf16 tries them however short it is, since few processors could take it.
 */
Status engine_start(Backend **backend, Settings *settings, const Plan *plan, Workload workload,
                    Text *notes) {
    const BackendRequest request = {backend, *plan};
    *backend = NULL;
    if (settings->device != DEVICE_AUTO)
        return open_device(request, settings->device, settings, notes);
    if (needs_a_gpu(settings)) return open_device(request, DEVICE_CUDA, settings, notes);
    if (cuda_paths[0] && !needs_the_cpu(settings)) {
        const bool wanted = settings->precision == PRECISION_BF16 || worth_a_gpu(workload);
        const Status status =
            wanted ? open_device(request, DEVICE_CUDA, settings, notes) : STATUS_OK;
        if (*backend || status == STATUS_USAGE) return status;
        if (status && settings->precision == PRECISION_BF16 && !cpu_has_bf16())
            return fail(status, "%s; and for bf16 this CPU lacks AVX512-BF16 or AMX",
                        error_message());
        text_add(notes, "running on the CPU: %s\n",
                 wanted ? error_message() : "this job would end before a GPU had started");
    }
    return open_device(request, DEVICE_CPU, settings, notes);
}

Status engine_plan(Plan *plan, Settings *settings, const Net *net, Objective objective,
                   const Ranks *ranks) {
    const int share = tree_share(settings->batch, 0, ranks_count(ranks)).end;
    TRY(settings_default_number(settings, "micro-batch", share));
    const int micro_batch = min_int(settings->micro_batch, settings->batch);
    objective.smoothing = smoothing_of((float)settings->smoothing, objective.outputs);
    *plan = (Plan){.net = *net,
                   .objective = objective,
                   .dropout = dropout_of(settings->dropout),
                   .rule = optim_rule(&settings->optim),
                   .batch = settings->batch,
                   .micro_batch = micro_batch,
                   .slots = walk_slots(settings->batch, micro_batch),
                   .precision = settings->precision,
                   .path = settings->path};
    if (ranks) reducer_plan(plan, ranks, settings->reduce);
    return STATUS_OK;
}

void engine_describe(const Backend *backend, const char *device, const Settings *settings,
                     Text *notes) {
    text_add(notes, "device: %s; precision: %s; path: %s", device,
             settings_get(settings, "precision"), backend->path);
    text_add(notes, *backend->declined ? " (%s)\n" : "%s\n", backend->declined);
}

bool engine_lost(const Backend *backend) { return backend && backend->stream && fork_lost_cuda(); }

Status engine_check(const Backend *backend) {
    return engine_lost(backend) ? fork_check_cuda() : STATUS_OK;
}

void engine_close(Backend *backend) {
    if (backend && !engine_lost(backend)) backend->ops.close(backend);
}

Status engine_too_many_skips(int64_t step, int64_t in_a_row) {
    return fail(STATUS_DIVERGED,
                "Diverged at step %lld: the gradient was not finite for %lld steps in a row;"
                " lower --lr",
                (long long)step, (long long)in_a_row);
}

Status engine_read_state(Backend *backend, int seat, State state, float *values, int64_t step) {
    TRY(engine_check(backend));
    TRY(backend->ops.read(backend, seat, state, values));
    if (all_finite(values, backend->plan.net.size)) return STATUS_OK;
    if (state == STATE_MEAN || state == STATE_SQUARE)
        return fail(STATUS_DIVERGED,
                    "Diverged at step %lld: the optimizer's state is not finite; set"
                    " --clip or lower --lr",
                    (long long)step);
    return fail(STATUS_DIVERGED, "Diverged at step %lld: a weight is not finite; lower --lr",
                (long long)step);
}
