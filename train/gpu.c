#include "train/gpu.h"

#include <stdio.h>

#include "base/fork.h"
#include "kernels/backend.h"

/* Returns the number of GPUs. */
static int start_driver(void) {
    const int count = fork_check_cuda() ? 0 : cuda_device_count();
    if (count) fork_note_cuda();
    return count;
}

/* The number of the first GPU from `gpu` on that is new enough, or `count` if none is. */
static int next_usable(int gpu, int count) {
    while (gpu < count && cuda_check_gpu(gpu) != STATUS_OK) gpu++;
    return gpu;
}

/* A launcher may show each rank only its own GPU, so a rank's number need not be its GPU's. */
static Status choose_for_rank(int *gpu, const Settings *settings, int count) {
    int usable = 0;
    for (int i = 0; i < count; i++) usable += cuda_check_gpu(i) == STATUS_OK;
    if (settings->gpus > usable)
        return fail(STATUS_DEVICE, "--gpus is %d, and this machine has %d%s", settings->gpus,
                    usable, usable < count ? " that mlpc can use" : "");
    for (int turn = usable ? settings->ranks->local_rank % usable : 0; turn > 0; turn--)
        *gpu = next_usable(*gpu + 1, count);
    return STATUS_OK;
}

/* Tries `first`, and then those after it. If all fail, the first failure is the one reported. */
static Status open_any(int first, int count, GpuOpener open, void *context, Text *notes) {
    const Status status = open(first, context);
    if (!status) return STATUS_OK;
    char why[MESSAGE_BYTES];
    snprintf(why, sizeof why, "%s", error_message());
    for (int gpu = first; (gpu = next_usable(gpu + 1, count)) < count;)
        if (open(gpu, context) == STATUS_OK) {
            text_add(notes, "using GPU %d, as GPU %d failed: %s\n", gpu, first, why);
            return STATUS_OK;
        }
    return fail(status, "%s", why);
}

static void *warm_up(void *context) {
    const WarmUp *own = context;
    const int count = start_driver();
    if (count && own->opens) (void)cuda_start(own->gpu < 0 ? next_usable(0, count) : own->gpu);
    return NULL;
}

void gpu_begin_warm_up(WarmUp *own, const Settings *settings) {
    own->opens = !settings->ranks;
    own->gpu = settings_has(settings, "gpu") ? settings->gpu : -1;
    own->running = pthread_create(&own->thread, NULL, warm_up, own) == 0;
}

void gpu_end_warm_up(const WarmUp *own) {
    if (own->running) pthread_join(own->thread, NULL);
}

Status gpu_open(const Settings *settings, GpuOpener open, void *context, Text *notes) {
    TRY(fork_check_cuda());
    const int count = start_driver();
    if (settings_has(settings, "gpu")) return open(settings->gpu, context);
    int gpu = next_usable(0, count);
    if (gpu == count) return cuda_check_gpu(0); /* which says why there is none */
    if (!settings->ranks) return open_any(gpu, count, open, context, notes);
    TRY(choose_for_rank(&gpu, settings, count));
    return open(gpu, context);
}
